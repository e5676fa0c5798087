// The tensors of a model as a user names them.

#ifndef QAT_PIPELINES_BOUNDARY_H
#define QAT_PIPELINES_BOUNDARY_H

#include "qat/Formats/Model.h"
#include "qat/Pipelines/Inference.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

enum class Side { Input, Output };

/// The names of a function's arguments or results, as `node:port`.
SmallVector<std::string> getTensorNames(func::FuncOp function, Side side);

/// `float32 ?x28x28`.
std::string formatType(TensorType type);

/// `node:port` for a tensor's name or a key of the model's signature. A name
/// from within a function makes the graph's calls inlined.
FailureOr<std::string> resolveName(Model &model, StringRef name, Side side);

/// The inputs that need data: the model's own, less those with a default.
FailureOr<SmallVector<std::string>> getRequiredInputs(Model &model);

/// What the model says of a tensor that `resolveName` has given.
TensorType getStatedType(Model &model, StringRef tensor);

/// How sure it is that an array is meant for the tensor of its name.
enum class Intent {
  /// The user has put the two together.
  Stated,
  /// The array came with its name, among others.
  Presumed
};

/// Fails if the array for `tensor`, one of `options.inputs`, looks like labels:
/// it would replace an output, or cut off another input. Where the intent is
/// only presumed, it may not cut any path from another input.
LogicalResult verifyIsNoLabel(Model &model, const InferenceOptions &options,
                              StringRef tensor, Intent intent, Location loc);

} // namespace mlir::qat

#endif // QAT_PIPELINES_BOUNDARY_H
