// Conversions between element types.

#include "Emit/Arithmetic.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qat;

Value qat::emitAwayBias(Emitter &e, Value input) {
  double bias = getElementTypeOrSelf(input).isF32() ? std::nextafter(0.5F, 0.0F)
                                                    : std::nextafter(0.5, 0.0);
  return e.emit<arith::AddFOp>(
      input,
      e.emit<math::CopySignOp>(e.getFloat(input.getType(), bias), input));
}

namespace {
/// Bit manipulation on 32-bit lanes. Halves convert this way because LLVM
/// would call a runtime library on CPUs without the instructions.
struct Bits {
  Emitter &e;
  Value value;

  Value constant(int64_t bits) const { return e.getInt(value.getType(), bits); }
  template <typename OpT>
  Bits apply(Value other) const {
    return {e, e.emit<OpT>(value, other)};
  }
  Bits operator&(int64_t mask) const {
    return apply<arith::AndIOp>(constant(mask));
  }
  Bits operator+(int64_t term) const {
    return apply<arith::AddIOp>(constant(term));
  }
  Bits operator<<(int shift) const {
    return apply<arith::ShLIOp>(constant(shift));
  }
  Bits operator>>(int shift) const {
    return apply<arith::ShRUIOp>(constant(shift));
  }
  Bits operator+(const Bits &other) const {
    return apply<arith::AddIOp>(other.value);
  }
  Bits addFloat(double term) const {
    Value floats = e.bitcast(value, e.getF32Type());
    Value sum =
        e.emit<arith::AddFOp>(floats, e.getFloat(floats.getType(), term));
    return {e, e.bitcast(sum, e.getI32Type())};
  }
  /// `below` where this is less than `limit`, and `otherwise` elsewhere.
  Bits pick(int64_t limit, const Bits &below, const Bits &otherwise) const {
    Value isBelow = e.emit<arith::CmpIOp>(arith::CmpIPredicate::ult, value,
                                          constant(limit));
    return {e, e.emit<arith::SelectOp>(isBelow, below.value, otherwise.value)};
  }
};
} // namespace

static constexpr int64_t kInfinityBits = 0x7f800000;
/// The difference of the exponent biases of `f32` and `f16`, in place.
static constexpr int64_t kRebias = 112 << 23;
static constexpr int64_t kOneExponent = 1 << 23;

static Value emitHalfToFloat(Emitter &e, Value input, ScalarType from) {
  Bits half{e, e.resize(input, 32, /*isUnsigned=*/true)};
  if (from == ScalarType::BF16)
    return e.bitcast((half << 16).value, e.getF32Type());
  Bits magnitude = half & 0x7fff;
  Bits normal = (magnitude << 13) + kRebias;
  Bits subnormal = (normal + kOneExponent).addFloat(-0x1p-14);
  Bits finite = magnitude.pick(0x400, subnormal, normal);
  Bits bits = magnitude.pick(0x7c00, finite, normal + kRebias);
  return e.bitcast((bits + ((half >> 15) << 31)).value, e.getF32Type());
}

static Value emitFloatToHalf(Emitter &e, Value input, ScalarType to) {
  Bits bits{e, e.bitcast(input, e.getI32Type())};
  Bits magnitude = bits & 0x7fffffff;
  auto constant = [&](int64_t value) { return Bits{e, bits.constant(value)}; };
  auto roundOff = [](const Bits &value, int dropped) {
    Bits odd = (value >> dropped) & 1;
    return (value + ((1 << (dropped - 1)) - 1) + odd) >> dropped;
  };
  Value rounded;
  if (to == ScalarType::BF16) {
    rounded = roundOff(magnitude, 16).value;
  } else {
    // Adding 0.5 leaves a subnormal's rounded significand in the lowest bits.
    Bits subnormal = magnitude.addFloat(0.5) & 0x7ff;
    Bits finite = magnitude.pick(kRebias + kOneExponent, subnormal,
                                 roundOff(magnitude + -kRebias, 13));
    rounded =
        magnitude.pick(143 * kOneExponent, finite, constant(0x7c00)).value;
  }
  Bits half =
      magnitude.pick(kInfinityBits + 1, {e, rounded},
                     constant(to == ScalarType::BF16 ? 0x7fc0 : 0x7e00));
  return e.resize((half + ((bits >> 31) << 15)).value, 16, /*isUnsigned=*/true);
}

static Value emitFloatToInt(Emitter &e, Value input, ScalarType to) {
  unsigned bits = getByteSize(to) * 8;
  Type type = e.getTypeLike(input, e.getIntegerType(std::max(bits, 32U)));
  Value whole = isUnsigned(to) && bits >= 32
                    ? e.emit<arith::FPToUIOp>(type, input)
                    : e.emit<arith::FPToSIOp>(type, input);
  // A value that does not fit is unspecified, and must not be poison.
  whole = e.emit<LLVM::FreezeOp>(whole);
  if (bits == 8 && e.instructions.hasSaturatingPack(getLaneCount(whole)))
    return e.instructions.emitSaturate(e, whole, isUnsigned(to));
  return e.resize(whole, bits, isUnsigned(to));
}

Value qat::emitCast(Emitter &e, Value input, ScalarType from, ScalarType to) {
  auto isHalf = [](ScalarType type) {
    return isFloat(type) && getByteSize(type) == 2;
  };
  if (from == to)
    return input;
  if (isHalf(from))
    return emitCast(e, emitHalfToFloat(e, input, from), ScalarType::F32, to);
  if (isHalf(to))
    return emitFloatToHalf(e, emitCast(e, input, from, ScalarType::F32), to);
  if (to == ScalarType::Bool)
    return emitCompare(e, Predicate::Ne, from, input,
                       emitConstant(e, from, getLaneCount(input), 0));
  if (!isFloat(to))
    return isFloat(from)
               ? emitFloatToInt(e, input, to)
               : e.resize(input, getByteSize(to) * 8, isUnsigned(from));

  Type type = e.getTypeLike(input, getStorageType(e.getContext(), to));
  if (isFloat(from))
    return to == ScalarType::F64 ? e.emit<arith::ExtFOp>(type, input)
                                 : e.emit<arith::TruncFOp>(type, input);
  if (getByteSize(from) < 4)
    return e.emit<arith::SIToFPOp>(type, e.resize(input, 32, isUnsigned(from)));
  return isUnsigned(from) ? e.emit<arith::UIToFPOp>(type, input)
                          : e.emit<arith::SIToFPOp>(type, input);
}
