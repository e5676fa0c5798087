#include "Weights.h"

#include "BlockLayers.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Numerics/Quantizers.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// A constant, perhaps a quantizer on it, and then data movement.
struct ConstantChain {
  static std::optional<ConstantChain> match(Value tensor);

  FailureOr<Tensor> move(Tensor data) const;

  Tensor source;
  FakeQuantOp quantizer;
  SmallVector<Operation *> moves;
};
} // namespace

static std::optional<Tensor> readConstant(Value tensor) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant)
    return std::nullopt;
  return Tensor::fromAttr(constant.getValue());
}

std::optional<ConstantChain> ConstantChain::match(Value tensor) {
  ConstantChain chain;
  Operation *op = tensor.getDefiningOp();
  auto isConstant = [](Value operand) {
    return bool(operand.getDefiningOp<ConstantOp>());
  };
  // A longer chain is not a way to store weights.
  constexpr size_t kMostMoves = 16;
  while (op && op->hasTrait<Movement>() && chain.moves.size() < kMostMoves &&
         !isa<ConcatOp>(op) &&
         llvm::all_of(op->getOperands().drop_front(), isConstant)) {
    chain.moves.insert(chain.moves.begin(), op);
    op = op->getOperand(0).getDefiningOp();
  }
  if (!op)
    return std::nullopt;
  chain.quantizer = dyn_cast<FakeQuantOp>(op);
  if (chain.quantizer && !llvm::all_of(op->getOperands(), isConstant))
    return std::nullopt;
  std::optional<Tensor> source =
      readConstant(chain.quantizer ? op->getOperand(0) : op->getResult(0));
  if (!source)
    return std::nullopt;
  chain.source = *source;
  return chain;
}

FailureOr<Tensor> ConstantChain::move(Tensor data) const {
  for (Operation *op : moves) {
    SmallVector<Tensor> operands = {data};
    for (Value operand : op->getOperands().drop_front())
      operands.push_back(readConstant(operand).value_or(Tensor()));
    if (llvm::any_of(operands, [](const Tensor &operand) { return !operand; }))
      return failure();
    FailureOr<SmallVector<Tensor>> results = evaluate(op, operands);
    if (failed(results))
      return failure();
    data = results->front();
  }
  return data;
}

static FailureOr<Tensor> evaluateQuantizer(const ConstantChain &chain) {
  if (!chain.quantizer)
    return chain.source;
  SmallVector<Tensor> operands;
  for (Value operand : chain.quantizer->getOperands()) {
    std::optional<Tensor> constant = readConstant(operand);
    if (!constant)
      return failure();
    operands.push_back(*constant);
  }
  FailureOr<SmallVector<Tensor>> results = evaluate(chain.quantizer, operands);
  if (failed(results))
    return failure();
  return results->front();
}

std::optional<Tensor> qat::evaluateConstant(Value tensor) {
  std::optional<ConstantChain> chain = ConstantChain::match(tensor);
  if (!chain)
    return std::nullopt;
  FailureOr<Tensor> data = evaluateQuantizer(*chain);
  return succeeded(data) ? chain->move(*data) : data;
}

bool qat::isMovedConstant(Value tensor) {
  return ConstantChain::match(tensor).has_value();
}

/// The quantizer's grids; one that measures its range does so on the constant.
static SmallVector<std::optional<Grid>>
getWeightGrids(const ConstantChain &chain) {
  FakeQuantOp op = chain.quantizer;
  if (op.getMin() || op.getStaticMin())
    return getGrids(op);
  FakeQuantSpec spec = op.getSpec();
  MinMax range = measureRange(chain.source, spec.axis);
  SmallVector<std::optional<Grid>> grids;
  for (int64_t channel = 0; channel < range.min.size(); ++channel)
    grids.push_back(getGrid(spec, float(range.min.getFloat(channel)),
                            float(range.max.getFloat(channel))));
  return grids;
}

/// For each element of the quantizer's input, the scale of its grid, or 0.
static Tensor spreadScales(const ConstantChain &chain,
                           ArrayRef<std::optional<Grid>> grids) {
  ArrayRef<int64_t> shape = chain.source.getShape();
  int64_t axis = FakeQuantOp(chain.quantizer).getAxis().value_or(-1);
  int64_t run = grids.size() == 1
                    ? chain.source.size()
                    : llvm::product_of(shape.drop_front(
                          (axis < 0 ? axis + shape.size() : axis) + 1));
  Tensor scales(ScalarType::F32, shape);
  MutableArrayRef<float> all = scales.getMutableValues<float>();
  for (float *next = all.begin(), *end = all.end(); next != end;)
    for (const std::optional<Grid> &grid : grids)
      next = std::fill_n(next, run, grid ? grid->scale : 0);
  return scales;
}

