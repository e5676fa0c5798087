// Names the norms by which the samples of a batch still affect each other.

#include "Steps.h"

#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/NormSites.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;

/// The number of elements in the axes from `first` on; 0 if it is not known.
static int64_t countElements(TensorType type, int64_t first) {
  if (!type.hasRank() || type.getRank() < first ||
      ShapedType::isDynamicShape(type.getShape().drop_front(first)))
    return 0;
  return ShapedType::getNumElements(type.getShape().drop_front(first));
}

static bool holdsOneSample(TensorType type) {
  return type.hasRank() && type.getRank() > 0 && type.getDimSize(0) == 1;
}

/// Keras spells a layer norm as a batch norm of one image, each of whose
/// channels is a row of one sample.
static bool mixesSamples(const NormSite &site, GraphAnalysis &analysis) {
  TensorType image = analysis.getType(site.input);
  if (!holdsOneSample(image))
    return true;
  NodeOp reshape = matchTrait(site.input, NodeTrait::Reshapes);
  TensorType samples =
      reshape ? analysis.getType(reshape.getOperand(0)) : image;
  if (holdsOneSample(samples))
    return false;
  int64_t row = countElements(image, 2);
  return !site.channelsFirst ||
         (row != 0 && countElements(samples, 1) % row != 0);
}

void qat::warnOfBatchStatistics(GraphOp graph) {
  GraphAnalysis analysis(graph);
  auto norms = llvm::filter_to_vector(graph.getOps<NodeOp>(), [&](NodeOp node) {
    std::optional<NormSite> site = matchNorm(node);
    return site && site->measuresBatch() && mixesSamples(*site, analysis);
  });
  if (norms.empty())
    return;
  InFlightDiagnostic warning =
      emitWarning(norms.front().getLoc(), "the norm still measures each batch");
  if (norms.size() > 1)
    warning << ", as do " << norms.size() - 1 << " more";
  warning << ", since no moving statistics were found to use instead; a "
             "sample's result will depend on the others";
}
