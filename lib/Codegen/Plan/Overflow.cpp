#include "Plan/Overflow.h"
#include "qat/Dialect/ControlOps.h"

using namespace mlir;
using namespace mlir::qat;

using arith::CmpIPredicate;

/// A tensor has fewer elements than 2 to this power. That leaves kernels room
/// to count bytes, and with 64 bits to multiply tasks by the number of threads.
static unsigned getCountBits(const TargetInfo &target) {
  return target.getSizeBits() == 64 ? 47 : 28;
}

/// The different element counts, or their bounds.
static SmallVector<Index> findCounts(func::FuncOp function, Sizes &sizes,
                                     const Index &batch) {
  SmallVector<Index> counts;
  auto add = [&](ValueRange values, const Index &copies) {
    for (Value value : values) {
      if (!isa<RankedTensorType>(value.getType()))
        continue;
      Index count = sizes.getMostCount(value) * copies;
      if (!llvm::is_contained(counts, count))
        counts.push_back(count);
    }
  };
  add(function.getArguments(), batch);
  for (Block *block : getBlocks(function.front()))
    for (Operation &op : *block)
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

LogicalResult qat::verifyFitsAddresses(func::FuncOp function,
                                       int64_t arenaBytes,
                                       const TargetInfo &target) {
  if (target.getSizeBits() == 64)
    return success();
  unsigned bits = getCountBits(target);
  auto fits = [&](Value value) -> LogicalResult {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type)
      return success();
    double count = 1;
    for (int64_t size : type.getShape())
      count *= ShapedType::isStatic(size) ? double(size) : 1;
    if (count < std::ldexp(1, int(bits)))
      return success();
    return emitError(value.getLoc())
           << "a " << type << " is too large for the 32-bit sizes of "
           << target.triple.getArchName() << ", which allow less than 2^"
           << bits << " elements";
  };
  auto allFit = [&](ValueRange values) {
    return llvm::all_of(values,
                        [&](Value value) { return succeeded(fits(value)); });
  };
  if (!allFit(function.getArguments()) ||
      function
          .walk([&](Operation *op) {
            return WalkResult(success(allFit(op->getResults())));
          })
          .wasInterrupted())
    return failure();
  // The other half is for scratch memory, and for tensors of dynamic size.
  if (arenaBytes >= kNarrowSizeLimit)
    return emitError(function.getLoc(), "a workspace of ")
           << arenaBytes << " bytes is too large for the 32-bit sizes of "
           << target.triple.getArchName() << ", which allow less than 1 GiB";
  return success();
}

Value qat::emitNothingOverflows(Emitter &e, func::FuncOp function, Sizes &sizes,
                                const Index &batch) {
  Value holds = e.getInt(e.getI1Type(), 1);
  for (const Index &count : findCounts(function, sizes, batch))
    holds =
        e.both(holds, e.isWithin(count, int64_t(1) << getCountBits(e.target)));

  SmallVector<Operation *> arithmetic;
  for (Operation &op : *e.getInsertionBlock())
    if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op) &&
        op.getResult(0).getType().isIndex())
      arithmetic.push_back(&op);
  for (Operation *op : arithmetic)
    holds = e.both(holds, emitIsExact(e, op));
  return holds;
}
