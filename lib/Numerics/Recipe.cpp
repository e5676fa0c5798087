#include "qat/Numerics/Recipe.h"

#include "Formulas.h"
#include "qat/Numerics/FlushToZero.h"

using namespace mlir;
using namespace mlir::qat;

static LevelRecipe getRecipe(const FakeQuantSpec &spec, float min, float max) {
  FlushToZero flush;
  if (spec.formula == FakeQuantFormula::Qdq) {
    formulas::ScaledRange<float> range(spec, min, max, /*clamps=*/true);
    return {.factor = range.scale};
  }
  formulas::NudgedRange range(spec, min, max);
  return {range.low, range.divides ? range.step : range.inverse,
          range.stepsToZero, range.divides};
}

SmallVector<LevelRecipe> qat::getRecipes(FakeQuantOp op) {
  MinMax range = *getConstantRange(op);
  return llvm::map_to_vector(llvm::seq(range.min.size()), [&](int64_t channel) {
    return getRecipe(op.getSpec(), float(range.min.getFloat(channel)),
                     float(range.max.getFloat(channel)));
  });
}