/// Divides each weight by the scale of its column. Zeros lie on every grid; it
/// fails if the other weights of a column lie on different ones.
static LogicalResult divideColumns(const Tensor &weights, const Tensor &scales,
                                   MutableArrayRef<float> columnScales,
                                   Tensor &levels) {
  const float *weight = weights.getValues<float>().data();
  const float *scale = scales.getValues<float>().data();
  int32_t *level = levels.getMutableValues<int32_t>().data();
  for (int64_t row = weights.size() / int64_t(columnScales.size()); row > 0;
       --row)
    for (float &columnScale : columnScales) {
      if (*weight != 0) {
        if (columnScale == 0)
          columnScale = *scale;
        // A measured range does not clamp, so a level can be any size.
        bool fits = std::abs(*weight) <= 0x1p16 * *scale;
        if (!fits || *scale != columnScale)
          return failure();
        *level = int32_t(std::lrint(double(*weight) / *scale));
      }
      ++weight, ++scale, ++level;
    }
  return success();
}

template <typename T>
static Tensor narrow(const Tensor &levels, ScalarType type) {
  Tensor stored(type, levels.getShape());
  T *out = stored.getMutableValues<T>().data();
  for (int32_t level : levels.getValues<int32_t>())
    *out++ = T(level);
  return stored;
}

static Tensor narrow(const Tensor &levels, int64_t lowest, int64_t highest) {
  auto fit = [&](unsigned bits) {
    return llvm::isIntN(bits, lowest) && llvm::isIntN(bits, highest);
  };
  return fit(8)    ? narrow<int8_t>(levels, ScalarType::I8)
         : fit(16) ? narrow<int16_t>(levels, ScalarType::I16)
                   : levels;
}

static IntegerWeights getColumnWeights(const LevelMatrix &matrix) {
  return {matrix.levels, *getCoefficients(*readConstant(matrix.scales))};
}

std::optional<IntegerWeights>
qat::emitIntegerWeights(ImplicitLocOpBuilder &builder, LevelMatrices &matrices,
                        LayerInterface layer, StringRef &reason) {
  if (isa<MatMulOp>(*layer) && isOneProduct(layer))
    if (std::optional<LevelMatrix> matrix =
            matrices.get(builder, layer.getWeightsOperand().get())) {
      if (matrix->getBlocks() == 1)
        return getColumnWeights(*matrix);
      reason = "the sum of a block of its weights may not fit 32 bits";
      return std::nullopt;
    }

  // Any other arrangement is evaluated, and must leave one grid to a channel.
  reason = "its weights are not a quantized constant";
  std::optional<ConstantChain> chain =
      ConstantChain::match(layer.getWeightsOperand().get());
  if (!chain || !chain->quantizer ||
      chain->source.getType() != ScalarType::F32 || chain->source.size() == 0)
    return std::nullopt;
  reason = "the range of its weights is empty, or has more than 16 bits";
  SmallVector<std::optional<Grid>> grids = getWeightGrids(*chain);
  int64_t lowest = 0, highest = 0;
  for (const std::optional<Grid> &grid : grids) {
    lowest = std::min(lowest, grid ? grid->lowest - grid->zeroPoint : 0);
    highest = std::max(highest, grid ? grid->highest - grid->zeroPoint : 0);
  }
  if (lowest == highest || !llvm::isInt<17>(lowest) ||
      !llvm::isInt<17>(highest))
    return std::nullopt;

  reason = "its weights are not on one grid per output channel";
  FailureOr<Tensor> weights = evaluateQuantizer(*chain);
  if (succeeded(weights))
    weights = chain->move(*weights);
  FailureOr<Tensor> scales = chain->move(spreadScales(*chain, grids));
  if (failed(weights) || failed(scales) || weights->size() == 0)
    return std::nullopt;
  SmallVector<int64_t> shape(weights->getShape());
  AxisRange channels = layer.getChannelAxes();
  auto axis = int32_t(channels.first);
  // A depth multiplier joins the channels, which keeps the order of outputs.
  for (int64_t next = 1; next < channels.count; ++next)
    shape[axis] *= std::exchange(shape[axis + next], 1);
  SmallVector<float> columnScales(shape[axis]);
  Tensor levels(ScalarType::I32, shape);
  if (failed(divideColumns(*weights, *scales, columnScales, levels)))
    return std::nullopt;
  for (int32_t level : levels.getValues<int32_t>()) {
    lowest = level < lowest ? level : lowest;
    highest = level > highest ? level : highest;
  }

  // Any scale suits a column of zeros.
  float largest = *llvm::max_element(columnScales);
  llvm::replace(columnScales, 0.0F, largest > 0 ? largest : 1.0F);
  IntegerWeights result;
  result.scales.assign(columnScales.begin(), llvm::all_equal(columnScales)
                                                 ? columnScales.begin() + 1
                                                 : columnScales.end());
  result.levels = emitLevelConstant(builder, narrow(levels, lowest, highest),
                                    result.scales, axis, lowest, highest);
  return result;
}
