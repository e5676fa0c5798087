// Keeps the stack small, since its size is the choice of the caller's thread,
// of the C library and of `ulimit`.

#ifndef QAT_LIB_CODEGEN_SCRATCH_H
#define QAT_LIB_CODEGEN_SCRATCH_H

#include "qat/Codegen/TargetInfo.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Turns the large stack buffers of the kernels that `entry` calls into views
/// of a block that each thread must own, and returns the size of that block.
/// Unless it is 0, `entry` then takes the block as a further argument.
int64_t moveScratchOffStack(func::FuncOp entry, const TargetInfo &target);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_SCRATCH_H
