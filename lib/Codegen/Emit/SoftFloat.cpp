#include "Emit/SoftFloat.h"

using namespace mlir;
using namespace mlir::qat;

using arith::CmpIPredicate;

/// The bits after the point of a number of steps.
static constexpr int kFractionBits = 16;

namespace {
/// The bits of an `f32`.
struct FloatBits {
  FloatBits(Emitter &e, Value value)
      : e(e), bits(e.bitcast(value, e.getI32Type())),
        magnitude(e.emit<arith::AndIOp>(bits, number(INT32_MAX))) {}

  Value number(int64_t value) const { return e.getInt(bits.getType(), value); }
  /// False for NaN.
  Value isAtMost(float limit) const {
    return e.emit<arith::CmpIOp>(CmpIPredicate::ule, magnitude,
                                 number(llvm::bit_cast<int32_t>(limit)));
  }
  /// Gives an integer the sign of the float.
  Value withSign(Value size) const {
    Value sign = e.emit<arith::ShRSIOp>(bits, number(31));
    return e.emit<arith::SubIOp>(e.emit<arith::XOrIOp>(size, sign), sign);
  }

  Emitter &e;
  Value bits, magnitude;
};
} // namespace

Value qat::emitSoftCompare(Emitter &e, Predicate kind, Value lhs, Value rhs) {
  if (kind == Predicate::Ne)
    return emitUnary(e, UnaryKind::LogicalNot, ScalarType::Bool,
                     emitSoftCompare(e, Predicate::Eq, lhs, rhs));
  FloatBits left(e, lhs), right(e, rhs);
  Value first = left.withSign(left.magnitude);
  Value holds = emitCompare(e, kind, ScalarType::I32, first,
                            right.withSign(right.magnitude));
  holds = e.both(holds, left.isAtMost(INFINITY));
  return e.both(holds, right.isAtMost(INFINITY));
}

/// Every formula rounds about this many times its input.
static double getSlope(const Grid &grid) {
  return grid.formula == FakeQuantFormula::Vars ? 1.0 / grid.scale
                                                : grid.inverse;
}

/// How far the formula and the product can lie apart within the range of
/// `grid`, in steps. Further out, the error grows far more slowly than both.
static double getLargestError(const Grid &grid) {
  // There are at most this many roundings on the two ways together.
  constexpr double kRoundings = 10;
  auto below = double(grid.zeroPoint - grid.lowest);
  double intercept = grid.formula == FakeQuantFormula::Qdq
                         ? 0
                         : -grid.getValue(grid.lowest) * getSlope(grid) - below;
  double largest = std::abs(below) + double(grid.highest - grid.lowest) + 2;
  return std::abs(intercept) + kRoundings * 0x1p-24 * largest +
         std::ldexp(2, -kFractionBits);
}

bool qat::hasSoftQuantize(const Grid &grid) {
  double slope = getSlope(grid);
  return slope > 0x1p-20 && slope < 0x1p60 && getLargestError(grid) < 0x1p-7;
}

Value qat::emitSoftQuantize(Emitter &e, const Grid &grid, ScalarType type,
                            Value input, Value divisor,
                            function_ref<Value()> emitExact) {
  Value factor = e.getFloat(input.getType(), getSlope(grid));
  // A divisor is mostly the same throughout a loop, and so is this.
  if (divisor)
    factor = e.emit<arith::DivFOp>(factor, divisor);
  FloatBits steps(e, e.emit<arith::MulFOp>(input, factor));
  auto number = [&](int64_t value) { return steps.number(value); };

  Value significand = e.emit<arith::OrIOp>(
      e.emit<arith::ShLIOp>(steps.bits, number(8)), number(INT32_MIN));
  Value dropped = e.emit<arith::SubIOp>(
      number(127 + 31 - kFractionBits),
      e.emit<arith::ShRUIOp>(steps.magnitude, number(23)));
  dropped = e.emit<arith::MinUIOp>(dropped, number(31));
  // With this much more, the whole part is the level, and the band around a tie
  // starts at a fraction of 0.
  auto margin = int64_t(std::ldexp(getLargestError(grid), kFractionBits)) + 1;
  Value fixed = e.emit<arith::AddIOp>(
      steps.withSign(e.emit<arith::ShRUIOp>(significand, dropped)),
      number((1 << (kFractionBits - 1)) + margin));
  Value isClear = e.emit<arith::CmpIOp>(
      CmpIPredicate::ugt,
      e.emit<arith::AndIOp>(fixed, number((1 << kFractionBits) - 1)),
      number(2 * margin));
  // A larger factor could make much of a denormal, which counts as zero.
  isClear = e.both(isClear, FloatBits(e, factor).isAtMost(0x1p100F));
  isClear = e.both(isClear, steps.isAtMost(0x1p14F));

  auto emitLevel = [&] {
    Value level = e.emit<arith::AddIOp>(
        e.emit<arith::ShRSIOp>(fixed, number(kFractionBits)),
        number(grid.zeroPoint));
    level = e.emit<arith::MaxSIOp>(level, number(grid.lowest));
    level = e.emit<arith::MinSIOp>(level, number(grid.highest));
    return Emitter::Values{emitCast(e, level, ScalarType::I32, type)};
  };
  return e
      .choose(isClear, getStorageType(e.getContext(), type), emitLevel,
              [&] { return Emitter::Values{emitExact()}; })
      .front();
}
