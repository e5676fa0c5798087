// Where each stored tensor lives.

#ifndef QAT_LIB_CODEGEN_PLAN_ARENA_H
#define QAT_LIB_CODEGEN_PLAN_ARENA_H

#include "Plan/Fusion.h"

namespace mlir::qat {

/// The steps from the one that writes a tensor to the last that reads it, or a
/// view of it. Returning is a step of its own, after all kernels.
struct Lifetime {
  /// A result of a kernel.
  OpResult tensor;
  size_t first;
  size_t last;
  /// Rounded up to the alignment; `ShapedType::kDynamic` if it is not static.
  int64_t bytes;
  /// The results of the function that hold the same elements. If one of them is
  /// state, it is the only one listed.
  SmallVector<unsigned, 1> outputs;
  /// The results of later kernels that take over its memory.
  SmallVector<OpResult, 0> heirs;

  KernelOp getKernel() const { return cast<KernelOp>(tensor.getOwner()); }
  BufferAttr getBuffer() const {
    return getKernel().getBuffer(tensor.getResultNumber());
  }
  bool isState(func::FuncOp function) const;
  /// The tensor and its heirs, as the results of their kernels' roots.
  SmallVector<Value> getStoredTensors() const;
};

/// In the order of their first steps, which the functions below rely on.
SmallVector<Lifetime, 0> findLifetimes(func::FuncOp function);

/// For some pairs of tensors: if the first lies below the second, how far below
/// it must start. For all others that is its size.
using Clearances = DenseMap<std::pair<Value, Value>, int64_t>;

enum class PlacingOrder : uint8_t { LargestFirst, EarliestFirst, LatestFirst };

/// Gives each tensor in turn the lowest offset that is free for all of its
/// life.
SmallVector<int64_t>
assignOffsets(ArrayRef<Lifetime> lifetimes,
              PlacingOrder placing = PlacingOrder::LargestFirst,
              const Clearances &clearances = Clearances());
/// Gives each tensor the first slot that is free.
SmallVector<int64_t> assignSlots(ArrayRef<Lifetime> lifetimes);
/// The bytes that are live at each step.
std::vector<int64_t> countLiveBytes(ArrayRef<Lifetime> lifetimes);

/// Whether every kernel has its buffers.
bool isPlanned(func::FuncOp function);
/// Reports a kernel without buffers, or two live tensors that share memory.
LogicalResult verifyBuffers(func::FuncOp function);

/// The buffers of a function's kernels, by the results of their roots. Tensors
/// of static size have fixed offsets; the others follow, in slots that are
/// sized on entry.
struct Arena {
  explicit Arena(func::FuncOp function);

  /// Tensors that are computed straight into one of the function's outputs.
  DenseMap<Value, unsigned> outputs;
  DenseMap<Value, int64_t> offsets;
  int64_t staticBytes = 0;
  /// The tensors of each slot.
  SmallVector<SmallVector<Value>> slots;
  /// Of the tensors at fixed offsets.
  int64_t mostLiveBytes = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_ARENA_H
