// How a caller names the inputs of a graph.

#ifndef QAT_TENSORFLOW_INPUTSPEC_H
#define QAT_TENSORFLOW_INPUTSPEC_H

#include "qat/Support/Tensor.h"

#include "mlir/IR/Value.h"
#include "llvm/Support/Error.h"

namespace mlir::qat {

/// A tensor to be fed. Whatever lies before it is cut off.
struct InputSpec {
  /// `node` or `node:port`.
  std::string name;
  /// Must agree with the shape that the graph declares, and fills its gaps. An
  /// unknown size is `ShapedType::kDynamic`.
  std::optional<SmallVector<int64_t>> shape;
  /// Counts only where the graph does not state the dtype.
  std::optional<ScalarType> dtype;

  /// Reads `NAME`, `NAME=?x28x28`, `NAME=?x28x28xfloat32` or `NAME=scalar`.
  static llvm::Expected<InputSpec> parse(StringRef text);
};

/// Reads the `inputs` option of a pass; errors are reported at `loc`.
FailureOr<SmallVector<InputSpec>> parseInputSpecs(ArrayRef<std::string> texts,
                                                  Location loc);

/// The type of the input `tensor`, given what the graph says in `declared`.
/// It is unranked if neither states a shape. A conflict is reported.
FailureOr<TensorType> getInputType(const InputSpec &spec, Value tensor,
                                   TensorType declared);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_INPUTSPEC_H
