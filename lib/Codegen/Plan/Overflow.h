// Keeps the sizes that a caller gives from wrapping around.

#ifndef QAT_LIB_CODEGEN_PLAN_OVERFLOW_H
#define QAT_LIB_CODEGEN_PLAN_OVERFLOW_H

#include "Plan/Sizes.h"

namespace mlir::qat {

/// Whether each tensor of `function` could fit an address space, with `batch`
/// of each argument and result, and no index arithmetic of the emitter's block
/// has overflowed. Call it after all of that arithmetic.
Value emitNothingOverflows(Emitter &e, func::FuncOp function, Sizes &sizes,
                           const Index &batch);

/// Reports static sizes that are too large for the pointers of `target`.
LogicalResult verifyFitsAddresses(func::FuncOp function, int64_t arenaBytes,
                                  const TargetInfo &target);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_OVERFLOW_H
