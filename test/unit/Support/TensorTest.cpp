#include "qat/Support/Tensor.h"

#include "mlir/IR/BuiltinOps.h"

#include <gmock/gmock.h>

#include <numeric>

using namespace mlir;
using namespace mlir::qat;
using testing::ElementsAre;

TEST(Tensor, HalvesRoundToEven) {
  // Above 2048, float16 holds only even numbers.
  Tensor halves = Tensor::fromFloats({2}, {2049, 2051}, ScalarType::F16);
  EXPECT_THAT(halves.toInts(), ElementsAre(2048, 2052));
}

TEST(Tensor, NarrowIntegersWrap) {
  EXPECT_THAT(Tensor::fromInts({2}, {200, -1}, ScalarType::I8).toInts(),
              ElementsAre(-56, -1));
  EXPECT_THAT(Tensor::fromInts({2}, {256, -1}, ScalarType::U8).toInts(),
              ElementsAre(0, 255));
}

TEST(Tensor, RowsAreSlicedAndGathered) {
  Tensor rows = Tensor::fromInts({3, 2}, {0, 1, 2, 3, 4, 5});
  EXPECT_THAT(rows.sliceRows(1, 2).toInts(), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(
      rows.gatherRows(2, [](int64_t row) { return 2 - 2 * row; }).toInts(),
      ElementsAre(4, 5, 0, 1));
}

namespace {
class Resources : public testing::Test {
protected:
  static constexpr int64_t kCount = 5000;

  DenseResourceElementsAttr attach(StringRef name) {
    Tensor ramp(ScalarType::I32, {kCount});
    MutableArrayRef<int32_t> values = ramp.getMutableValues<int32_t>();
    std::iota(values.begin(), values.end(), 0);
    auto resource = cast<DenseResourceElementsAttr>(ramp.toAttr(&context));
    module.get()->setAttr(name, resource);
    return resource;
  }
  void drop(StringRef name) {
    ResourceReleaser releaser(*module);
    module.get()->removeAttr(name);
    releaser.release();
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
};
} // namespace

TEST_F(Resources, APrivateOneIsFreedOnceItIsDropped) {
  PrivateResources scope;
  DenseResourceElementsAttr dropped = attach("x.a"), kept = attach("x.b");
  drop("x.a");
  EXPECT_TRUE(dropped.getData().empty());
  EXPECT_FALSE(kept.getData().empty());
}

TEST_F(Resources, ASecondModuleKeepsItsData) {
  attach("x.a");
  attach("x.b");
  OwningOpRef<ModuleOp> clone = module->clone();
  drop("x.a");
  PrivateResources scope;
  drop("x.b");
  for (StringRef name : {"x.a", "x.b"})
    EXPECT_TRUE(succeeded(Tensor::fromAttr(clone.get()->getAttr(name))));
}

TEST_F(Resources, AnInnerScopeSparesThoseOfTheOuter) {
  PrivateResources outer;
  DenseResourceElementsAttr resource = attach("x.a");
  PrivateResources inner;
  drop("x.a");
  EXPECT_FALSE(resource.getData().empty());
}

TEST_F(Resources, ATensorOutlivesTheRelease) {
  PrivateResources scope;
  Tensor held = *Tensor::fromAttr(attach("x.a"));
  drop("x.a");
  // This would take the memory over, had it been freed.
  Tensor zeros(ScalarType::I32, {kCount});
  EXPECT_EQ(held.getInt(kCount - 1), kCount - 1);
}
