// Puts a folded copy of each normalized layer in the place of its norm. The
// float layer and the norm stay, to measure batches and update the statistics.

#include "TrainingEmitter.h"

#include "CompatibleSchemes.h"
#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/NormSites.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"
#include "qat/Transforms/Rewrite.h"

using namespace mlir;
using namespace mlir::qat;

/// Whether `tf.contrib.quantize` gives the norm's layer ranges. It knows a norm
/// that is spelled out by slim's names alone.
static bool isKnownToContrib(NormSite &site) {
  return getRole(site.norm) == OpRole::Norm
             ? !site.norm.is("FusedBatchNormV2")
             : site.norm.getNodeName().contains("BatchNorm/batchnorm");
}

namespace {

class NormFolder {
public:
  NormFolder(const TrainingGraph &model, const RewriteOptions &options)
      : model(model), options(options), emitter(model.graph) {}

  void visit(NodeOp node);

private:
  std::string findObstacle(NormSite &site) const;
  Value read(const Twine &name, Value value);
  FoldNormOp createFold(NormSite &site);
  NodeOp copy(NodeOp node, unsigned operand, Value value);
  void stopWhenFrozen(NormStatistic statistic, Value moving, Value frozen);
  void replaceNorm(NormSite &site, Value result);
  void fold(NormSite &site);

  const TrainingGraph &model;
  const RewriteOptions &options;
  TrainingEmitter emitter;
};

} // namespace

std::string NormFolder::findObstacle(NormSite &site) const {
  if (site.layerBias && options.scheme == Scheme::Layers)
    return "it follows a bias, where checkpoints of tf.contrib.quantize keep "
           "the layer's range; scheme 'full' folds it";
  auto dtype = site.layer.lookup<TypeAttr>("T");
  if (dtype && !dtype.getValue().isF32())
    return "it computes in " + getDTypeName(dtype.getValue());
  for (Value parameter :
       {site.gamma, site.beta, site.mean.moving, site.variance.moving})
    if (parameter &&
        (model.dependsOnData(parameter) || matchNode(parameter, "Reshape")))
      return "its parameters are not plain vectors";
  if (!site.hasMovingStatistics())
    return "no variables average its batch statistics";
  if (model.dependsOnData(site.layer.getOperand(1)))
    return "the weights of its layer depend on the data";
  if (getProducingQuantizer(site.layer.getOperand(1)))
    return "the weights of its layer are quantized already";
  return model.findObstacle(site.layer);
}

Value NormFolder::read(const Twine &name, Value value) {
  auto variable = value.getDefiningOp<NodeOp>();
  if (!variable || !isVariable(variable))
    return value;
  TrainingVariable wrapped{variable, emitter.builder.getF32Type()};
  return emitter.read(name, wrapped);
}

FoldNormOp NormFolder::createFold(NormSite &site) {
  OpBuilder &builder = emitter.builder;
  bool measures = site.measuresBatch() && options.training;
  Value weights = site.layer.getOperand(1);
  Value gamma = site.gamma ? site.gamma : emitter.getFloat("gamma", 1);
  Value beta = site.beta ? site.beta : emitter.getFloat("beta", 0);
  Value mean = read("BatchNorm_Fold/moving_mean", site.mean.moving);
  Value variance = read("BatchNorm_Fold/moving_variance", site.variance.moving);
  LayerWeights layout = *getLayerWeights(site.layer);

  Type floats = UnrankedTensorType::get(builder.getF32Type());
  auto fold = FoldNormOp::create(
      builder, site.norm.getLoc(), floats, floats, floats,
      UnrankedTensorType::get(builder.getI1Type()), weights, gamma, beta, mean,
      variance, site.layerBias, measures ? site.input : Value(),
      APFloat(site.epsilon), layout.channelAxis, layout.channelAxisCount == 2,
      site.channelsFirst, /*freeze_delay=*/nullptr, options.resource,
      /*node_name=*/nullptr, site.layer.getDeviceAttr(), /*after=*/nullptr);
  if (measures && options.freezeDelay)
    fold.setFreezeDelay(*options.freezeDelay);
  if (!isKnownToContrib(site))
    fold->setAttr(kUnknownToContribAttr, builder.getUnitAttr());
  emitter.rename(fold, emitter.getScope() + "BatchNorm_Fold");
  return fold;
}

