#include "TrainingEmitter.h"

#include "qat/Dialect/QuantizerOps.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Quantizers.h"
#include "qat/Transforms/Training.h"

namespace mlir::qat {
#define GEN_PASS_DEF_EXPANDTOTFPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

static SmallVector<Value> getObservedTensors(GraphOp graph) {
  SmallVector<Value> tensors;
  for (Operation &op : *graph.getBody())
    if (isa<ObserveOp, FoldNormOp>(op))
      llvm::append_range(tensors, op.getOperands());
  return tensors;
}

static LogicalResult spellAll(ArrayRef<Operation *> quantizers,
                              NodeIndex &index) {
  for (Operation *op : quantizers) {
    if (!isQuantizer(op))
      return emitError(op->getLoc(), "TensorFlow has no op for ")
             << op->getName();
    if (failed(spellQuantizerAsNode(op, index)))
      return failure();
  }
  return success();
}

LogicalResult qat::expandToTensorFlow(GraphOp graph,
                                      const ExpandOptions &options) {
  TrainingEmitter emitter(graph);
  SmallVector<NodeOp> initOps =
      findInitOps(graph, emitter.index, getObservedTensors(graph));
  emitter.selfInitializing = !options.hasCollections;

  // Observers consult their quantizers, which must still be typed then. Other
  // quantizers go first, so that the emitter sees the names they take.
  SmallVector<Operation *> stateful, observed, others;
  for (Operation &op : *graph.getBody()) {
    auto quantizer = dyn_cast<FakeQuantOp>(op);
    if (quantizer && quantizer.getMax() &&
        quantizer.getMax().getDefiningOp<ObserveOp>())
      observed.push_back(&op);
    else if (!isa<NodeOp>(op))
      (isa<ObserveOp, FoldNormOp>(op) ? stateful : others).push_back(&op);
  }
  if (failed(spellAll(others, emitter.index)))
    return failure();
  for (Operation *op : stateful) {
    if (auto fold = dyn_cast<FoldNormOp>(op))
      expandFold(fold, emitter);
    else if (failed(expandObserver(cast<ObserveOp>(op), emitter)))
      return failure();
  }
  if (failed(spellAll(observed, emitter.index)))
    return failure();

  if (emitter.variables.empty())
    return success();
  if (options.hasCollections || !initOps.empty()) {
    SmallVector<Operation *> initializers;
    for (TrainingVariable &variable : emitter.variables)
      initializers.push_back(emitter.getInitializer(variable));
    for (NodeOp initOp : initOps)
      addControlInputs(initOp, initializers);
  }
  return options.extendSavers ? extendSavers(graph, options, emitter)
                              : success();
}

namespace {

struct ExpandToTf : qat::impl::ExpandToTfPassBase<ExpandToTf> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<GraphOp> graph = getOnlyGraph(getOperation());
    if (failed(graph) ||
        failed(expandToTensorFlow(*graph, {.extendSavers = savers,
                                           .hasCollections = !selfInitialize})))
      signalPassFailure();
  }
};

} // namespace
