#include "qat/Pipelines/Inference.h"

#include "qat/Conversion/ConvertToFunc.h"
#include "qat/Conversion/Passes.h"
#include "qat/Dialect/Graph.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Freeze.h"
#include "qat/Transforms/Quantizers.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::qat;

static bool hasGraph(ModuleOp module) {
  return !module.getOps<GraphOp>().empty();
}

LogicalResult qat::freezeModel(ModuleOp module,
                               const InferenceOptions &options) {
  if (!hasGraph(module))
    return success();
  FailureOr<GraphOp> graph = getOnlyGraph(module);
  FreezeConfig config = {options.inputs, options.outputs, options.consts,
                         /*requireFrozen=*/true};
  // Freezing inlines calls, which may bring further quantizers.
  if (failed(graph) ||
      failed(raiseQuantizers(*graph, options.fusedMultiplyAdd)) ||
      failed(freezeGraph(*graph, config)) ||
      failed(raiseQuantizers(*graph, options.fusedMultiplyAdd)))
    return failure();
  if (options.arithmetic != Arithmetic::Float && failed(foldBatchNorms(*graph)))
    return failure();
  return foldMinMax(*graph->getBody(), {});
}

FailureOr<func::FuncOp> qat::convertModel(ModuleOp module,
                                          const InferenceOptions &options) {
  if (hasGraph(module)) {
    FailureOr<GraphOp> graph = getOnlyGraph(module);
    if (failed(graph))
      return failure();
    return convertToFunc(*graph, options.inputs, options.outputs);
  }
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

LogicalResult qat::chooseArithmetic(ModuleOp module,
                                    const InferenceOptions &options) {
  if (options.arithmetic == Arithmetic::Float)
    return success();
  PassManager passes(module.getContext());
  passes.addPass(createConvertToIntegerPass({.integerIO = options.integerIO}));
  return passes.run(module);
}

FailureOr<func::FuncOp> qat::prepareFunction(ModuleOp module,
                                             const InferenceOptions &options) {
  if (failed(freezeModel(module, options)) ||
      failed(convertModel(module, options)) ||
      failed(chooseArithmetic(module, options)))
    return failure();
  return convertModel(module, options);
}
