#include "qat/Dialect/Samples.h"

#include "qat/Dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

using namespace mlir;
using namespace mlir::qat;

/// `body` computes `%y` from `%x`, which are four samples of four numbers.
static bool keepsApart(StringRef body) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<QatDialect, func::FuncDialect>();
  context.allowUnregisteredDialects();
  std::string text = "!t = tensor<4x4xf32> func.func @f(%x: !t) -> !t {\n"
                     "%w = qat.constant dense<1.0> : !t\n" +
                     body.str() + "\nreturn %y : !t }";
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  EXPECT_TRUE(module);
  return module &&
         keepsSamplesApart(*module->getOps<func::FuncOp>().begin(), 4);
}

TEST(Samples, OnlyTheRowsOfAProductStayApart) {
  EXPECT_TRUE(keepsApart("%y = qat.matmul %x, %w : (!t, !t) -> !t"));
  EXPECT_FALSE(keepsApart("%y = qat.matmul %w, %x : (!t, !t) -> !t"));
  EXPECT_FALSE(keepsApart("%y = qat.matmul %x, %x : (!t, !t) -> !t"));
}

TEST(Samples, TransposesAreFollowed) {
  std::string swap = " {permutation = array<i64: 1, 0>} : (!t) -> !t\n";
  EXPECT_FALSE(keepsApart("%y = qat.transpose %x" + swap));
  EXPECT_TRUE(keepsApart("%0 = qat.transpose %x" + swap +
                         "%y = qat.transpose %0" + swap));
}

TEST(Samples, ReshapesAreFollowed) {
  EXPECT_TRUE(keepsApart(R"(
    %0 = qat.reshape %x : !t to tensor<8x2xf32>
    %y = qat.reshape %0 : tensor<8x2xf32> to !t)"));
}

TEST(Samples, AMeanOverTheBatchMixes) {
  EXPECT_TRUE(keepsApart(R"(
    %0 = qat.reduce mean %x {axes = array<i64: 1>} : (!t) -> tensor<4xf32>
    %1 = qat.reshape %0 : tensor<4xf32> to tensor<4x1xf32>
    %y = qat.binary sub %x, %1 : (!t, tensor<4x1xf32>) -> !t)"));
  EXPECT_FALSE(keepsApart(R"(
    %0 = qat.reduce mean %x {axes = array<i64: 0>} : (!t) -> tensor<4xf32>
    %y = qat.binary sub %x, %0 : (!t, tensor<4xf32>) -> !t)"));
}

TEST(Samples, ReversedRowsAreNotTheirOwn) {
  EXPECT_FALSE(keepsApart(R"(
    %y = qat.slice %x {begin = array<i64: 3, 0>, sizes = array<i64: 4, 4>,
                       strides = array<i64: -1, 1>} : (!t) -> !t)"));
}

TEST(Samples, AMeasuredRangeMixes) {
  EXPECT_FALSE(keepsApart("%y = qat.fake_quant qdq %x bits 8 : !t -> !t"));
}

TEST(Samples, AnOpWithoutTheInterfaceMixes) {
  EXPECT_FALSE(keepsApart(R"(%y = "other.op"(%x) : (!t) -> !t)"));
}
