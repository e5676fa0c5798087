// Reading files, and writing them whole or not at all. Errors name the file.

#ifndef QAT_SUPPORT_FILES_H
#define QAT_SUPPORT_FILES_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <map>

namespace mlir {
class MLIRContext;
} // namespace mlir

namespace mlir::qat {

/// The error `path: message`.
llvm::Error makeFileError(const Twine &path, const Twine &message);

/// Maps a file, or reads standard input for `-`. With `terminate`, a zero
/// follows the bytes, for which the file may have to be read instead.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readFile(StringRef path, bool terminate = false);

/// What a file holds. An output may replace an input only if both are of one
/// kind, and that is not `Other`.
enum class FileKind { Other, Model, Array, Statistics, Widths };

/// While it lives, no output of this thread may replace a file that `readFile`
/// has read, under whatever name. A command holds one for its whole run.
class InputGuard {
public:
  InputGuard();
  InputGuard(const InputGuard &) = delete;
  InputGuard &operator=(const InputGuard &) = delete;
  ~InputGuard();

  /// Guards an input, or says of a guarded one what it turned out to hold.
  static void note(StringRef path, FileKind kind);
  /// The name of the input that an output of `kind` in `file` would destroy.
  static std::optional<StringRef> findVictim(llvm::sys::fs::UniqueID file,
                                             FileKind kind);

private:
  struct Input {
    std::string path;
    FileKind kind;
  };
  std::map<llvm::sys::fs::UniqueID, Input> inputs;
  InputGuard *outer;
};

/// Whether `path` is a descriptor, a pipe or a device, beside which no file
/// goes.
bool isStream(StringRef path);
/// Whether writing to `path` is writing to standard output.
bool isStandardOutput(StringRef path);

/// Output files that appear together on `commit`, or never. A file that is
/// replaced keeps its owner and permissions, and a symbolic link is followed.
class OutputFiles {
public:
  /// When standard output, a pipe or a device gets its bytes.
  enum class Streams { OnCommit, AtOnce };

  explicit OutputFiles(Streams streams = Streams::OnCommit);
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// The stream for `path`, which is standard output for `-`. Nothing is
  /// created before the first write, so open early to fail early.
  llvm::Expected<llvm::raw_ostream &> open(StringRef path,
                                           FileKind kind = FileKind::Other);
  /// For a path that qat chose and the user did not name. A file that is there
  /// already must be empty, or pass `isOwn`.
  llvm::Expected<llvm::raw_ostream &>
  openUnnamed(StringRef path, function_ref<bool(StringRef bytes)> isOwn);
  llvm::Error add(StringRef path, StringRef bytes, bool executable = false);
  llvm::Error commit();

  /// Whether one of the outputs is standard output, which a summary must avoid.
  bool usesStandardOutput() const;

private:
  class Output;
  Streams streams;
  std::vector<std::unique_ptr<Output>> outputs;
};

/// Writes one file atomically.
llvm::Error writeFile(StringRef path, StringRef bytes);

/// Writes one file that appears only if `write` succeeds. Errors are emitted.
LogicalResult writeFile(MLIRContext *context, StringRef path, FileKind kind,
                        function_ref<LogicalResult(raw_ostream &)> write);

} // namespace mlir::qat

#endif // QAT_SUPPORT_FILES_H
