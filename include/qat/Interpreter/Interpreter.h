// The reference interpreter: plain, slow, and the oracle for generated code.

#ifndef QAT_INTERPRETER_INTERPRETER_H
#define QAT_INTERPRETER_INTERPRETER_H

#include "qat/Support/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include "qat/Interpreter/Evaluation.h.inc"

namespace mlir::qat {

/// Evaluates one typed op. An `index` operand or result is an `i64` scalar.
/// Failures, and the lack of an `EvaluationInterface`, are reported at the op.
FailureOr<SmallVector<Tensor>> evaluate(Operation *op,
                                        ArrayRef<Tensor> operands);

/// Runs a function of typed ops. Its state is among its inputs and results.
FailureOr<SmallVector<Tensor>> interpret(func::FuncOp function,
                                         ArrayRef<Tensor> inputs);

/// Attaches `EvaluationInterface` to the typed ops.
void registerEvaluationModels(DialectRegistry &registry);

/// Lets the typed ops fold through `evaluate`. Quantizers and ops on quantized
/// types never fold, nor does an op that would make a small constant large.
void registerConstantFolding(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_INTERPRETER_INTERPRETER_H
