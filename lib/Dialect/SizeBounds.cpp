// Bounds on the sizes that depend on data, by interval arithmetic.

#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/SizeResolver.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;

SizeResolver::Interval SizeResolver::getInterval(OpFoldResult size) {
  if (!dependsOnData(size))
    return {size, size};
  auto value = cast<Value>(size);
  if (auto known = intervals.find(value); known != intervals.end())
    return known->second;
  Operation *op = value.getDefiningOp();
  Interval interval = op ? deriveInterval(op) : Interval();
  if (isNonNegative(size)) {
    OpFoldResult zero = getConstant(0);
    interval.lowest = interval.lowest ? max(interval.lowest, zero) : zero;
    if (interval.highest)
      interval.highest = max(interval.highest, zero);
  }
  return intervals[value] = interval;
}

SizeResolver::Interval SizeResolver::multiply(Interval lhs, Interval rhs) {
  auto times = [&](OpFoldResult x, OpFoldResult y) {
    return x && y ? mul(x, y) : OpFoldResult();
  };
  auto isPositive = [&](const Interval &x) {
    return x.lowest && isNonNegative(x.lowest);
  };
  if (isPositive(lhs) && isPositive(rhs))
    return {times(lhs.lowest, rhs.lowest), times(lhs.highest, rhs.highest)};
  // A constant factor comes last.
  if (rhs.lowest == rhs.highest && isa_and_present<Attribute>(rhs.lowest)) {
    if (!isPositive(rhs))
      std::swap(lhs.lowest, lhs.highest);
    return {times(lhs.lowest, rhs.lowest), times(lhs.highest, rhs.lowest)};
  }
  Interval product;
  for (OpFoldResult x : {lhs.lowest, lhs.highest})
    for (OpFoldResult y : {rhs.lowest, rhs.highest}) {
      OpFoldResult corner = times(x, y);
      if (!corner)
        return {};
      product = {product.lowest ? min(product.lowest, corner) : corner,
                 product.highest ? max(product.highest, corner) : corner};
    }
  return product;
}

SizeResolver::Interval SizeResolver::deriveInterval(Operation *op) {
  if (!isa<arith::AddIOp, arith::MulIOp, arith::FloorDivSIOp, arith::MinSIOp,
           arith::MaxSIOp, ScaleSizeOp>(op))
    return {};
  Interval lhs = getInterval(resolve(op->getOperand(0)));
  if (isa<ScaleSizeOp>(op))
    return {{}, lhs.highest ? scale(op, lhs.highest) : OpFoldResult()};
  OpFoldResult second = resolve(op->getOperand(1));
  Interval rhs = getInterval(second);

  using Function = OpFoldResult (SizeResolver::*)(OpFoldResult, OpFoldResult);
  auto ofBoth = [&](Function function, OpFoldResult x, OpFoldResult y) {
    return x && y ? (this->*function)(x, y) : OpFoldResult();
  };
  auto ofEither = [&](Function function, OpFoldResult x, OpFoldResult y) {
    return x && y ? (this->*function)(x, y) : x ? x : y;
  };
  Function least = &SizeResolver::min, most = &SizeResolver::max;
  if (isa<arith::MulIOp>(op))
    return multiply(lhs, rhs);
  if (isa<arith::MinSIOp>(op))
    return {ofBoth(least, lhs.lowest, rhs.lowest),
            ofEither(least, lhs.highest, rhs.highest)};
  if (isa<arith::MaxSIOp>(op))
    return {ofEither(most, lhs.lowest, rhs.lowest),
            ofBoth(most, lhs.highest, rhs.highest)};
  // A divisor is at least 1.
  if (isa<arith::FloorDivSIOp>(op) && dependsOnData(second))
    return {ofBoth(least, lhs.lowest, getConstant(0)),
            ofBoth(most, lhs.highest, getConstant(0))};
  Function rising =
      isa<arith::AddIOp>(op) ? &SizeResolver::add : &SizeResolver::floorDiv;
  return {ofBoth(rising, lhs.lowest, rhs.lowest),
          ofBoth(rising, lhs.highest, rhs.highest)};
}
