// Kernels that finish one row before they start on the next: a norm, a softmax,
// or a scale that is found and applied.

#ifndef QAT_LIB_CODEGEN_PLAN_ROWS_H
#define QAT_LIB_CODEGEN_PLAN_ROWS_H

#include "qat/Dialect/KernelOps.h"

namespace mlir::qat {

/// The ops of such a kernel. Rows lie along the last axis, and each result has
/// either whole rows or a single value for each of them.
class RowOps {
public:
  /// The length of the rows that `op` reduces, if a kernel by rows can.
  static std::optional<int64_t> getReducedLength(Operation *op);
  /// Null unless all of `ops`, in their order, make one kernel.
  static std::optional<RowOps> match(ArrayRef<Operation *> ops);

  explicit RowOps(int64_t length) : length(length) {}

  /// Adds `op` if it works within rows. Operands come before their users,
  /// except those that hold whole rows.
  bool tryAdd(Operation *op);
  void remove(Operation *op) { single.erase(op); }

  int64_t getLength() const { return length; }
  size_t size() const { return single.size(); }
  bool contains(Operation *op) const { return single.contains(op); }
  bool computes(Value tensor) const { return contains(tensor.getDefiningOp()); }
  /// Whether the kernel computes `tensor`, as one value for each row.
  bool isSingle(Value tensor) const {
    return single.lookup(tensor.getDefiningOp());
  }

private:
  int64_t length;
  DenseMap<Operation *, bool> single;
};

/// Moves each reduction whose result returns to its rows into a kernel, with
/// the ops around it.
void fuseRows(Block &body);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_ROWS_H
