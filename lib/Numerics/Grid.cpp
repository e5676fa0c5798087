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
  return Grid{range.step, int64_t(range.zeroPoint), spec.getLowestLevel(),
              spec.getHighestLevel(), Rounding::HalfUp};
}

static std::optional<Grid> getScaledGrid(const FakeQuantSpec &spec, float min,
                                         float max) {
  // Beyond this width, rounding errors reach past the outermost levels.
  constexpr unsigned kMostBits = 21;
  formulas::ScaledRange<float> range(spec, min, max, /*clamps=*/true);
  if (spec.numBits > kMostBits || !isScale(range.step) ||
      !isScale(range.scale) || range.scale == std::numeric_limits<float>::max())
    return std::nullopt;
  return Grid{range.step, 0, spec.getLowestLevel(), spec.getHighestLevel(),
              spec.rounding};
}

std::optional<Grid> qat::getGrid(const FakeQuantSpec &spec, float min,
                                 float max) {
  FlushToZero flush;
  if (!(min <= max))
    return std::nullopt;
  return spec.formula == FakeQuantFormula::Qdq ? getScaledGrid(spec, min, max)
                                               : getNudgedGrid(spec, min, max);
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
