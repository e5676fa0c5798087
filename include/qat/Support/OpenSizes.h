// Tells programs which errors the shapes of the model's inputs may cure.

#ifndef QAT_SUPPORT_OPENSIZES_H
#define QAT_SUPPORT_OPENSIZES_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/Error.h"

namespace mlir::qat {

inline constexpr StringLiteral kNeedsShapesMark = "qat.needs_shapes";

inline constexpr StringLiteral kShapeAdvice =
    "; give the shapes of the inputs in full, as in --input NAME=1x224x224x3";

/// Such an error, until it becomes a diagnostic.
struct NeedsShapesError : llvm::ErrorInfo<NeedsShapesError, llvm::StringError> {
  explicit NeedsShapesError(const Twine &message)
      : ErrorInfo(message + kShapeAdvice, llvm::inconvertibleErrorCode()) {}

  static inline char ID; // NOLINT(readability-identifier-naming): LLVM's name.
};

inline InFlightDiagnostic markNeedsShapes(InFlightDiagnostic error,
                                          bool condition = true) {
  if (condition)
    error.getUnderlyingDiagnostic()->getMetadata().emplace_back(
        StringRef(kNeedsShapesMark));
  return error;
}

inline bool needsShapes(Diagnostic &error) {
  return llvm::any_of(error.getMetadata(), [](const DiagnosticArgument &mark) {
    return mark.getKind() ==
               DiagnosticArgument::DiagnosticArgumentKind::String &&
           mark.getAsString() == kNeedsShapesMark;
  });
}

} // namespace mlir::qat

#endif // QAT_SUPPORT_OPENSIZES_H
