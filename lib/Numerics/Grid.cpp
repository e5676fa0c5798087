#include "qat/Numerics/Grid.h"

#include "Formulas.h"
#include "qat/Dialect/Constants.h"
#include "qat/Numerics/FlushToZero.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qat;

static bool isScale(float value) { return std::isnormal(value) && value > 0; }

static std::optional<Grid> getNudgedGrid(const FakeQuantSpec &spec, float min,
                                         float max) {
  formulas::NudgedRange range(spec, min, max);
  if (!isScale(range.step) || !isScale(range.inverse))
    return std::nullopt;
  return Grid{range.step,
              int64_t(range.zeroPoint),
              spec.getLowestLevel(),
              spec.getHighestLevel(),
              Rounding::HalfUp,
              spec.formula,
              range.inverse,
              spec.fused};
}

static std::optional<Grid> getScaledGrid(const FakeQuantSpec &spec, float min,
                                         float max) {
  // Beyond this width, rounding errors reach past the outermost levels.
  constexpr unsigned kMostBits = 21;
  formulas::ScaledRange<float> range(spec, min, max, /*clamps=*/true);
  if (spec.numBits > kMostBits || !isScale(range.step) ||
      !isScale(range.scale) || range.scale == std::numeric_limits<float>::max())
    return std::nullopt;
  return Grid{range.step,
              0,
              spec.getLowestLevel(),
              spec.getHighestLevel(),
              spec.rounding,
              spec.formula,
              range.scale,
              spec.fused};
}

std::optional<Grid> qat::getGrid(const FakeQuantSpec &spec, float min,
                                 float max) {
  FlushToZero flush;
  if (!(min <= max))
    return std::nullopt;
  return spec.formula == FakeQuantFormula::Qdq ? getScaledGrid(spec, min, max)
                                               : getNudgedGrid(spec, min, max);
}

Grid qat::getGrid(quant::UniformQuantizedType type) {
  return {float(type.getScale()),    type.getZeroPoint(),
          type.getStorageTypeMin(),  type.getStorageTypeMax(),
          Rounding::HalfEven,        FakeQuantFormula::Qdq,
          float(1 / type.getScale())};
}

Grid qat::getGrid(QuantizeOp op) {
  Grid grid =
      getGrid(cast<quant::UniformQuantizedType>(op.getType().getElementType()));
  if (op.getTiesUp())
    grid.ties = Rounding::HalfUp;
  grid.formula = op.getFormula().value_or(grid.formula);
  if (std::optional<APFloat> inverse = op.getInverse())
    grid.inverse = inverse->convertToFloat();
  grid.fused = op.getFused();
  return grid;
}

/// The level of `value` less the zero point, before it saturates.
static float countSteps(const Grid &grid, float value) {
  if (grid.formula == FakeQuantFormula::Qdq)
    return formulas::roundScaled(value, grid.inverse,
                                 grid.ties == Rounding::HalfUp, grid.fused);
  bool divides = grid.formula == FakeQuantFormula::Vars;
  return formulas::roundNudged(
      value - grid.getValue(grid.lowest), grid.scale, grid.inverse,
      float(grid.zeroPoint - grid.lowest), divides, grid.fused);
}

// TensorFlow clamps first. No step of its formulas reverses an order, so
// saturating afterwards gives the same level.
int64_t Grid::getLevel(float value) const {
  double level = double(countSteps(*this, value)) + double(zeroPoint);
  return level > double(lowest) ? int64_t(std::min(level, double(highest)))
                                : lowest;
}

static FailureOr<Tensor> readBound(Value operand, Attribute attr) {
  if (operand && !matchPattern(operand, m_Constant(&attr)))
    return readConst(operand);
  return Tensor::fromAttr(attr);
}

std::optional<MinMax> qat::getConstantRange(FakeQuantOp op) {
  FailureOr<Tensor> min = readBound(op.getMin(), op.getStaticMinAttr());
  FailureOr<Tensor> max = readBound(op.getMax(), op.getStaticMaxAttr());
  if (failed(min) || failed(max) || min->getShape() != max->getShape())
    return std::nullopt;
  return MinMax{*min, *max};
}

SmallVector<std::optional<Grid>> qat::getGrids(FakeQuantOp op) {
  std::optional<MinMax> range = getConstantRange(op);
  if (!range || op.getDynamicBits() || !op.getType().getElementType().isF32())
    return {};
  FakeQuantSpec spec = op.getSpec();
  SmallVector<std::optional<Grid>> grids;
  for (int64_t channel = 0; channel < range->min.size(); ++channel)
    grids.push_back(getGrid(spec, float(range->min.getFloat(channel)),
                            float(range->max.getFloat(channel))));
  return grids;
}
