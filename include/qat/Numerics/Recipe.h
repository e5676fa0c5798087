// The float operations by which a fake quantizer picks a level, for exports
// that must pick the same one where a value lies on or near a tie.

#ifndef QAT_NUMERICS_RECIPE_H
#define QAT_NUMERICS_RECIPE_H

#include "qat/Numerics/Grid.h"

namespace mlir::qat {

/// Before it is clamped, `x` lies `round((x - origin) * factor - shift)` steps
/// from zero. Each operation rounds to `f32`, and `round` treats ties as the
/// grid says: `HalfUp` is `floor(y + 0.5)`.
struct LevelRecipe {
  float origin = 0;
  float factor = 1;
  float shift = 0;
  /// Whether to divide by `factor` instead.
  bool divides = false;
};

/// One for each of `getGrids(op)`, all of which must exist.
SmallVector<LevelRecipe> getRecipes(FakeQuantOp op);

} // namespace mlir::qat

#endif // QAT_NUMERICS_RECIPE_H
