// The evaluation of each family of ops, on operands that fit their types.

#ifndef QAT_LIB_INTERPRETER_EVALUATE_H
#define QAT_LIB_INTERPRETER_EVALUATE_H

#include "qat/Interpreter/Interpreter.h"

namespace mlir::qat {

/// Stand-ins for an op's operands, whose types have the sizes of the tensors at
/// hand. On them, the op's own rules check what its types left open.
class StaticOperands {
public:
  StaticOperands(Operation *op, ArrayRef<Tensor> operands);
  ValueRange get() { return block.getArguments(); }

private:
  Block block;
};

/// An op of TensorOps.td or IntegerOps.td that has one result.
FailureOr<Tensor> evaluateTensorOp(Operation *op, ArrayRef<Tensor> operands);

/// An op for which `isQuantizer` holds.
FailureOr<SmallVector<Tensor>> evaluateQuantizer(Operation *op,
                                                 ArrayRef<Tensor> operands);

} // namespace mlir::qat

#endif // QAT_LIB_INTERPRETER_EVALUATE_H
