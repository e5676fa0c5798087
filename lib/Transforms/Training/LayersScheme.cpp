#include "LayerMatches.h"

#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class LayersPlanner {
public:
  LayersPlanner(const TrainingGraph &model, const LayersSchemeOptions &options)
      : model(model), options(options), index(model.graph) {}

  PlacementPlan plan();

private:
  bool isInScope(Operation *op) const {
    return getNodeName(op).starts_with(options.scope);
  }
  bool isRewired(Operation *user) const;
  bool reachesQuantizer(Value tensor) const;
  std::string claimScope(const std::string &base);
  ObservedRange &add(Value tensor, StringRef context, const Twine &name,
                     unsigned bits);
  void planWeights(LayerMatch &match, bool keepsRange);
  ObservedRange *planActivation(NodeOp producer, StringRef context,
                                const Twine &name);
  void planLayer(LayerMatch &match);
  DenseSet<Operation *> findLossArithmetic() const;
  bool isDropout(Operation *op) const;
  void planArithmetic();
  void reportFloat(NodeOp node);

  const TrainingGraph &model;
  const LayersSchemeOptions &options;
  NodeIndex index;
  llvm::StringSet<> scopes;
  llvm::StringMap<unsigned> lastSuffixes;
  DenseSet<Value> planned;
  DenseSet<Operation *> matched;
  PlacementPlan result;
};

} // namespace

/// Whether `user` is to read quantized values. Gradients are, so that the
/// caller can see what they would miss.
bool LayersPlanner::isRewired(Operation *user) const {
  auto node = dyn_cast<NodeOp>(user);
  return node && !node.getOpName().ends_with("Summary") &&
         !node.getOpName().starts_with("Save") &&
         !node.getOpName().starts_with("Assign") &&
         getRole(node) != OpRole::Shape;
}

bool LayersPlanner::reachesQuantizer(Value tensor) const {
  SmallVector<Value> pending = {tensor};
  while (!pending.empty()) {
    Value next = pending.pop_back_val();
    if (planned.contains(next))
      return true;
    for (OpOperand &use : next.getUses()) {
      Operation *user = use.getOwner();
      if (use.getOperandNumber() != 0)
        continue;
      if (isFakeQuantizer(user))
        return true;
      if (isNodeOf(user, {"Reshape", "Identity", "Cast"}))
        pending.push_back(user->getResult(0));
    }
  }
  return false;
}

std::string LayersPlanner::claimScope(const std::string &base) {
  std::string scope = base;
  while (index.lookupNode(scope + "/FakeQuantWithMinMaxVars") ||
         !scopes.insert(scope).second)
    scope = base + "_" + std::to_string(++lastSuffixes[base]);
  return scope;
}

ObservedRange &LayersPlanner::add(Value tensor, StringRef context,
                                  const Twine &name, unsigned bits) {
  planned.insert(tensor);
  std::string scope = claimScope(joinScope(context, name));
  PlannedQuantizer &quantizer = result.quantizers.emplace_back();
  quantizer.tensor = tensor;
  quantizer.name = scope + "/FakeQuantWithMinMaxVars";
  quantizer.numBits = bits;
  for (OpOperand &use : tensor.getUses())
    if (isRewired(use.getOwner()))
      quantizer.edges.push_back(&use);
  return quantizer.range.emplace<ObservedRange>(
      ObservedRange{.rule = UpdateRule::Debiased,
                    .name = scope + "/observe",
                    .readOnly = !options.training,
                    .symmetric = options.symmetric,
                    .resource = options.resource,
                    .delay = options.delay});
}

void LayersPlanner::planWeights(LayerMatch &match, bool keepsRange) {
  if (planned.contains(match.weights))
    return;
  // An earlier rewrite, of another tower, has seen to all but the new layers.
  bool isShared = llvm::any_of(match.weights.getUsers(), isFakeQuantizer);
  add(match.weights, getNameScope(match.layer.getNodeName()), "weights_quant",
      options.weightBits)
      .rule = keepsRange ? UpdateRule::Last : UpdateRule::Current;
  PlannedQuantizer &quantizer = result.quantizers.back();
  quantizer.narrowRange = true;
  llvm::erase_if(quantizer.edges, [&](OpOperand *edge) {
    Operation *user = edge->getOwner();
    return model.isSuperseded(user) ||
           (isShared && !isLayerOp(cast<NodeOp>(user).getOpName())) ||
           (!isInScope(user) && !model.isBackward(user));
  });
}

ObservedRange *LayersPlanner::planActivation(NodeOp producer, StringRef context,
                                             const Twine &name) {
  Value tensor = producer.getResult(0);
  if (!isInScope(producer) || reachesQuantizer(tensor))
    return nullptr;
  return &add(tensor, context, name, options.activationBits);
}

