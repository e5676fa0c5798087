#include "Calibrating.h"

#include "Boundary.h"

using namespace mlir;
using namespace mlir::qat;

static bool hasOpenSizesBeyondBatch(const Feed &feed) {
  return !feed.declared.hasRank() ||
         (feed.declared.getRank() > 1 &&
          ShapedType::isDynamicShape(feed.declared.getShape().drop_front()));
}

static bool freezesWithoutLoops(ModuleOp module,
                                const InferenceOptions &options) {
  ScopedDiagnosticHandler quiet(module.getContext(), [](Diagnostic &) {});
  OwningOpRef<ModuleOp> trial = module.clone();
  if (failed(freezeModel(*trial, options)))
    return false;
  return llvm::none_of(getOnlyGraph(*trial)->getOps<NodeOp>(), [](NodeOp node) {
    return node.getOpName().ends_with("While") || node.is("LoopCond");
  });
}

FailureOr<GraphOp> qat::freezeForSamples(OpenedModel &model) {
  FailureOr<GraphOp> graph = getOnlyGraph(*model.module);
  if (failed(graph))
    return failure();
  NodeIndex index(*graph);
  InferenceOptions open = model.options;
  SmallVector<const Feed *> openFeeds;
  for (const Feed &feed : model.feeds) {
    Value tensor = index.lookupTensor(feed.tensor);
    if (!tensor || !matchNode(tensor, "Placeholder"))
      continue;
    for (InputSpec &spec : open.inputs)
      if (spec.name == feed.tensor)
        spec.shape.reset();
    if (hasOpenSizesBeyondBatch(feed))
      openFeeds.push_back(&feed);
  }

  ResourceReleaser releaser(*model.module);
  bool staysOpen =
      openFeeds.empty() || freezesWithoutLoops(*model.module, open);
  if (failed(freezeModel(*model.module, staysOpen ? open : model.options)))
    return failure();
  releaser.release();
  if (!staysOpen)
    for (const Feed *feed : openFeeds)
      emitWarning(UnknownLoc::get(graph->getContext()), "input '")
          << feed->tensor << "' is now "
          << formatType(getStatedType(model, feed->tensor))
          << ", since a loop is unrolled to the length of the samples";
  return graph;
}
