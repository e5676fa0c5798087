// Calibrates a function of typed ops, as an embedder would.

#include "qat/Calibration/Quantize.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/InitAll.h"
#include "qat/Interpreter/Interpreter.h"

#include "gmock/gmock.h"

#include <random>

using namespace mlir;
using namespace mlir::qat;

namespace {

class FunctionCalibration : public testing::Test {
protected:
  FunctionCalibration() {
    DialectRegistry registry;
    registerAllDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadDialect<QatDialect, func::FuncDialect>();
    ImplicitLocOpBuilder builder(UnknownLoc::get(&context), &context);
    module = ModuleOp::create(builder.getLoc());
    builder.setInsertionPointToEnd(module->getBody());
    auto type = RankedTensorType::get({ShapedType::kDynamic, kWidth},
                                      builder.getF32Type());
    function = func::FuncOp::create(builder, "main",
                                    builder.getFunctionType(type, type));
    builder.setInsertionPointToEnd(function.addEntryBlock());
    Value x = function.getArgument(0);
    for (int layer = 0; layer < 2; ++layer) {
      Value weights = ConstantOp::create(builder, draw(kWidth, 0.25));
      x = MatMulOp::create(builder, x, weights);
      x = UnaryOp::create(builder, UnaryKind::Tanh, x);
    }
    func::ReturnOp::create(builder, x);
  }

  Tensor draw(int64_t rows, float deviation = 1) {
    Tensor values(ScalarType::F32, {rows, kWidth});
    std::normal_distribution<float> normal(0, deviation);
    for (float &value : values.getMutableValues<float>())
      value = normal(random);
    return values;
  }

  FailureOr<QuantizeResult> quantize(const QuantizeOptions &options) {
    Statistics statistics;
    return quantizeModel(*CalibrationModel::get(function),
                         NamedTensor{"arg0", draw(512)}, statistics, options);
  }

  static constexpr int64_t kWidth = 16;
  MLIRContext context;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  std::mt19937 random;
};

TEST_F(FunctionCalibration, ScoresAsTheInterpreterDoesOnFreshSamples) {
  Tensor fresh = draw(512), exact = interpret(function, fresh)->front();
  QuantizeOptions options;
  options.widths = {.weightBits = 4};
  FailureOr<QuantizeResult> result = quantize(options);
  ASSERT_TRUE(succeeded(result));
  EXPECT_EQ(llvm::range_size(function.getOps<FakeQuantOp>()), 7U);

  Tensor copy = interpret(function, fresh)->front();
  double signal = 0, noise = 0;
  for (auto [a, b] :
       llvm::zip_equal(exact.getValues<float>(), copy.getValues<float>()))
    signal += a * a, noise += (a - b) * (a - b);
  EXPECT_NEAR(result->score->getDecibels(), 10 * std::log10(signal / noise), 1);
}

TEST_F(FunctionCalibration, LeavesARefusedFunctionAsItWas) {
  std::string message;
  ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { message = diagnostic.str(); });
  QuantizeOptions options;
  options.leastDecibels = 90;
  EXPECT_TRUE(failed(quantize(options)));
  EXPECT_THAT(message, testing::HasSubstr("below the floor of 90.0 dB"));
  EXPECT_TRUE(function.getOps<FakeQuantOp>().empty());
}

} // namespace
