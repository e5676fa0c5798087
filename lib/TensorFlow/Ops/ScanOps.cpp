// Running sums and products.

#include "../NodeBuilder.h"

#include "qat/Dialect/OrderOps.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

/// No type is wider than `f64`, so its products go one by one up to here.
static constexpr int64_t kMostSteps = 256;

namespace {
struct Scan {
  NodeBuilder &b;
  int64_t axis, extent;
  /// 1 forwards, and -1 backwards.
  int64_t direction;

  Term shift(Term x, int64_t distance, BinaryKind kind) const;
  Term accumulate(Term x, BinaryKind kind) const;
  Term addFloats(Term x) const;
  Term multiplyInTurn(Term x) const;
  Term multiplyFloats(Term x) const;
};
} // namespace

/// Moves the elements on, and fills up with what `kind` ignores.
Term Scan::shift(Term x, int64_t distance, BinaryKind kind) const {
  if (b.failed())
    return x;
  Ints low(b.getRank(x), 0), high = low;
  (direction > 0 ? low : high)[axis] = distance;
  Value padded = b.pad(x, b.scalar(kind == BinaryKind::Mul, x), low, high);
  return x.with(b.sliceAxis(padded, axis, high[axis], extent));
}

/// Doubles the reach of each partial result until it spans the axis.
Term Scan::accumulate(Term x, BinaryKind kind) const {
  for (int64_t reach = 1; reach < extent; reach *= 2)
    x = x.apply(kind, shift(x, reach, kind));
  return x;
}

/// A partial sum is the difference of two results, so half of it is in range.
Term Scan::addFloats(Term x) const {
  Type type = getElementTypeOrSelf(x.value);
  Term sums = accumulate(x.with(b.widenHalves(x)) * 0.5, BinaryKind::Add);
  return x.with(b.convert(sums * 2, type));
}

Term Scan::multiplyInTurn(Term x) const {
  SmallVector<Value> products(extent);
  Value product;
  for (int64_t step = 0; step < extent; ++step) {
    int64_t position = direction > 0 ? step : extent - 1 - step;
    Value factor = b.sliceAxis(x, axis, position, 1);
    products[position] = product = step ? b.mul(product, factor) : factor;
  }
  return x.with(b.concat(products, axis));
}

/// A partial product is the quotient of two results, which `f64` holds unless
/// the first is zero. From there on, finite factors leave the result zero.
Term Scan::multiplyFloats(Term x) const {
  if (x.isDouble() && extent <= kMostSteps)
    return multiplyInTurn(x);
  Type type = getElementTypeOrSelf(x.value);
  Term wide = x.with(b.convert(x, b.builder.getF64Type()));
  Term products = x.with(b.convert(accumulate(wide, BinaryKind::Mul), type));
  Term hasVanished = accumulate(equal(products, 0), BinaryKind::LogicalOr);
  Term staysZero =
      hasVanished & !accumulate(!isFinite(x), BinaryKind::LogicalOr);
  return where(staysZero, x.with(0), products);
}

/// No number of doublings spans an open axis.
static Value scanOpenAxis(NodeBuilder &b, BinaryKind kind, int64_t axis) {
  Value x = b.input(0);
  OpFoldResult extent = b.getSizes(x)[axis];
  if (b.getBool("reverse"))
    x = b.reverse(x, axis);
  if (b.getBool("exclusive")) {
    Value neutral = b.scalar(kind == BinaryKind::Mul, x);
    x = b.sliceAxis(b.padAxis(x, neutral, axis, b.size(1), b.size(0)), axis,
                    b.size(0), extent);
  }
  if (!b.failed())
    x = b.create<ScanOp>(x.getType(), kind, x, uint64_t(axis));
  return b.getBool("reverse") ? b.reverse(x, axis) : x;
}

template <BinaryKind Kind>
static void buildScan(NodeBuilder &b) {
  Term x = b.term(0);
  int64_t axis = b.wrapAxis(b.getConstantInt(1, "axis"), b.getRank(x));
  if (!b.failed() && getRankedType(x).isDynamicDim(axis))
    return b.yield(scanOpenAxis(b, Kind, axis));
  Scan scan{b, axis, b.getStaticSize(x, axis), b.getBool("reverse") ? -1 : 1};
  if (b.getBool("exclusive"))
    x = scan.shift(x, 1, Kind);
  if (b.failed() || scan.extent < 2 ||
      !isa<FloatType>(getElementTypeOrSelf(x.value)))
    return b.yield(scan.accumulate(x, Kind));
  b.yield(Kind == BinaryKind::Add ? scan.addFloats(x) : scan.multiplyFloats(x));
}

ArrayRef<OpRow> qat::getScanRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"Cumprod", "dp", "out:$T", Other, None,
       "exclusive reverse T:number Tidx:integer", buildScan<BinaryKind::Mul>},
      {"Cumsum", "dp", "out:$T", Other, Accumulates,
       "exclusive reverse T:number Tidx:integer", buildScan<BinaryKind::Add>},
  };
  return rows;
}
