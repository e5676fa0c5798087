// Fusion: which tensors reach memory, and which kernel computes each.

#ifndef QAT_LIB_CODEGEN_PLAN_SCHEDULE_H
#define QAT_LIB_CODEGEN_PLAN_SCHEDULE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// The work that puts the results of one op into memory.
struct Step {
  Operation *root;
  /// The op whose kernel runs. It is `root`, unless `root` ends a chain of
  /// pointwise ops that is applied to this op's accumulators.
  Operation *anchor;
  /// The tensors in memory, or views of them, that the step reads.
  SmallVector<Value> reads;
};

class Schedule {
public:
  explicit Schedule(func::FuncOp function);

  ArrayRef<Step> getSteps() const { return steps; }

  /// Whether `tensor` is another arrangement of its op's first operand, and has
  /// no memory of its own.
  bool isView(Value tensor) const { return views.contains(tensor); }
  /// The tensor that owns the memory behind `tensor`.
  Value getOwner(Value tensor) const;

  /// The tensors, splats aside, that the expression for `tensor` starts from.
  /// With `asRoot`, `tensor` is being computed rather than read.
  SmallVector<Value> getLeaves(Value tensor, bool asRoot) const;

private:
  void placeTensors(Block &body);
  Step makeStep(Operation *root) const;
  Operation *findAnchor(const Step &step) const;

  SmallVector<Step> steps;
  DenseSet<Value> views;
  /// Tensors that live in registers, with the root of the step that computes
  /// them; null if several do.
  DenseMap<Value, Operation *> inlined;
};

/// A transpose, slice or broadcast, which strides can express.
bool isStridedView(Operation *op);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_SCHEDULE_H
