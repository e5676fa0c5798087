// A subcommand of `qat`. To add one, write a file that defines its
// `create...Command`, and list that here and in Driver.cpp.

#ifndef QAT_LIB_DRIVER_COMMAND_H
#define QAT_LIB_DRIVER_COMMAND_H

#include "Flags.h"

#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"

#include <chrono>

namespace mlir::qat {

/// What a command works with. It reports failures, warnings and remarks as
/// diagnostics of `context`; each is printed as a line.
struct Console {
  /// Emits `error`, if it is one.
  LogicalResult report(llvm::Error error) const {
    return reportError(context, std::move(error));
  }
  InFlightDiagnostic emitError() const {
    return mlir::emitError(UnknownLoc::get(context));
  }
  /// Writes a file that appears only if `write` succeeds.
  LogicalResult writeFile(StringRef path,
                          function_ref<LogicalResult(raw_ostream &)> write,
                          FileKind kind = FileKind::Other) const {
    return qat::writeFile(context, path, kind, write);
  }

  MLIRContext *context;
  raw_ostream &out;
  raw_ostream &err;
};

/// Shows how far long work has come, on a terminal only.
class Progress {
public:
  Progress(const Console &console, StringRef label);
  ~Progress();

  void update(int64_t done, int64_t total);
  /// Names a step that may take long without an update.
  void announce(const Twine &step);

private:
  raw_ostream &os;
  std::string label;
  std::chrono::steady_clock::time_point lastShown;
  bool isShown = false;
};

class Command {
public:
  struct Info {
    StringLiteral name;
    /// One line, in lower case.
    StringLiteral summary;
    /// A whole command line.
    StringLiteral example;
  };

  explicit Command(Info info) : info(info) {}
  virtual ~Command() = default;

  virtual void addFlags(Flags &flags) = 0;
  /// Checks the flags against each other. An error is bad usage.
  virtual llvm::Error checkUsage(const Flags &flags) {
    return llvm::Error::success();
  }
  /// A failure is bad input. Write files through `OutputFiles`.
  virtual LogicalResult run(const Console &console) = 0;

  const Info info;
};

std::unique_ptr<Command> createCompileCommand();
std::unique_ptr<Command> createExportCommand();
std::unique_ptr<Command> createFreezeCommand();
std::unique_ptr<Command> createInspectCommand();
std::unique_ptr<Command> createQuantizeCommand();
std::unique_ptr<Command> createReportCommand();
std::unique_ptr<Command> createRewriteCommand();
std::unique_ptr<Command> createRunCommand();
std::unique_ptr<Command> createScoreCommand();
std::unique_ptr<Command> createTransformCommand();

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_COMMAND_H
