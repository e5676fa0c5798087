// The gate from a graph to a function of typed ops.

#ifndef QAT_TENSORFLOW_CONVERTTOFUNC_H
#define QAT_TENSORFLOW_CONVERTTOFUNC_H

#include "qat/Dialect/GraphOps.h"
#include "qat/TensorFlow/InputSpec.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Marks an input or output node that calibration has left without a quantizer.
inline constexpr StringLiteral kUnroundedAttr = "_qat_unrounded";

/// Replaces a frozen graph by a public `func.func @main`, whose arguments and
/// results have their tensors' names, as `node:port`, in `qat.name`. Empty
/// `inputs` or `outputs` mean the graph's own; placeholders that the outputs
/// need follow as further arguments. A failure is reported and changes nothing.
FailureOr<func::FuncOp> convertToFunc(GraphOp graph,
                                      ArrayRef<InputSpec> inputs = {},
                                      ArrayRef<std::string> outputs = {});

/// Whether typed ops can compute nodes of this kind, given suitable operands.
bool isConvertible(Operation *node);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_CONVERTTOFUNC_H
