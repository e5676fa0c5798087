#include "qat/InitAll.h"

#include "qat/Codegen/Passes.h"
#include "qat/Dialect/Dialect.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Pipelines/Compile.h"
#include "qat/Quantization/Passes.h"
#include "qat/Quantization/Placement/Roles.h"
#include "qat/TensorFlow/Passes.h"
#include "qat/TensorFlow/PlacementModels.h"
#include "qat/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

void mlir::qat::registerAllDialects(DialectRegistry &registry) {
  registry.insert<QatDialect, func::FuncDialect>();
  registerConstantFolding(registry);
  registerEvaluationModels(registry);
  registerIntegerModels(registry);
  registerGraphPlacementModels(registry);
  registerQatRoles(registry);
  registerUpstreamRoles(registry);
  registerCodegen(registry);
  registerPhaseVerifier(registry);
}

void mlir::qat::registerAllPasses() {
  registerTransformPasses();
  registerTensorFlowPasses();
  registerQuantizationPasses();
  registerCodegenPasses();
  registerPipelines();
}
