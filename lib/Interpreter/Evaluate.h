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

using Results = FailureOr<SmallVector<Tensor>>;

template <typename OpT, typename Function>
struct EvaluationModel
    : EvaluationInterface::ExternalModel<EvaluationModel<OpT, Function>, OpT> {
  Results evaluate(Operation *op, ArrayRef<Tensor> operands) const {
    return Function()(cast<OpT>(op), operands);
  }
};

/// The last argument is a lambda without captures, from an op and its operands
/// to its results.
template <typename... OpTs, typename Function>
void attachEvaluation(MLIRContext *context, Function) {
  (OpTs::template attachInterface<EvaluationModel<OpTs, Function>>(*context),
   ...);
}

/// For the ops of TensorOps.td and IntegerOps.td.
void attachTensorOpEvaluations(MLIRContext *context);
void attachSizeOpEvaluations(MLIRContext *context);
void attachOrderOpEvaluations(MLIRContext *context);
/// For the ops of ControlOps.td.
void attachControlOpEvaluations(MLIRContext *context);
/// For the ops of QuantizerOps.td.
void attachQuantizerEvaluations(MLIRContext *context);

} // namespace mlir::qat

#endif // QAT_LIB_INTERPRETER_EVALUATE_H
