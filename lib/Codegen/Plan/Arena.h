// Where each stored tensor lives.

#ifndef QAT_LIB_CODEGEN_PLAN_ARENA_H
#define QAT_LIB_CODEGEN_PLAN_ARENA_H

#include "Plan/Schedule.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::qat {

/// Tensors that are not live at once share memory. Those of static size have
/// fixed offsets; the others follow, in slots that are sized on entry.
struct Arena {
  Arena(func::FuncOp function, const Schedule &schedule);

  /// Tensors that are computed straight into one of the function's outputs.
  DenseMap<Value, unsigned> outputs;
  DenseMap<Value, int64_t> offsets;
  int64_t staticBytes = 0;
  /// The tensors of each slot.
  SmallVector<SmallVector<Value>> slots;
  /// The most bytes of static tensors that any step needs.
  int64_t mostLiveBytes = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_ARENA_H
