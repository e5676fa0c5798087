// The tensors of a model as a command line names them.

#ifndef QAT_LIB_DRIVER_BOUNDARY_H
#define QAT_LIB_DRIVER_BOUNDARY_H

#include "qat/Formats/Model.h"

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

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_BOUNDARY_H
