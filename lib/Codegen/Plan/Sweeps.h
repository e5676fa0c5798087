// Shrinks the arena where RAM is scarce, by the order in which kernels work.

#ifndef QAT_LIB_CODEGEN_PLAN_SWEEPS_H
#define QAT_LIB_CODEGEN_PLAN_SWEEPS_H

#include "Plan/Arena.h"
#include "qat/Codegen/TargetInfo.h"

namespace mlir::qat {

/// How a kernel goes over the pixels of its result, or the rows of a matrix. It
/// takes them in order, and at most `TileLoop::kMostRows` at once. So the
/// result can take the place of the input that the kernel has left behind.
struct Sweep {
  /// Whether the last pixel comes first.
  bool isBackward = false;
  /// If not 0, only so many lines of the image are stored, each in the place of
  /// an earlier one. The kernels that write and read it then take turns.
  int64_t inputRing = 0, resultRing = 0;
};

/// By kernel.
using Sweeps = DenseMap<Operation *, Sweep>;

/// Moves the tensors at fixed offsets, so that they overlap where that saves
/// memory. The kernels must then run on one thread, and follow the result.
Sweeps shrinkArena(Arena &arena, func::FuncOp function,
                   const TargetInfo &target);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_SWEEPS_H
