#include "qat/Pipelines/Inference.h"

#include "qat/Dialect/GraphOps.h"
#include "qat/Pipelines/Compile.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::qat;

static FailureOr<func::FuncOp> findFunction(ModuleOp module) {
  auto functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function.isPublic() && !function.isExternal();
      });
  if (functions.size() != 1)
    return emitError(module.getLoc(),
                     "expected a graph or one public function, found ")
           << functions.size() << " functions";
  return functions.front();
}

LogicalResult qat::freezeModel(ModuleOp module,
                               const InferenceOptions &options) {
  return runPipeline(module, {options}, Phase::Graph);
}

FailureOr<func::FuncOp> qat::convertModel(ModuleOp module,
                                          const InferenceOptions &options) {
  if (!module.getOps<GraphOp>().empty()) {
    PassManager passes(module.getContext());
    buildPipeline(passes, {options}, Phase::Graph, Phase::Function);
    if (failed(passes.run(module)))
      return failure();
  }
  return findFunction(module);
}

FailureOr<func::FuncOp> qat::prepareFunction(ModuleOp module,
                                             const InferenceOptions &options) {
  if (failed(runPipeline(module, {options}, Phase::Integer)))
    return failure();
  return findFunction(module);
}
