#include "Plan/Arena.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

#include <random>

using namespace mlir;
using namespace mlir::qat;
using testing::ElementsAre;

static Lifetime live(size_t first, size_t last, int64_t bytes = 0) {
  return {OpResult(), first, last, bytes, {}};
}

TEST(Arena, TheLargestComesFirst) {
  EXPECT_THAT(assignOffsets({live(0, 1, 64), live(1, 2, 256), live(2, 3, 128)}),
              ElementsAre(256, 0, 256));
}

TEST(Arena, AGapIsFilledOnlyByWhatFits) {
  // The first dies early, and leaves a gap of 256 bytes below the second.
  EXPECT_THAT(assignOffsets({live(0, 0, 256), live(0, 2, 256), live(1, 2, 192),
                             live(2, 2, 128), live(2, 2, 64)}),
              ElementsAre(0, 256, 0, 512, 192));
}

TEST(Arena, ASlotIsFreeAfterItsLastRead) {
  EXPECT_THAT(assignSlots({live(0, 1), live(1, 3), live(2, 3), live(3, 4)}),
              ElementsAre(0, 1, 0, 2));
}

TEST(Arena, LiveBytesAreCountedForEachStep) {
  EXPECT_THAT(
      countLiveBytes({live(0, 1, 64), live(1, 2, 256), live(2, 3, 128)}),
      ElementsAre(64, 320, 384, 128, 0));
  EXPECT_THAT(countLiveBytes({}), ElementsAre(0));
}

TEST(Arena, LiveTensorsNeverShareMemory) {
  std::mt19937 random(0);
  SmallVector<Lifetime, 0> lifetimes;
  for (size_t step : llvm::seq<size_t>(300))
    lifetimes.push_back(
        live(step, step + random() % 12, int64_t(64 * (1 + random() % 20))));
  SmallVector<int64_t> offsets = assignOffsets(lifetimes);
  SmallVector<int64_t> slots = assignSlots(lifetimes);
  for (auto [index, early] : llvm::enumerate(lifetimes))
    for (size_t next = index + 1; next <= early.last && next < lifetimes.size();
         ++next) {
      EXPECT_NE(slots[index], slots[next]);
      EXPECT_TRUE(offsets[index] + early.bytes <= offsets[next] ||
                  offsets[next] + lifetimes[next].bytes <= offsets[index]);
    }
}

TEST(Arena, AViewKeepsItsOwnerAlive) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<QatDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(R"(
    !t = tensor<3xf32>
    func.func @f(%x: !t) -> (!t, tensor<1x3xf32>) {
      %a = qat.kernel -> !t {
        %0 = qat.unary neg %x : (!t) -> !t
        qat.yield %0 : !t
      }
      %view = qat.reshape %a : !t to tensor<1x3xf32>
      %b = qat.kernel -> !t {
        %0 = qat.unary abs %x : (!t) -> !t
        qat.yield %0 : !t
      }
      return %x, %view : !t, tensor<1x3xf32>
    })",
                                                             &context);
  ASSERT_TRUE(module);
  auto lifetimes = findLifetimes(*module->getOps<func::FuncOp>().begin());
  ASSERT_EQ(lifetimes.size(), 2U);
  EXPECT_EQ(lifetimes[0].last, 2U);
  EXPECT_EQ(lifetimes[0].bytes, 64);
  EXPECT_THAT(lifetimes[0].outputs, ElementsAre(1));
  EXPECT_EQ(lifetimes[1].last, 1U);
}
