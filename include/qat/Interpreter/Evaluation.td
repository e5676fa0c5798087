#ifndef QAT_INTERPRETER_EVALUATION_TD
#define QAT_INTERPRETER_EVALUATION_TD

include "mlir/IR/OpBase.td"

def Qat_EvaluationInterface : OpInterface<"EvaluationInterface"> {
  let description = [{
    Gives an op its meaning in the reference interpreter, and so its folds and
    the values that compiled code is tested against.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<[{
        The results for operands that fit their types. An `index` is an `i64`
        scalar. A failure is reported at the op.
      }],
      "::mlir::FailureOr<::llvm::SmallVector<::mlir::qat::Tensor>>", "evaluate",
      (ins "::llvm::ArrayRef<::mlir::qat::Tensor>":$operands)>
  ];
}

#endif // QAT_INTERPRETER_EVALUATION_TD
