#include "qat/Numerics/Quantizers.h"

#include <gmock/gmock.h>

#include <cmath>

using namespace mlir;
using namespace mlir::qat;
using testing::ElementsAre;

static Tensor makeVector(ArrayRef<float> values) {
  return Tensor::fromFloats(int64_t(values.size()), values);
}

static MinMax makeRange(float min, float max) {
  return {Tensor::fromFloats({}, min), Tensor::fromFloats({}, max)};
}

static std::vector<float> getFloats(const Tensor &tensor) {
  return tensor.getValues<float>().vec();
}

TEST(Quantizers, NudgedTiesGoUp) {
  FakeQuantSpec spec;
  spec.formula = FakeQuantFormula::Vars;
  Tensor input = makeVector({-200, -1.5, -0.5, 0.5, 1.5, 200});
  EXPECT_THAT(getFloats(fakeQuantize(spec, input, makeRange(-128, 127))),
              ElementsAre(-128, -1, 0, 1, 2, 127));
}

TEST(Quantizers, ScaledTiesGoToEven) {
  FakeQuantSpec spec;
  spec.formula = FakeQuantFormula::Qdq;
  spec.signedInput = true;
  spec.rounding = Rounding::HalfEven;
  Tensor input = makeVector({-200, -1.5, -0.5, 0.5, 1.5, 2.5});
  EXPECT_THAT(getFloats(fakeQuantize(spec, input, makeRange(-128, 127))),
              ElementsAre(-128, -2, 0, 0, 2, 2));
}

TEST(Quantizers, GradientsSplitAtTheBounds) {
  FakeQuantSpec spec;
  spec.formula = FakeQuantFormula::Vars;
  auto [input, min, max] = getFakeQuantGradients(
      spec, makeVector({1, 2, 4, 8, 16}), makeVector({-1, 0, 255, 256, 300}),
      makeRange(0, 255));
  EXPECT_THAT(getFloats(input), ElementsAre(0, 2, 4, 0, 0));
  EXPECT_EQ(min.getFloat(0), 1);
  EXPECT_EQ(max.getFloat(0), 24);
}

TEST(Quantizers, MeasuringSkipsNaN) {
  Tensor input = Tensor::fromFloats({2, 2}, {NAN, -3, 2, 5});
  MinMax columns = measureRange(input, 1);
  EXPECT_THAT(getFloats(columns.min), ElementsAre(2, -3));
  EXPECT_THAT(getFloats(columns.max), ElementsAre(2, 5));
}

TEST(Quantizers, DenormalsAreZero) {
  Grid grid = {.scale = 0x1p-126f, .highest = 255, .inverse = 0x1p126f};
  EXPECT_THAT(quantize(grid, makeVector({0x1.8p-127f, 0x1p-126f})).toInts(),
              ElementsAre(0, 1));
}
