// From a graph that was rewritten for training to the one that it simulates.

#include "../Training/CompatibleSchemes.h"
#include "Steps.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/NormSites.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"
#include "qat/Transforms/Training.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class TrainingStripper {
public:
  TrainingStripper(GraphOp graph, NodeIndex &index)
      : graph(graph), index(index) {
    if (ArrayAttr names = graph.getOutputsAttr())
      for (StringRef name : names.getAsValueRange<StringAttr>())
        if (Value tensor = index.lookupTensor(name))
          outputs.insert(tensor);
  }

  void run();

private:
  void lendName(Operation *node, Value value, StringRef suffix);
  void bypass(NodeOp node, Value value);
  void useStoredRange(Operation *quantizer);
  Value readMoving(NormSite &site, const NormStatistic &statistic);
  void useMovingStatistics(NormSite &site);

  GraphOp graph;
  NodeIndex &index;
  DenseSet<Value> outputs;
};

} // namespace

/// Has the name of `node` give `value`, if the name is that of an output.
void TrainingStripper::lendName(Operation *node, Value value,
                                StringRef suffix) {
  if (!outputs.erase(node->getResult(0)))
    return;
  std::string name = getNodeName(node).str();
  index.setName(node, name + suffix);
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  Type dtype = getElementTypeOrSelf(value);
  if (!isa<FloatType>(dtype))
    dtype = builder.getF32Type();
  index.createNode(builder, name, "Identity", value, dtype,
                   {{"T", TypeAttr::get(dtype)}});
}

void TrainingStripper::bypass(NodeOp node, Value value) {
  node.getResult(0).replaceAllUsesWith(value);
  lendName(node, value, "/training");
}

void TrainingStripper::useStoredRange(Operation *quantizer) {
  if (quantizer->getNumOperands() < 3)
    return;
  int stored = 0;
  for (OpOperand &operand : quantizer->getOpOperands().slice(1, 2)) {
    std::optional<StoredBound> bound = findStoredBound(operand);
    if (!bound)
      continue;
    auto reader = bound->edge->get().getDefiningOp<NodeOp>();
    if (hasTrait(reader, NodeTrait::WritesVariable))
      bound->edge->set(bound->variable.getResult(0));
    else
      reader.setAfterAttr(nullptr);
    ++stored;
  }
  // The loss saw the quantized value, even if the user's name for it did not.
  Operation *producer = quantizer->getOperand(0).getDefiningOp();
  if (stored == 2 && producer->getNumResults() == 1)
    lendName(producer, quantizer->getResult(0), "/unquantized");
}

Value TrainingStripper::readMoving(NormSite &site,
                                   const NormStatistic &statistic) {
  auto variable = statistic.moving.getDefiningOp<NodeOp>();
  bool resource = variable.is("VarHandleOp");
  OpBuilder builder(site.norm);
  Type dtype = builder.getF32Type();
  return index
      .createNode(builder, variable.getNodeName() + "/value",
                  resource ? "ReadVariableOp" : "Identity", statistic.moving,
                  dtype, {{resource ? "dtype" : "T", TypeAttr::get(dtype)}})
      .getResult(0);
}

void TrainingStripper::useMovingStatistics(NormSite &site) {
  Value mean = readMoving(site, site.mean);
  Value variance = readMoving(site, site.variance);
  if (site.mean.batch.getDefiningOp() != site.norm) {
    site.mean.batch.replaceAllUsesWith(mean);
    site.variance.batch.replaceAllUsesWith(variance);
    return;
  }
  site.norm->setOperands(3, 2, {mean, variance});
  site.norm.assign("is_training", BoolAttr::get(graph.getContext(), false));
  site.norm.assign("exponential_avg_factor", nullptr);
}

void TrainingStripper::run() {
  auto nodes = llvm::to_vector(llvm::make_pointer_range(*graph.getBody()));
  for (ContribFold &fold : findContribFolds(graph)) {
    fold.batchMean.replaceAllUsesWith(fold.movingMean);
    fold.batchVariance.replaceAllUsesWith(fold.movingVariance);
    bypass(fold.corrected.getDefiningOp<NodeOp>(), fold.uncorrected);
  }
  for (Operation *op : nodes) {
    if (isFakeQuantizer(op))
      useStoredRange(op);
    else if (auto node = dyn_cast<NodeOp>(op))
      if (Value value = getInferenceValue(node))
        bypass(node, value);
  }
  for (NodeOp node : llvm::to_vector(graph.getOps<NodeOp>()))
    if (std::optional<NormSite> site = matchNorm(node))
      if (site->measuresBatch() && site->hasMovingStatistics())
        useMovingStatistics(*site);
}

void qat::stripTraining(GraphOp graph, NodeIndex &index) {
  TrainingStripper(graph, index).run();
}

LogicalResult qat::narrowToModelOutputs(GraphOp graph,
                                        SmallVectorImpl<Value> &unused) {
  if (llvm::any_of(graph.getOps<NodeOp>(), isOptimizerStep)) {
    FailureOr<TrainingGraph> model = TrainingGraph::analyze(graph);
    if (failed(model))
      return failure();
    SmallVector<Value> ends = model->findModelOutputs();
    for (Value end : ends)
      emitRemark(end.getLoc(), "taken for an output of the model");
    if (!ends.empty())
      unused = std::move(ends);
  }
  DenseSet<Operation *> superseded = findSupersededLayers(graph);
  llvm::erase_if(unused, [&](Value tensor) {
    if (NodeOp reshape = matchAny(tensor, {"Reshape"}, 2))
      tensor = reshape.getOperand(0);
    auto node = tensor.getDefiningOp<NodeOp>();
    std::optional<NormSite> site = node ? matchNorm(node) : std::nullopt;
    return site && superseded.contains(site->layer);
  });
  return success();
}
