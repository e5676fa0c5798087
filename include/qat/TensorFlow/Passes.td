#ifndef QAT_TENSORFLOW_PASSES_TD
#define QAT_TENSORFLOW_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertToFuncPass : Pass<"qat-convert-to-func", "::mlir::ModuleOp"> {
  let summary = "Turns a frozen graph into a function of typed ops";
  let description = [{
    The result is a public `func.func @main` of ranked tensors, whose arguments
    and results have their names in `qat.name`. Its only `index` values are
    `tensor.dim` of arguments and `arith` on them. Dynamic sizes that must agree
    are compared by `qat.check`. Constants are folded up to the quantizers,
    which must have been raised.

    One error lists all the ops that cannot be converted.
  }];
  let options = [
    ListOption<"inputs", "inputs", "std::string",
               "Tensors to feed: NAME, NAME=?x28x28 or NAME=?x28x28xfloat32">,
    ListOption<"outputs", "outputs", "std::string", "Tensors to compute">
  ];
  let dependentDialects = ["::mlir::func::FuncDialect"];
}

#endif // QAT_TENSORFLOW_PASSES_TD
