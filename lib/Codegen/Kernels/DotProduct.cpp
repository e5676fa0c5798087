#include "Kernels/DotProduct.h"

#include "Emit/Arithmetic.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qat;

using Kind = DotProduct::Kind;

template <typename T>
static void centreLevels(ArrayRef<T> levels, ArrayRef<int64_t> zeroPoints,
                         int64_t run, Weights &weights) {
  int32_t *centred = weights.values.getMutableValues<int32_t>().data();
  int32_t lowest = 0, highest = 0;
  const T *level = levels.begin(), *end = levels.end();
  while (level != end)
    for (int64_t zeroPoint : zeroPoints)
      for (const T *stop = level + run; level != stop; ++level, ++centred) {
        *centred = int32_t(*level - zeroPoint);
        lowest = *centred < lowest ? *centred : lowest;
        highest = *centred > highest ? *centred : highest;
      }
  weights.lowest = lowest;
  weights.highest = highest;
}

std::optional<Weights> Weights::read(Value tensor, int64_t depth,
                                     int64_t columns) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant)
    return std::nullopt;
  Tensor stored = *Tensor::fromAttr(constant.getValue());
  Type element = getElementTypeOrSelf(tensor);
  if (!isa<quant::QuantizedType>(element))
    return Weights{stored, depth, columns};

  SmallVector<int64_t> zeroPoints;
  int64_t run = stored.size();
  if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(element);
      perAxis && !llvm::all_equal(perAxis.getZeroPoints())) {
    llvm::append_range(zeroPoints, perAxis.getZeroPoints());
    run = llvm::product_of(
        stored.getShape().drop_front(perAxis.getQuantizedDimension() + 1));
  } else {
    zeroPoints = {
        perAxis ? perAxis.getZeroPoints().front()
                : cast<quant::UniformQuantizedType>(element).getZeroPoint()};
  }
  Weights weights{Tensor(ScalarType::I32, stored.getShape()), depth, columns};
  if (stored.getType() == ScalarType::I8)
    centreLevels(stored.getValues<int8_t>(), zeroPoints, run, weights);
  else
    centreLevels<int64_t>(stored.toInts(), zeroPoints, run, weights);
  return weights;
}

DotProduct DotProduct::choose(const TargetInfo &target, Operation *layer,
                              const std::optional<Weights> &weights) {
  DotProduct dot;
  dot.input = getScalarTypeOf(layer->getOperand(0));
  dot.operand = dot.weight = dot.accumulator =
      getScalarTypeOf(layer->getResult(0));
  auto levels = dyn_cast<quant::UniformQuantizedType>(
      getElementTypeOrSelf(layer->getOperand(0)));
  if (!levels)
    return dot;
  dot.shift = dot.zeroPoint = levels.getZeroPoint();

  // The zero point stands in for padding, so it counts as a level.
  int64_t lowest = std::min(levels.getStorageTypeMin(), dot.zeroPoint);
  int64_t highest = std::max(levels.getStorageTypeMax(), dot.zeroPoint);
  auto use = [&](Kind kind, int64_t group, ScalarType operand,
                 ScalarType weight, int64_t least, int64_t most) {
    dot.kind = kind;
    dot.group = group;
    dot.operand = operand;
    dot.weight = weight;
    dot.shift = lowest >= least && highest <= most ? 0 : lowest - least;
    return dot;
  };
  auto fit = [&](unsigned bits) {
    return llvm::isUIntN(bits, highest - lowest) && weights->fit(bits);
  };
  if (dot.accumulator != ScalarType::I32 || !target.vectorBytes || !fit(16))
    return dot;
  if (fit(8) && target.hasVnni())
    return use(Kind::Bytes, 4, ScalarType::U8, ScalarType::I8, 0, 255);
  if (fit(8) && target.has("dotprod"))
    return use(Kind::SignedBytes, 4, ScalarType::I8, ScalarType::I8, -128, 127);
  if (fit(8) && target.has("ssse3") && !isa<DepthwiseConv2DOp>(layer)) {
    use(Kind::NarrowBytes, 4, ScalarType::U8, ScalarType::I8, 0, 255);
    int64_t largestPair =
        2 * (highest - dot.shift) *
        std::max({-weights->lowest, weights->highest, int64_t(1)});
    dot.narrowSteps = INT16_MAX / std::max<int64_t>(largestPair, 1);
    if (dot.narrowSteps > 0)
      return dot;
  }
  return use(target.isX86() ? Kind::Words : Kind::Multiply,
             target.isX86() ? 2 : 1, ScalarType::I16, ScalarType::I16,
             INT16_MIN, INT16_MAX);
}

