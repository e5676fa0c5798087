// The integer levels behind a fake quantizer.

#ifndef QAT_NUMERICS_GRID_H
#define QAT_NUMERICS_GRID_H

#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/QuantizerOps.h"

namespace mlir::qat {

/// Every result of the quantizer, NaN aside, is exactly
/// `float(level - zeroPoint) * scale` for a level in `[lowest, highest]`.
/// Levels are unsigned, except for a `qdq` with `signed_input`.
struct Grid {
  /// Positive, finite and normal.
  float scale = 1;
  int64_t zeroPoint = 0;
  int64_t lowest = 0;
  int64_t highest = 0;
  /// `HalfUp` or `HalfEven`, applied to `x / scale`.
  Rounding ties = Rounding::HalfUp;
  /// How `x / scale` is computed, which decides the level near a tie; see
  /// `qat.quantize`.
  FakeQuantFormula formula = FakeQuantFormula::Vars;
  float inverse = 1;
  bool fused = false;

  /// The level that the quantizer gives to `value`. NaN gives the lowest.
  int64_t getLevel(float value) const;
  float getValue(int64_t level) const {
    return float(level - zeroPoint) * scale;
  }
  bool operator==(const Grid &) const = default;
};

/// The grid of one range. A degenerate range has none: one that is empty (even
/// `[0, 0]`, which gives zeros), reversed, not finite or too small for floats.
std::optional<Grid> getGrid(const FakeQuantSpec &spec, float min, float max);

/// The grid that a `qat.quantize` without attributes rounds to.
Grid getGrid(quant::UniformQuantizedType type);
/// The grid that `op` rounds to.
Grid getGrid(QuantizeOp op);

/// Two scalars, or two vectors with one value per channel.
struct MinMax {
  Tensor min;
  Tensor max;
};

/// The range of `op`, if it is static or made of constants or `Const` nodes.
std::optional<MinMax> getConstantRange(FakeQuantOp op);

/// One entry per channel, or a single one without an axis. Empty unless `op` is
/// on `f32` with a constant range and width.
SmallVector<std::optional<Grid>> getGrids(FakeQuantOp op);

} // namespace mlir::qat

#endif // QAT_NUMERICS_GRID_H
