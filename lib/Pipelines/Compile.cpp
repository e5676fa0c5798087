#include "qat/Pipelines/Compile.h"

#include "qat/Dialect/Graph.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Quantization/Passes.h"
#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/Passes.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Freeze.h"
#include "qat/Transforms/Quantizers.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::qat;

static LogicalResult freeze(GraphOp graph, const PipelineOptions &options) {
  const InferenceOptions &inference = options.inference;
  if (!options.checkpoint.empty() &&
      failed(attachCheckpoint(graph, options.checkpoint)))
    return failure();
  FreezeConfig config = {inference.inputs, inference.outputs, inference.consts,
                         /*requireFrozen=*/true};
  if (inference.unrollsLoops)
    config.unrolling = Unrolling::Always;
  // Freezing inlines calls, which may bring further quantizers.
  if (failed(raiseQuantizers(graph, inference.fusedMultiplyAdd)) ||
      failed(freezeGraph(graph, config)) ||
      failed(raiseQuantizers(graph, inference.fusedMultiplyAdd)))
    return failure();
  if (inference.arithmetic != Arithmetic::Float &&
      failed(foldBatchNorms(graph)))
    return failure();
  if (inference.arithmetic != Arithmetic::Float)
    splitRecurrentProducts(graph);
  return foldMinMax(*graph.getBody(), {});
}

static LogicalResult convert(GraphOp graph, const PipelineOptions &options) {
  return convertToFunc(graph, options.inference.inputs,
                       options.inference.outputs);
}

namespace {
/// A step on the module's graph. The passes that do the same from a command
/// line take text, which cannot hold all that `PipelineOptions` can.
class GraphStepPass
    : public PassWrapper<GraphStepPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GraphStepPass)
  using Step = LogicalResult (*)(GraphOp, const PipelineOptions &);

  GraphStepPass(StringRef name, Step step, PipelineOptions options)
      : name(name), step(step), options(std::move(options)) {}

  StringRef getArgument() const override { return name; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<QatDialect, func::FuncDialect>();
  }

  void runOnOperation() override {
    FailureOr<GraphOp> graph = getOnlyGraph(getOperation());
    if (failed(graph) || failed(step(*graph, options)))
      signalPassFailure();
  }

private:
  StringRef name;
  Step step;
  PipelineOptions options;
};
} // namespace

void qat::buildPipeline(OpPassManager &manager, const PipelineOptions &options,
                        Phase from, Phase to) {
  auto reaches = [&](Phase phase) { return from < phase && phase <= to; };
  if (reaches(Phase::Graph))
    manager.addPass(
        std::make_unique<GraphStepPass>("qat-freeze-model", freeze, options));
  if (reaches(Phase::Function))
    manager.addPass(
        std::make_unique<GraphStepPass>("qat-convert-model", convert, options));
  if (reaches(Phase::Integer) &&
      options.inference.arithmetic == Arithmetic::Integer)
    manager.addPass(
        createConvertToIntegerPass({.integerIO = options.inference.integerIO}));
  buildCodegenPipeline(manager, options.codegen, from, to);
}

LogicalResult qat::runPipeline(ModuleOp module, const PipelineOptions &options,
                               Phase to) {
  Phase from = getPhase(module);
  if (from > to)
    return success();
  // Another boundary takes freezing again.
  const InferenceOptions &inference = options.inference;
  if (from == Phase::Graph &&
      !(inference.inputs.empty() && inference.outputs.empty() &&
        inference.consts.empty() && !inference.unrollsLoops))
    from = Phase::Imported;
  if (to >= Phase::Loops && failed(findCpus(module, options.codegen)))
    return failure();
  // The caller may go on to edit a graph, but nothing takes a function back.
  if (from < to || to == Phase::Graph)
    forgetPhase(module);

  PassManager passes(module.getContext());
  // A graph can have millions of nodes, and each step checks what it reads.
  passes.enableVerifier(to > Phase::Graph);
  buildPipeline(passes, options, from, to);
  return passes.run(module);
}
