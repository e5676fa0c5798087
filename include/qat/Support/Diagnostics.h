// Prints diagnostics for people who have a model, not IR.

#ifndef QAT_SUPPORT_DIAGNOSTICS_H
#define QAT_SUPPORT_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Error.h"

namespace mlir::qat {

/// `text` with control characters and invalid UTF-8 as `\xNN`, so that it stays
/// on one line and cannot drive a terminal.
std::string escapeForDisplay(StringRef text);

/// `; did you mean 'x'?` for the candidate that is close to `word`, or empty.
std::string suggest(StringRef word, ArrayRef<std::string> candidates);

/// The message, after the node or file that it is about.
std::string formatDiagnostic(Diagnostic &diagnostic);

/// Emits an error that already names its file.
LogicalResult reportError(MLIRContext *context, llvm::Error error);

/// While it lives, prints each diagnostic as one line that names its node or
/// file. Only the first error is printed, since the rest follow from it.
class LineDiagnosticHandler : public ScopedDiagnosticHandler {
public:
  LineDiagnosticHandler(MLIRContext *context, raw_ostream &os);

  bool hasPrintedError() const { return printedError; }

private:
  void print(Diagnostic &diagnostic);

  raw_ostream &os;
  bool printedError = false;
  llvm::StringSet<> printed;
};

} // namespace mlir::qat

#endif // QAT_SUPPORT_DIAGNOSTICS_H