void LayersPlanner::planLayer(LayerMatch &match) {
  matched.insert(match.layer);
  auto fold = match.weights.getDefiningOp<FoldNormOp>();
  bool isNew = fold && fold->hasAttr(kUnknownToContribAttr);
  if (isInScope(match.layer))
    planWeights(match, !isNew);
  if (isNew)
    return result.floatOps.push_back(
        {match.activation, "checkpoints of tf.contrib.quantize hold no range "
                           "after this kind of norm; scheme 'full' adds one"});

  StringRef context = getNameScope(match.layer.getNodeName());
  if (ObservedRange *range = planActivation(
          match.activation, match.bypass ? getNameScope(context) : context,
          "act_quant"))
    range->initialMin = 0;
  if (match.bypass)
    planActivation(match.bias, context, "conv_quant");
  if (match.laterSum && llvm::none_of(match.laterSum->getUsers(), isRelu))
    planActivation(match.laterSum, getNameScope(match.laterSum.getNodeName()),
                   "post_activation_bypass_quant");

  for (Operation *user : match.activation->getUsers())
    if (isInScope(user) &&
        isNodeOf(user, {"Tanh", "Sigmoid", "LeakyRelu", "Elu", "Selu"}))
      result.floatOps.push_back(
          {user, "scheme 'layers' quantizes the input of this activation"});
}

/// The ops that combine a result with labels: fed tensors that reach no layer.
DenseSet<Operation *> LayersPlanner::findLossArithmetic() const {
  DenseSet<Operation *> labels, loss;
  auto isIn = [](const DenseSet<Operation *> &set) {
    return
        [&set](Value tensor) { return set.contains(tensor.getDefiningOp()); };
  };
  for (Operation *op : model.order) {
    if (model.leadsToLayer(op) || op->getNumResults() == 0)
      continue;
    bool usesLabels = llvm::any_of(op->getOperands(), isIn(labels));
    if (model.getDepth(op) == 0 && model.dependsOnData(op->getResult(0)))
      labels.insert(op);
    else if (usesLabels || llvm::any_of(op->getOperands(), isIn(loss)))
      loss.insert(op);
  }
  return loss;
}

/// Whether `op` masks a tensor at random, or scales it ahead of that.
bool LayersPlanner::isDropout(Operation *op) const {
  auto masks = [&](Operation *user) {
    return isNodeOf(user, {"Mul", "Select", "SelectV2"}) &&
           llvm::any_of(user->getOperands(),
                        [&](Value tensor) { return model.isNoise(tensor); });
  };
  return masks(op) ||
         (isNodeOf(op, {"Mul"}) && llvm::any_of(op->getUsers(), masks));
}

/// Quantizes the sums and products of quantized tensors.
void LayersPlanner::planArithmetic() {
  DenseSet<Operation *> loss = findLossArithmetic();
  DenseSet<Value> onLevels;
  auto isOnLevels = [&](Value tensor) {
    return planned.contains(tensor) || onLevels.contains(tensor) ||
           getProducingQuantizer(tensor);
  };
  for (Operation *op : model.order) {
    auto node = dyn_cast<NodeOp>(op);
    if (!node || model.isBackward(op) || model.isInLoop(op) ||
        loss.contains(op) || llvm::none_of(op->getOperands(), isOnLevels))
      continue;
    // The eval graph has no dropout, and must find the same quantizers.
    if (isNodeOf(op,
                 {"Reshape", "Identity", "SpaceToBatchND", "BatchToSpaceND"}) ||
        isDropout(op) || getInferenceValue(node)) {
      onLevels.insert(op->getResult(0));
      continue;
    }
    if ((!isSum(op) && !isNodeOf(op, {"Mul"})) ||
        (op->hasOneUse() && isRelu(*op->user_begin())))
      continue;
    if (ObservedRange *range = planActivation(
            node, node.getNodeName(),
            isSum(op) ? "activation_Add_quant" : "activation_Mul_quant"))
      range->symmetric = false;
    else
      onLevels.insert(op->getResult(0));
  }
}

void LayersPlanner::reportFloat(NodeOp node) {
  if (!isLayerOp(node.getOpName()) || !isInScope(node) ||
      matched.contains(node) || model.isBackward(node) ||
      model.isSuperseded(node))
    return;
  // Weights that have a quantizer are the sign of an earlier rewrite.
  if (llvm::any_of(node.getInputs(), [&](Value operand) {
        Operation *quantizer = getProducingQuantizer(operand);
        return quantizer && (operand == node.getInputs().back() ||
                             !model.dependsOnData(quantizer->getOperand(0)));
      }))
    return;
  std::string reason = model.findObstacle(node);
  if (reason.empty())
    reason = "scheme 'layers' covers a MatMul, Conv2D or depthwise convolution "
             "of a variable, with a bias, a foldable norm or a Relu after it; "
             "scheme 'full' covers more";
  result.floatOps.push_back({node, reason});
}

PlacementPlan LayersPlanner::plan() {
  for (LayerMatch &match : matchLayers(model))
    planLayer(match);
  planArithmetic();
  GraphOp graph = model.graph;
  for (NodeOp node : graph.getOps<NodeOp>())
    reportFloat(node);
  return std::move(result);
}

PlacementPlan qat::planLayersScheme(const TrainingGraph &model,
                                    const LayersSchemeOptions &options) {
  return LayersPlanner(model, options).plan();
}
