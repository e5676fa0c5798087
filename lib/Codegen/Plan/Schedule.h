// The kernels of a function, as the emitters see them.

#ifndef QAT_LIB_CODEGEN_PLAN_SCHEDULE_H
#define QAT_LIB_CODEGEN_PLAN_SCHEDULE_H

#include "Plan/Fusion.h"
#include "Plan/Sweeps.h"

namespace mlir::qat {

/// The work that puts the results of one op into memory.
struct Step {
  Operation *root;
  /// The op whose kernel runs. It is `root`, unless `root` ends a chain of
  /// pointwise ops that is applied to this op's accumulators.
  Operation *anchor;
  /// Of a kernel by rows: all its ops, and the tensors that it stores. Its
  /// anchor is its first reduction.
  SmallVector<Operation *, 0> rowOps;
  SmallVector<Value, 0> stored;
  bool joinsNext = false;
  Sweep sweep = {};
};

class Schedule {
public:
  /// Reads the kernels of `function`, and replaces each by its ops, so that the
  /// emitters can follow any tensor to the op that computes it.
  Schedule(func::FuncOp function, const Sweeps &sweeps);

  /// A loop or a branch is one step of its block.
  ArrayRef<Step> getSteps(Block &block) const { return steps.at(&block); }

  /// Whether `tensor` is another arrangement of its op's first operand, and has
  /// no memory of its own.
  bool isView(Value tensor) const { return views.contains(tensor); }
  /// The tensor that owns the memory behind `tensor`.
  Value getOwner(Value tensor) const;

  /// The tensors, splats aside, that the expression for `tensor` starts from.
  /// With `asRoot`, `tensor` is being computed rather than read.
  SmallVector<Value> getLeaves(Value tensor, bool asRoot) const;

private:
  void open(KernelOp kernel, const Sweep &sweep);

  DenseMap<Block *, SmallVector<Step, 0>> steps;
  DenseSet<Value> views;
  /// Tensors that live in registers.
  DenseSet<Value> inlined;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_SCHEDULE_H
