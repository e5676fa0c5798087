#include "Plan/Fusion.h"

#include "qat/Codegen/Passes.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"

#include <gmock/gmock.h>

using namespace mlir;
using namespace mlir::qat;

TEST(Fusion, AnEpilogueReadsRowsOrColumns) {
  EXPECT_TRUE(spansRowsOrColumns({}, {2, 3, 4}));
  EXPECT_TRUE(spansRowsOrColumns({1, 4}, {2, 3, 4}));
  EXPECT_TRUE(spansRowsOrColumns({2, 3, 1}, {2, 3, 4}));
  EXPECT_FALSE(spansRowsOrColumns({3, 4}, {2, 3, 4}));
  EXPECT_FALSE(spansRowsOrColumns({2, 1, 4}, {2, 3, 4}));
}

TEST(Fusion, ALongChainIsSplit) {
  constexpr unsigned kLength = 2 * kMostFusedOps + 1;
  std::string text = "!t = tensor<4xf32> func.func @f(%v0: !t) -> !t {\n";
  for (unsigned index : llvm::seq(kLength))
    text += llvm::formatv("%v{0} = qat.unary sin %v{1} : (!t) -> !t\n",
                          index + 1, index);
  text += "return %v" + std::to_string(kLength) + " : !t }";

  DialectRegistry registry;
  registerCodegen(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadDialect<QatDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  ASSERT_TRUE(module);
  PassManager passes(&context);
  passes.addPass(createFusePass());
  ASSERT_TRUE(succeeded(passes.run(*module)));

  func::FuncOp function = *module->getOps<func::FuncOp>().begin();
  EXPECT_TRUE(succeeded(verifyFusion(function)));
  SmallVector<size_t> sizes;
  for (KernelOp kernel : function.getOps<KernelOp>())
    sizes.push_back(llvm::range_size(kernel.getOps<UnaryOp>()));
  EXPECT_THAT(sizes, testing::ElementsAre(1, kMostFusedOps, kMostFusedOps));
}