int64_t DotProduct::getTemporaries(const TargetInfo &target) const {
  if (kind == Kind::NarrowBytes)
    return narrowSteps > 1 ? 1 : 2;
  bool accumulatesInPlace =
      target.isAArch64() ||
      (isFloat(accumulator) ? target.hasFma()
                            : kind != Kind::Multiply && target.hasVnni());
  return !accumulatesInPlace;
}

Value DotProduct::emitOperand(Emitter &e, Value stored) const {
  Value value = emitCast(e, stored, input, operand);
  if (shift == 0)
    return value;
  return e.emit<arith::SubIOp>(value, e.getInt(value.getType(), shift));
}

static int64_t getRegisterBits(Value vector) {
  return getLaneCount(vector) *
         getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
}

/// Calls the 128-, 256- or 512-bit form of an instruction that sums pairs.
static Value emitPairSums(Emitter &e, ArrayRef<StringLiteral> forms, Value lhs,
                          Value rhs) {
  unsigned bits = getElementTypeOrSelf(lhs).getIntOrFloatBitWidth();
  Type type =
      e.getVectorType(e.getIntegerType(2 * bits), getLaneCount(lhs) / 2);
  return e.callIntrinsic("x86." + forms[getRegisterBits(lhs) / 256], type,
                         {lhs, rhs});
}

static Value emitWordStep(Emitter &e, Value sums, Value lhs, Value rhs) {
  static constexpr StringLiteral kForms[] = {"sse2.pmadd.wd", "avx2.pmadd.wd",
                                             "avx512.pmaddw.d.512"};
  if (e.target.hasVnni())
    return e.callIntrinsic("x86.avx512.vpdpwssd." +
                               Twine(getRegisterBits(sums)),
                           sums.getType(), {sums, lhs, rhs});
  return e.emit<arith::AddIOp>(sums, emitPairSums(e, kForms, lhs, rhs));
}

Value DotProduct::emitNarrowStep(Emitter &e, Value narrowSums, Value operands,
                                 Value weights) const {
  static constexpr StringLiteral kForms[] = {
      "ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"};
  Value pairs = emitPairSums(e, kForms, operands, weights);
  return narrowSums ? e.emit<arith::AddIOp>(narrowSums, pairs) : pairs;
}

Value DotProduct::emitWiden(Emitter &e, Value sums, Value narrowSums) const {
  return emitWordStep(e, sums, narrowSums, e.getInt(narrowSums.getType(), 1));
}

Value DotProduct::emitStep(Emitter &e, Value sums, Value operands,
                           Value weights) const {
  switch (kind) {
  case Kind::Words:
    return emitWordStep(e, sums, operands, weights);
  case Kind::Bytes:
    return e.callIntrinsic("x86.avx512.vpdpbusd." +
                               Twine(getRegisterBits(sums)),
                           sums.getType(), {sums, operands, weights});
  case Kind::SignedBytes:
    return e.callIntrinsic("aarch64.neon.sdot", sums.getType(),
                           {sums, weights, operands});
  case Kind::NarrowBytes:
    return emitWiden(e, sums, emitNarrowStep(e, nullptr, operands, weights));
  case Kind::Multiply:
    break;
  }
  if (isFloat(accumulator) && e.target.hasFma())
    return e.emit<LLVM::FMAOp>(operands, weights, sums);
  Value lhs = emitCast(e, operands, operand, accumulator);
  Value rhs = emitCast(e, weights, weight, accumulator);
  return emitBinary(e, BinaryKind::Add, accumulator, sums,
                    emitBinary(e, BinaryKind::Mul, accumulator, lhs, rhs));
}

Tensor DotProduct::getCorrections(const Weights &weights) const {
  if (shift == zeroPoint || weights.depth == 0)
    return {};
  int64_t matrices = weights.values.size() / (weights.depth * weights.columns);
  std::vector<int64_t> sums(matrices * weights.columns);
  const int32_t *value = weights.values.getValues<int32_t>().data();
  for (int64_t row = 0; row < matrices * weights.depth; ++row) {
    int64_t *sum = &sums[row / weights.depth * weights.columns];
    for (int64_t column = 0; column < weights.columns; ++column)
      sum[column] += *value++ * (shift - zeroPoint);
  }
  return Tensor::fromInts(sums.size(), sums, accumulator);
}
