// Brings a function into the forms that kernels exist for.

#ifndef QAT_LIB_CODEGEN_PLAN_LEGALIZE_H
#define QAT_LIB_CODEGEN_PLAN_LEGALIZE_H

#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::qat {

/// Calls `step` on each function of `module` that takes or gives tensors, which
/// it may erase. One that is called or has branches is reported.
LogicalResult
forEachTensorFunction(ModuleOp module,
                      function_ref<LogicalResult(func::FuncOp)> step);

/// Whether `op` does arithmetic on `f16` or `bf16`, which no kernel does.
bool computesInHalves(Operation *op);
/// The kernel reduces leading axes and one more run of them.
bool hasScatteredAxes(ReduceOp op);

/// Moves out of each loop what no step changes, and the products of weights
/// with the slices that the steps take of a sequence.
void hoistFromLoops(func::FuncOp function);

/// Computes an image only at the pixels that its strided users read.
void hoistStrides(func::FuncOp function);

/// Reports the first argument or op of `function` that has no kernel.
LogicalResult verifyHasKernels(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_LEGALIZE_H
