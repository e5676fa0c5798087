#include "qat/Numerics/Quantizers.h"

#include <gmock/gmock.h>

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

static FakeQuantSpec makeSpec(FakeQuantFormula formula, unsigned bits = 8) {
  FakeQuantSpec spec;
  spec.formula = formula;
  spec.numBits = bits;
  spec.signedInput = formula == FakeQuantFormula::Qdq;
  return spec;
}

TEST(Grid, ZeroIsALevel) {
  // TensorFlow nudges [-0.1, 63.65] to [0, 63.75], and [-0.125, 63.625] to
  // [-0.25, 63.5].
  FakeQuantSpec spec = makeSpec(FakeQuantFormula::Vars);
  EXPECT_EQ(
      getGrid(spec, -0.1f, 63.65f).value_or(Grid{.zeroPoint = 9}).zeroPoint, 0);
  Grid grid = getGrid(spec, -0.125f, 63.625f).value_or(Grid());
  EXPECT_EQ(grid.getValue(grid.lowest), -0.25f);
  EXPECT_EQ(grid.getValue(grid.highest), 63.5f);
}

TEST(Grid, DegenerateRangesHaveNone) {
  FakeQuantSpec spec = makeSpec(FakeQuantFormula::Vars);
  EXPECT_FALSE(getGrid(spec, 0, 0));
  EXPECT_FALSE(getGrid(spec, 1, -1));
  EXPECT_FALSE(getGrid(spec, 0, INFINITY));
  EXPECT_FALSE(getGrid(spec, NAN, 1));
  EXPECT_FALSE(getGrid(spec, 0, 1e-37f));
}

TEST(Grid, LevelsSaturate) {
  Grid grid =
      getGrid(makeSpec(FakeQuantFormula::Args, 4), -1, 2).value_or(Grid());
  EXPECT_EQ(grid.getLevel(INFINITY), 15);
  EXPECT_EQ(grid.getLevel(-INFINITY), 0);
  EXPECT_EQ(grid.getLevel(NAN), 0);
}

/// The floats on and next to each tie of `grid`, and some beyond its ends.
static SmallVector<float> getTies(const Grid &grid) {
  SmallVector<float> values;
  for (int64_t level = grid.lowest - 2; level <= grid.highest + 1; ++level) {
    float tie = (grid.getValue(level) + grid.getValue(level + 1)) / 2;
    values.append(
        {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
  }
  return values;
}

static void expectSameLevels(const FakeQuantSpec &spec, float min, float max) {
  Grid grid = getGrid(spec, min, max).value_or(Grid());
  SmallVector<float> ties = getTies(grid);
  Tensor simulated =
      fakeQuantize(spec, Tensor::fromFloats(int64_t(ties.size()), ties),
                   {Tensor::fromFloats({}, min), Tensor::fromFloats({}, max)});
  for (auto [tie, value] : llvm::zip_equal(ties, simulated.getValues<float>()))
    ASSERT_EQ(grid.getValue(grid.getLevel(tie)), value)
        << stringifyEnum(spec.formula).str() << " of " << tie;
}

TEST(Grid, GivesTheQuantizersLevelAtEveryTie) {
  for (FakeQuantFormula formula :
       {FakeQuantFormula::Args, FakeQuantFormula::Vars, FakeQuantFormula::Qdq})
    for (unsigned bits : {2, 8, 12})
      for (unsigned options : llvm::seq(8U)) {
        FakeQuantSpec spec = makeSpec(formula, bits);
        spec.fused = options & 1;
        spec.narrowRange = options & 2;
        if (formula == FakeQuantFormula::Qdq)
          spec.rounding = options & 4 ? Rounding::HalfUp : Rounding::HalfEven;
        expectSameLevels(spec, -1, 1);
        expectSameLevels(spec, -0.37f, 5.3f);
      }
}
