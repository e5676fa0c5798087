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

/// Cuts a vector of 32-bit elements into x86 registers.
static SmallVector<Value> splitIntoRegisters(Emitter &e, Value input) {
  int64_t lanes = getLaneCount(input);
  int64_t width =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(lanes), 4, e.target.getLanes());
  SmallVector<Value> registers;
  for (int64_t first = 0; first < lanes; first += width)
    registers.push_back(e.slice(input, first, width));
  return registers;
}

static Value emitX86ToInt(Emitter &e, Value input, bool truncates) {
  std::string name = truncates ? "cvtt" : "cvt";
  Type type = e.getTypeLike(input, e.getI32Type());
  int64_t lanes = getLaneCount(input);
  if (lanes < 16)
    return e.callIntrinsic(lanes == 4 ? "x86.sse2." + name + "ps2dq"
                                      : "x86.avx." + name + ".ps2dq.256",
                           type, input);
  constexpr int64_t kCurrentRounding = 4;
  return e.callIntrinsic("x86.avx512.mask." + name + "ps2dq.512", type,
                         {input, e.getInt(type, 0),
                          e.getInt(e.getI16Type(), -1),
                          e.getInt(e.getI32Type(), kCurrentRounding)});
}

bool qat::hasSaturatingPack(const TargetInfo &target, Value input) {
  return target.isX86() && getLaneCount(input) > 1;
}

static Value emitX86VectorToInt(Emitter &e, Value input, bool truncates) {
  SmallVector<Value> registers = splitIntoRegisters(e, input);
  for (Value &part : registers)
    part = emitX86ToInt(e, part, truncates);
  return e.slice(e.concat(registers), 0, getLaneCount(input));
}

Value qat::emitRoundToInt(Emitter &e, Value input) {
  if (hasSaturatingPack(e.target, input))
    return emitX86VectorToInt(e, input, /*truncates=*/false);
  return emitCast(e, e.emit<math::RoundEvenOp>(input), ScalarType::F32,
                  ScalarType::I32);
}

/// Packs two registers into one of half as wide elements, 128 bits at a time.
static Value emitX86Pack(Emitter &e, StringRef instruction, Value first,
                         Value second) {
  unsigned bits = getElementTypeOrSelf(first).getIntOrFloatBitWidth();
  int64_t lanes = getLaneCount(first);
  int64_t total = bits * lanes;
  StringRef family = total == 128   ? "sse2."
                     : total == 256 ? "avx2."
                                    : "avx512.";
  StringRef suffix = total == 128 ? ".128" : total == 256 ? "" : ".512";
  return e.callIntrinsic("x86." + family + instruction + suffix,
                         e.getVectorType(e.getIntegerType(bits / 2), 2 * lanes),
                         {first, second});
}

/// Narrows `i32` to `i16`, saturating, and on to bytes by `packWords`.
static Value emitPackToBytes(Emitter &e, Value input,
                             function_ref<Value(Value, Value)> packWords) {
  SmallVector<Value> registers = splitIntoRegisters(e, input);
  int64_t width = getLaneCount(registers.front());
  SmallVector<Value> packed;
  for (size_t first = 0; first < registers.size(); first += 4) {
    auto at = [&](size_t index) {
      return registers[std::min(first + index, registers.size() - 1)];
    };
    Value low = emitX86Pack(e, "packssdw", at(0), at(1));
    Value high = first + 2 < registers.size()
                     ? emitX86Pack(e, "packssdw", at(2), at(3))
                     : low;
    Value bytes = packWords(low, high);
    // The packs interleave their sources; one permutation restores the order.
    Value quads = e.bitcast(bytes, e.getI32Type());
    int64_t perRegister = width / 4;
    quads = e.shuffle(quads, quads, width, [&](int64_t quad) {
      return quad % perRegister * 4 + quad / perRegister;
    });
    packed.push_back(e.bitcast(quads, e.getI8Type()));
  }
  return e.slice(e.concat(packed), 0, getLaneCount(input));
}

Value qat::emitSaturate(Emitter &e, Value input, bool isUnsigned) {
  return emitPackToBytes(e, input, [&](Value low, Value high) {
    return emitX86Pack(e, isUnsigned ? "packuswb" : "packsswb", low, high);
  });
}

Value qat::emitNarrowOrZero(Emitter &e, Value input, bool truncates,
                            ScalarType to) {
  // What does not fit becomes INT32_MIN, whose low bits are zero.
  Value whole = emitX86VectorToInt(e, input, truncates);
  if (getByteSize(to) == 2)
    return e.resize(whole, 16, isUnsigned(to));
  return emitPackToBytes(e, whole, [&](Value low, Value high) {
    Value mask = e.getInt(low.getType(), 0xff);
    low = e.emit<arith::AndIOp>(low, mask);
    return emitX86Pack(e, "packuswb", low, e.emit<arith::AndIOp>(high, mask));
  });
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
  if (bits == 8 && hasSaturatingPack(e.target, whole))
    return emitSaturate(e, whole, isUnsigned(to));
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
