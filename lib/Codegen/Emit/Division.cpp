#include "Emit/Division.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

/// Bounds the time that the proof takes.
static constexpr int64_t kMostLevels = 4096;

/// Whether `divide`, which is within a few last places of the true quotient,
/// always leads to the same level. The level only ever rises with the quotient,
/// so it is enough to compare the floats around each rise.
static bool givesSameLevels(const Grid &grid,
                            function_ref<float(float)> divide) {
  constexpr uint32_t kNeighbours = 8;
  auto stepsToZero = float(grid.zeroPoint - grid.lowest);
  auto getSteps = [&](float quotient) {
    return std::floor((quotient - stepsToZero) + 0.5F) + stepsToZero;
  };
  auto getTrueSteps = [&](uint32_t bits) {
    return getSteps(llvm::bit_cast<float>(bits) / grid.scale);
  };
  for (int64_t steps = 1; steps <= grid.highest - grid.lowest; ++steps) {
    uint32_t rise = *llvm::partition_point(
        llvm::seq(llvm::bit_cast<uint32_t>((float(steps) - 0.75F) * grid.scale),
                  llvm::bit_cast<uint32_t>(float(steps + 1) * grid.scale)),
        [&](uint32_t bits) { return getTrueSteps(bits) < float(steps); });
    for (uint32_t bits = rise - kNeighbours; bits < rise + kNeighbours; ++bits)
      if (getSteps(divide(llvm::bit_cast<float>(bits))) != getTrueSteps(bits))
        return false;
  }
  return true;
}

Value qat::emitDivisionByStep(Emitter &e, const Grid &grid, Value distance) {
  auto number = [&](float value) {
    return e.getFloat(distance.getType(), value);
  };
  // The reciprocal in two parts. Both are positive, so infinities keep their
  // sign, and within these scales nothing that matters is flushed to zero.
  double reciprocal = 1.0 / grid.scale;
  auto high = float(reciprocal);
  if (high >= reciprocal)
    high = std::nextafter(high, 0.0F);
  auto low = float(reciprocal - high);
  if (!e.instructions.hasMultiplyAdd(ScalarType::F32) ||
      grid.highest - grid.lowest > kMostLevels || grid.scale < 0x1p-40 ||
      grid.scale > 0x1p40 || !givesSameLevels(grid, [&](float value) {
        return std::fma(value, high, value * low);
      }))
    return e.emit<arith::DivFOp>(distance, number(grid.scale));
  Value rest = e.emit<arith::MulFOp>(distance, number(low));
  return e.emit<math::FmaOp>(distance, number(high), rest);
}
