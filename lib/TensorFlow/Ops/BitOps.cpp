// Ops on the bits of numbers.

#include "../NodeBuilder.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

static Term getCommonBits(NodeBuilder &b) {
  return b.term(0).apply(BinaryKind::BitwiseAnd, b.input(1));
}

static void buildAnd(NodeBuilder &b) { b.yield(getCommonBits(b)); }

/// A sum has each bit that both operands have twice; this removes it `Times`.
template <int Times>
static void buildUnion(NodeBuilder &b) {
  Term sum = b.term(0) + b.term(1);
  b.yield(sum - getCommonBits(b) * Times);
}

static void buildInvert(NodeBuilder &b) { b.yield(0 - b.term(0) - 1); }

/// `2^(step * i)` for each `i` below `count`.
static Value getPowersOfTwo(NodeBuilder &b, int64_t count, int64_t step,
                            Type type) {
  auto powers = llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
    return int64_t(uint64_t(1) << (step * index));
  });
  return b.ints(count, powers, *getScalarType(type));
}

/// TensorFlow clamps the distance to the bits that there are.
template <bool Left>
static void buildShift(NodeBuilder &b) {
  Term x = b.term(0), distance = b.term(1);
  Type type = getElementTypeOrSelf(x.value);
  // The highest power is no positive number of a signed type.
  bool halvesAgain = !Left && !type.isUnsignedInteger();
  int64_t most = type.getIntOrFloatBitWidth() - 1 - halvesAgain;
  Value position =
      b.convert(clamp(distance, 0, double(most)), b.builder.getI32Type());
  Value factor = b.gather(getPowersOfTwo(b, most + 1, 1, type), position, 0);
  x = x.apply(Left ? BinaryKind::Mul : BinaryKind::FloorDiv, factor);
  if (halvesAgain) {
    Term half = x.apply(BinaryKind::FloorDiv, x.with(2));
    x = where(distance > double(most), half, x);
  }
  b.yield(x);
}

static Value reinterpret(NodeBuilder &b, Value x, Type type) {
  if (b.failed() || getElementTypeOrSelf(x) == type ||
      (type.isInteger() && getElementTypeOrSelf(x).isInteger()))
    return b.convert(x, type);
  return b.create<BitcastOp>(getRankedType(x).clone(type), x);
}

/// The parts of a wider element lie along a last axis, the lowest first.
static void buildBitcast(NodeBuilder &b) {
  Value x = b.input(0);
  Type type = b.getResultType();
  int64_t from = getElementTypeOrSelf(x).getIntOrFloatBitWidth();
  int64_t to = type.getIntOrFloatBitWidth(), rank = b.getRank(x);
  if (!b.require(std::min(from, to) >= 8, "cannot reinterpret booleans"))
    return;
  if (from == to)
    return b.yield(reinterpret(b, x, type));
  auto getUnsigned = [&](int64_t bits) {
    return b.builder.getIntegerType(bits, /*isSigned=*/false);
  };
  auto [narrow, wide] = std::minmax(from, to);
  Value places = getPowersOfTwo(b, wide / narrow, narrow, getUnsigned(wide));
  x = reinterpret(b, x, getUnsigned(from));
  if (from > to) {
    x = b.convert(b.div(b.insertAxis(x, rank), places), getUnsigned(to));
  } else {
    int64_t last = b.wrapAxis(-1, rank);
    b.require(b.getStaticSize(x, last) == to / from,
              "the last axis must hold {0} elements", to / from);
    x = b.reduce(ReduceKind::Sum, b.mul(b.convert(x, getUnsigned(to)), places),
                 last);
  }
  b.yield(reinterpret(b, x, type));
}

ArrayRef<OpRow> qat::getBitRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"Bitcast", "p", "output:$type", Other, None, "T:any type:any",
       buildBitcast},
      {"BitwiseAnd", "dd", "z:$T", Pointwise, None, "T:integer", buildAnd},
      {"BitwiseOr", "dd", "z:$T", Pointwise, None, "T:integer", buildUnion<1>},
      {"BitwiseXor", "dd", "z:$T", Pointwise, None, "T:integer", buildUnion<2>},
      {"Invert", "d", "y:$T", Pointwise, None, "T:integer", buildInvert},
      {"LeftShift", "dd", "z:$T", Pointwise, None, "T:integer",
       buildShift<true>},
      {"RightShift", "dd", "z:$T", Pointwise, None, "T:integer",
       buildShift<false>},
  };
  return rows;
}
