// Brings a function into the forms that kernels exist for.

#ifndef QAT_LIB_CODEGEN_PLAN_LEGALIZE_H
#define QAT_LIB_CODEGEN_PLAN_LEGALIZE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Rewrites what it can, and reports the first op that still has no kernel.
LogicalResult legalizeForKernels(func::FuncOp function);

/// Computes an image only at the pixels that its strided users read.
void hoistStrides(func::FuncOp function);

/// Reports the first argument or op of `function` that has no kernel.
LogicalResult verifyHasKernels(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_LEGALIZE_H
