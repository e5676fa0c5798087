// Each matcher extends a shorter match by one node, and tries the operands of
// a sum in order.

#include "LayerMatches.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;

bool qat::isNodeOf(Operation *op, ArrayRef<StringRef> opNames) {
  return isAnyOf(op, opNames) && op->getNumOperands() > 0 &&
         op->getNumResults() > 0;
}

static Operation *getProducer(Operation *op) {
  return op->getOperand(0).getDefiningOp();
}

static bool isPlainLayer(Operation *op) {
  return isNodeOf(op, {"Conv2D", "DepthwiseConv2dNative", "MatMul"}) &&
         op->getNumOperands() == 2;
}

/// Whether `op` reads a reference variable.
static bool isRead(Operation *op) {
  if (!isNodeOf(op, {"Identity"}))
    return false;
  auto source = dyn_cast<NodeOp>(getProducer(op));
  return source && isVariable(source);
}

namespace {

using Match = std::optional<LayerMatch>;

class LayerMatcher {
public:
  explicit LayerMatcher(const TrainingGraph &model) : model(model) {}

  Match matchLayerOutput(Operation *op) const;
  Match matchBias(Operation *op) const;
  Match matchActivation(Operation *op) const;
  Match matchLaterSum(Operation *op) const;
  Match matchSeparable(Operation *op) const;

private:
  using Matcher = Match (LayerMatcher::*)(Operation *) const;

  Match matchOperand(Operation *op, Matcher matcher) const;
  bool isWeight(Value tensor) const;
  Match matchLayer(Operation *op) const;
  Match matchFoldedBias(Operation *op) const;
  Match matchBiasOrCopy(Operation *op) const;

  const TrainingGraph &model;
};

} // namespace

Match LayerMatcher::matchOperand(Operation *op, Matcher matcher) const {
  for (Value operand : op->getOperands())
    if (Match match = (this->*matcher)(operand.getDefiningOp()))
      return match;
  return std::nullopt;
}

bool LayerMatcher::isWeight(Value tensor) const {
  Operation *op = tensor.getDefiningOp();
  if (isa<FoldNormOp>(op) || isRead(op) || isNodeOf(op, {"ReadVariableOp"}))
    return true;
  if (isNodeOf(op, {"Mul"}))
    return !model.dependsOnData(tensor) && model.getDepth(op) == 0;
  if (!isNodeOf(op, {"Identity"}))
    return false;
  Operation *source = getProducer(op);
  if (!isNodeOf(source, {"ConcatV2"}))
    return isRead(source);
  return source->getNumOperands() == 3 && isRead(getProducer(source)) &&
         isRead(source->getOperand(1).getDefiningOp());
}

Match LayerMatcher::matchLayer(Operation *op) const {
  if (!isPlainLayer(op) || model.isSuperseded(op))
    return std::nullopt;
  for (Value operand : llvm::reverse(op->getOperands()))
    if (isWeight(operand))
      return LayerMatch{.layer = cast<NodeOp>(op), .weights = operand};
  return std::nullopt;
}

Match LayerMatcher::matchLayerOutput(Operation *op) const {
  return matchLayer(isNodeOf(op, {"BatchToSpaceND"}) ? getProducer(op) : op);
}

/// The end of a folded norm, or the reshape that follows a dense one.
Match LayerMatcher::matchFoldedBias(Operation *op) const {
  Operation *sum = isNodeOf(op, {"Reshape"}) ? getProducer(op) : op;
  if (!isSum(sum) || !sum->getOperands().back().getDefiningOp<FoldNormOp>())
    return std::nullopt;
  Operation *source = getProducer(sum);
  Match match = matchLayerOutput(isNodeOf(source, {"Mul"}) ? getProducer(source)
                                                           : source);
  if (!match || (op != sum && !match->layer.is("MatMul")))
    return std::nullopt;
  match->bias = cast<NodeOp>(op);
  return match;
}

Match LayerMatcher::matchBias(Operation *op) const {
  if (Match match = matchFoldedBias(op))
    return match;
  if (!isSum(op) && !isNodeOf(op, {"BiasAdd"}))
    return std::nullopt;
  Match match = matchOperand(op, &LayerMatcher::matchLayerOutput);
  if (match)
    match->bias = cast<NodeOp>(op);
  return match;
}

/// A norm that updates its statistics in place ends with an identity.
Match LayerMatcher::matchBiasOrCopy(Operation *op) const {
  return isNodeOf(op, {"Identity"}) ? matchFoldedBias(getProducer(op))
                                    : matchBias(op);
}

Match LayerMatcher::matchActivation(Operation *op) const {
  if (!isNodeOf(op, {"Relu", "Relu6", "Identity"}))
    return std::nullopt;
  if (isNodeOf(op, {"Identity"}) && op->hasOneUse()) {
    auto user = dyn_cast<NodeOp>(*op->user_begin());
    if (user && user.getOpName().starts_with("FusedBatchNorm"))
      return std::nullopt;
  }
  // The identity that ends a norm is no activation if one follows, since the
  // eval graph has no such node.
  if (isNodeOf(op, {"Identity"}) && matchBiasOrCopy(op) &&
      llvm::any_of(op->getUsers(), [&](Operation *user) {
        return isRelu(user) ||
               (isSum(user) && llvm::any_of(user->getUsers(), isRelu));
      }))
    return std::nullopt;

  Operation *source = getProducer(op);
  Match match = matchBiasOrCopy(source);
  if (!match && isSum(source))
    if ((match = matchOperand(source, &LayerMatcher::matchBiasOrCopy)))
      match->bypass = cast<NodeOp>(source);
  if (!match)
    match = matchLayer(source);
  if (match)
    match->activation = cast<NodeOp>(op);
  return match;
}

Match LayerMatcher::matchLaterSum(Operation *op) const {
  if (!isSum(op))
    return std::nullopt;
  for (Value operand : llvm::reverse(op->getOperands()))
    if (Match match = matchActivation(operand.getDefiningOp())) {
      match->laterSum = cast<NodeOp>(op);
      return match;
    }
  return std::nullopt;
}

Match LayerMatcher::matchSeparable(Operation *op) const {
  return isPlainLayer(op) ? matchOperand(op, &LayerMatcher::matchLayerOutput)
                          : std::nullopt;
}

SmallVector<LayerMatch> qat::matchLayers(const TrainingGraph &model) {
  LayerMatcher matcher(model);
  SmallVector<LayerMatch> matches;
  DenseSet<Operation *> taken;
  GraphOp graph = model.graph;
  for (auto sweep :
       {&LayerMatcher::matchLaterSum, &LayerMatcher::matchActivation,
        &LayerMatcher::matchBias, &LayerMatcher::matchSeparable})
    for (NodeOp node : graph.getOps<NodeOp>()) {
      Match match = (matcher.*sweep)(node);
      if (!match || model.isBackward(node) ||
          !model.findObstacle(match->layer).empty() ||
          !taken.insert(match->layer).second)
        continue;
      if (!match->activation)
        match->activation = match->bias ? match->bias : match->layer;
      matches.push_back(*match);
    }
  return matches;
}
