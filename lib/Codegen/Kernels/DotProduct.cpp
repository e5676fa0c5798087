#include "Kernels/DotProduct.h"

#include "Emit/Arithmetic.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qat;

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

/// Both sides are centred as they are packed, so no sum needs a correction.
static DotProduct chooseForActivations(const TargetInfo &target,
                                       Operation *layer, DotProduct dot) {
  auto fitsWords = [](Value operand) {
    auto type =
        cast<quant::UniformQuantizedType>(getElementTypeOrSelf(operand));
    return llvm::isInt<16>(type.getStorageTypeMin() - type.getZeroPoint()) &&
           llvm::isInt<16>(type.getStorageTypeMax() - type.getZeroPoint());
  };
  if (dot.accumulator != ScalarType::I32 || !target.vectorBytes ||
      !target.instructions->hasWideningMultiply() ||
      !llvm::all_of(layer->getOperands(), fitsWords))
    return dot;
  dot.operand = dot.weight = ScalarType::I16;
  for (const DotInstruction &instruction :
       target.instructions->getDotInstructions())
    if (instruction.operand == dot.operand &&
        instruction.weight == dot.weight) {
      dot.instruction = instruction;
      dot.group = instruction.group;
    }
  return dot;
}

static DotProduct chooseAmong(ArrayRef<DotInstruction> instructions,
                              const TargetInfo &target, Operation *layer,
                              const std::optional<Weights> &weights,
                              bool limitsSums) {
  DotProduct dot;
  dot.input = getScalarTypeOf(layer->getOperand(0));
  dot.operand = dot.weight = dot.accumulator =
      getScalarTypeOf(layer->getResult(0));
  auto levels = dyn_cast<quant::UniformQuantizedType>(
      getElementTypeOrSelf(layer->getOperand(0)));
  if (!levels)
    return dot;
  dot.shift = dot.zeroPoint = levels.getZeroPoint();

  if (!weights)
    return chooseForActivations(target, layer, dot);

  // The zero point stands in for padding, so it counts as a level.
  int64_t lowest = std::min(levels.getStorageTypeMin(), dot.zeroPoint);
  int64_t highest = std::max(levels.getStorageTypeMax(), dot.zeroPoint);
  auto fit = [&](ScalarType operand, ScalarType weight) {
    return llvm::isUIntN(8 * getByteSize(operand), highest - lowest) &&
           weights->fit(8 * getByteSize(weight));
  };
  auto withTypes = [&](ScalarType operand, ScalarType weight) {
    unsigned bits = 8 * getByteSize(operand);
    int64_t least = isUnsigned(operand) ? 0 : llvm::minIntN(bits);
    int64_t most = least + int64_t(llvm::maxUIntN(bits));
    DotProduct typed = dot;
    typed.operand = operand;
    typed.weight = weight;
    typed.shift = lowest >= least && highest <= most ? 0 : lowest - least;
    return typed;
  };
  if (dot.accumulator != ScalarType::I32 || !target.vectorBytes ||
      !target.instructions->hasWideningMultiply() ||
      !fit(ScalarType::I16, ScalarType::I16))
    return dot;

  for (const DotInstruction &instruction : instructions) {
    if (!fit(instruction.operand, instruction.weight))
      continue;
    DotProduct candidate = withTypes(instruction.operand, instruction.weight);
    candidate.instruction = instruction;
    candidate.group = instruction.group;
    if (!candidate.isNarrow())
      return candidate;
    int64_t largestPair =
        2 * std::max(highest - candidate.shift, candidate.shift - lowest) *
        std::max({-weights->lowest, weights->highest, int64_t(1)});
    candidate.narrowSteps = INT16_MAX / std::max<int64_t>(largestPair, 1);
    if (candidate.narrowSteps == 0 && limitsSums) {
      candidate.narrowSteps = 1;
      candidate.largestSum = INT16_MAX / (highest - candidate.shift);
    }
    if (candidate.narrowSteps > 0 && !isa<DepthwiseConv2DOp>(layer))
      return candidate;
  }
  return withTypes(ScalarType::I16, ScalarType::I16);
}

DotProduct DotProduct::choose(const TargetInfo &target, Operation *layer,
                              const std::optional<Weights> &weights,
                              bool limitsSums) {
  return chooseAmong(target.instructions->getDotInstructions(), target, layer,
                     weights, limitsSums);
}

static SmallVector<DotInstruction> getAllDots(const TargetInfo &target) {
  SmallVector<DotInstruction> all = target.instructions->getDotInstructions();
  if (auto matrix = target.instructions->getMatrixInstruction())
    all.insert(all.begin(), *matrix);
  return all;
}

DotProduct DotProduct::chooseForTiles(const TargetInfo &target,
                                      Operation *layer,
                                      const std::optional<Weights> &weights) {
  return chooseAmong(getAllDots(target), target, layer, weights,
                     /*limitsSums=*/false);
}

DotProduct DotProduct::chooseWords(const TargetInfo &target, Operation *layer,
                                   const std::optional<Weights> &weights) {
  SmallVector<DotInstruction> all = target.instructions->getDotInstructions();
  llvm::erase_if(all, [](const DotInstruction &instruction) {
    return instruction.operand != ScalarType::I16;
  });
  return chooseAmong(all, target, layer, weights, /*limitsSums=*/false);
}

DotProduct DotProduct::getQuickest(const TargetInfo &target, bool ofFloats) {
  DotProduct dot;
  dot.operand = dot.weight = ofFloats ? ScalarType::F32 : ScalarType::I16;
  dot.accumulator = ofFloats ? ScalarType::F32 : ScalarType::I32;
  if (auto all = getAllDots(target); !ofFloats && !all.empty()) {
    dot.instruction = all.front();
    std::tie(dot.group, dot.operand, dot.weight) =
        std::tie(all.front().group, all.front().operand, all.front().weight);
  }
  dot.input = dot.operand;
  return dot;
}

int64_t DotProduct::getTemporaries(const TargetInfo &target) const {
  if (isNarrow())
    return narrowSteps > 1 ? 1 : 2;
  return !(instruction ? instruction->accumulatesInPlace
                       : target.instructions->hasMultiplyAdd(accumulator));
}

Value DotProduct::emitOperand(Emitter &e, Value stored) const {
  Value value = emitCast(e, stored, input, operand);
  if (shift == 0)
    return value;
  return e.emit<arith::SubIOp>(value, e.getInt(value.getType(), shift));
}

Value DotProduct::emitNarrowStep(Emitter &e, Value narrowSums, Value operands,
                                 Value weights) const {
  Value pairs = instruction->emitNarrowPairs(e, operands, weights);
  return narrowSums ? e.emit<arith::AddIOp>(narrowSums, pairs) : pairs;
}

Value DotProduct::emitWiden(Emitter &e, Value sums, Value narrowSums) const {
  return instruction->emitWiden(e, sums, narrowSums);
}

Value DotProduct::emitStep(Emitter &e, Value sums, Value operands,
                           Value weights) const {
  if (isNarrow())
    return emitWiden(e, sums, emitNarrowStep(e, nullptr, operands, weights));
  if (instruction)
    return instruction->emitStep(e, sums, operands, weights);
  if (isFloat(accumulator) && e.instructions.hasMultiplyAdd(accumulator))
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

double qat::countStepSlots(int64_t products, int64_t rows, int64_t vectors,
                           bool isFar) {
  constexpr int64_t kLatencySlots = 8;
  return double(std::max({products, rows + vectors, kLatencySlots})) +
         0.2 * double(rows) + (isFar ? 1 : 0.5) * double(vectors);
}
