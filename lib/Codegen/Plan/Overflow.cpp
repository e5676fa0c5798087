#include "Plan/Overflow.h"

using namespace mlir;
using namespace mlir::qat;

using arith::CmpIPredicate;

/// More than memory holds. It leaves kernels room to count bytes, and to
/// multiply their tasks by the number of threads.
static constexpr int64_t kMostElements = int64_t(1) << 47;

/// The different element counts that are not known yet.
static SmallVector<Index> findCounts(func::FuncOp function, Sizes &sizes,
                                     const Index &batch) {
  SmallVector<Index> counts;
  auto add = [&](ValueRange values, const Index &copies) {
    for (Value value : values) {
      if (!isa<RankedTensorType>(value.getType()))
        continue;
      Index count = sizes.getMostCount(value) * copies;
      if (!count.isStatic() && !llvm::is_contained(counts, count))
        counts.push_back(count);
    }
  };
  add(function.getArguments(), batch);
  for (Operation &op : function.front())
    add(op.getResults(), 1);
  add(function.front().getTerminator()->getOperands(), batch);
  return counts;
}

/// Whether the result of an addition, subtraction or multiplication is exact.
static Value emitIsExact(Emitter &e, Operation *op) {
  Index lhs(e, op->getOperand(0)), rhs(e, op->getOperand(1));
  Index result(e, op->getResult(0));
  if (isa<arith::MulIOp>(op)) {
    auto wide =
        arith::MulSIExtendedOp::create(e, op->getOperand(0), op->getOperand(1));
    return e.compare(CmpIPredicate::eq, {e, wide.getHigh()},
                     e.select(e.isAtLeast(result, 0), 0, -1));
  }
  Value shouldFall = e.compare(
      isa<arith::AddIOp>(op) ? CmpIPredicate::slt : CmpIPredicate::sgt, rhs, 0);
  Value falls = e.compare(CmpIPredicate::slt, result, lhs);
  return e.emit<arith::CmpIOp>(CmpIPredicate::eq, shouldFall, falls);
}

Value qat::emitNothingOverflows(Emitter &e, func::FuncOp function, Sizes &sizes,
                                const Index &batch) {
  Value holds = e.getInt(e.getI1Type(), 1);
  for (const Index &count : findCounts(function, sizes, batch))
    holds = e.both(holds, e.isWithin(count, kMostElements));

  SmallVector<Operation *> arithmetic;
  for (Operation &op : *e.getInsertionBlock())
    if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op) &&
        op.getResult(0).getType().isIndex())
      arithmetic.push_back(&op);
  for (Operation *op : arithmetic)
    holds = e.both(holds, emitIsExact(e, op));
  return holds;
}