NodeOp NormFolder::copy(NodeOp node, unsigned operand, Value value) {
  auto twin = cast<NodeOp>(emitter.builder.clone(*node));
  twin.setOperand(operand, value);
  emitter.rename(twin, node.getNodeName() + "_Fold");
  return twin;
}

void NormFolder::stopWhenFrozen(NormStatistic statistic, Value moving,
                                Value frozen) {
  OpOperand &edge = statistic.update->getOpOperand(1);
  bool replaces = hasTrait(statistic.update, NodeTrait::Assigns);
  Value idle = replaces ? moving
                        : emitter.emit("BatchNorm_Fold/no_change", "ZerosLike",
                                       edge.get());
  edge.set(emitter.emit("BatchNorm_Fold/update", "Select",
                        {frozen, idle, edge.get()}));
}

void NormFolder::replaceNorm(NormSite &site, Value result) {
  auto isForward = [&](OpOperand &use) {
    return !model.isBackward(use.getOwner());
  };
  Value normalized = site.norm.getResult(0);
  if (!site.isReshaped)
    return normalized.replaceUsesWithIf(result, isForward);
  for (Operation *user : llvm::to_vector(normalized.getUsers())) {
    NodeOp reshape = matchAny(user->getResult(0), {"Reshape"}, 2);
    if (!reshape || model.isBackward(reshape))
      continue;
    // Not even its shape should keep the float layer alive at inference.
    NodeOp shape = matchAny(reshape.getOperand(1), {"Shape"}, 1);
    bool restoresShape = shape && shape.getOperand(0) == site.input;
    reshape.getResult(0).replaceUsesWithIf(
        restoresShape ? result : copy(reshape, 0, result).getResult(0),
        isForward);
  }
}

void NormFolder::fold(NormSite &site) {
  emitter.moveTo(site.layer, getNameScope(site.layer.getNodeName()));
  emitter.builder.setInsertionPointAfter(site.norm);
  FoldNormOp fold = createFold(site);
  Value result = copy(site.layer, 1, fold.getFolded()).getResult(0);
  if (site.batchToSpace)
    result = copy(site.batchToSpace, 0, result).getResult(0);
  if (fold.getBatch())
    result = emitter.markTrainingOnly(
        emitter.emit("post_conv_mul", "Mul", {result, fold.getCorrection()}),
        0);
  result = emitter.emit("add_fold", "Add", {result, fold.getBias()});
  result.getDefiningOp<NodeOp>().setAfterAttr(site.norm.getAfterAttr());
  replaceNorm(site, result);
  if (fold.getFreezeDelay()) {
    stopWhenFrozen(site.mean, fold.getMean(), fold.getFrozen());
    stopWhenFrozen(site.variance, fold.getVariance(), fold.getFrozen());
  }
}

void NormFolder::visit(NodeOp node) {
  std::optional<NormSite> site = matchNorm(node);
  if (!site || model.isBackward(node) || node.getResult(0).use_empty())
    return;
  bool hasLayer = bool(site->layer);
  if (!(hasLayer ? site->layer : node)
           .getNodeName()
           .starts_with(options.scope) ||
      (hasLayer && model.isSuperseded(site->layer)))
    return;
  std::string obstacle = "it does not directly follow a layer";
  if (hasLayer)
    obstacle = findObstacle(*site);
  else if (matchNode(site->input, "Switch"))
    obstacle = "it lies in a conditional; build the graph with a constant "
               "is_training";
  if (obstacle.empty())
    fold(*site);
  else
    emitRemark(node.getLoc(), "batch norm is not folded: ") << obstacle;
}

LogicalResult qat::foldNormsForTraining(GraphOp graph,
                                        const RewriteOptions &options) {
  FailureOr<TrainingGraph> model = TrainingGraph::analyze(graph);
  if (failed(model))
    return failure();
  NormFolder folder(*model, options);
  for (NodeOp node : llvm::to_vector(graph.getOps<NodeOp>()))
    folder.visit(node);
  return success();
}
