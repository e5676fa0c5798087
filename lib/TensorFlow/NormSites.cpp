#include "qat/TensorFlow/NormSites.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qat;

/// Goes back past copies, and if `squeezes` past the dropping of axes.
static Value skipCopies(Value tensor, bool squeezes = false) {
  constexpr int kLongestChain = 4;
  for (int step = 0; step < kLongestChain; ++step) {
    NodeOp node = matchTrait(tensor, NodeTrait::Forwards);
    if (!node && squeezes)
      node = matchAny(tensor, {"Squeeze"}, 1);
    if (node)
      tensor = node.getOperand(0);
  }
  return tensor;
}

static Value skipReshape(Value tensor) {
  NodeOp reshape = matchAny(tensor, {"Reshape"}, 2);
  return reshape ? reshape.getOperand(0) : tensor;
}

/// Matches `1 - decay^steps`, the weight that an average has gathered so far.
static bool isBiasCorrection(Value divisor) {
  NodeOp difference = matchTrait(divisor, NodeTrait::Subtracts);
  return difference && matchAny(difference.getOperand(1), {"Pow"}, 2);
}

/// An average that starts at zero may only serve to compute the true one.
/// Returns that, or null if `variable` is put to no such use.
static Value findDebiased(NodeOp variable) {
  using enum NodeTrait;
  SetVector<Value> reached(llvm::from_range, variable.getResults());
  for (size_t i = 0; i < reached.size(); ++i)
    for (Operation *user : reached[i].getUsers()) {
      if (user->getOperand(0) != reached[i] || user->getNumResults() != 1)
        continue;
      if (matchTrait(user->getResult(0), Divides) &&
          isBiasCorrection(user->getOperand(1)))
        return user->getResult(0);
      if (hasTrait(user, Forwards | ReadsVariable | WritesVariable))
        reached.insert(user->getResult(0));
    }
  return nullptr;
}

/// Follows a batch statistic of `norm` to the variable that averages it. If
/// several do, there is no telling which one inference reads.
static NormStatistic findMovingAverage(Value batch, NodeOp norm) {
  using enum NodeTrait;
  constexpr size_t kMostTensors = 64;
  NormStatistic found{batch};
  SetVector<Value> reached;
  reached.insert(batch);
  for (size_t i = 0; i < std::min(reached.size(), kMostTensors); ++i)
    for (OpOperand &use : reached[i].getUses()) {
      auto user = dyn_cast<NodeOp>(use.getOwner());
      if (!user || user == norm)
        continue;
      if (hasTrait(user, Forwards | Adds | Subtracts | Multiplies) ||
          user.is("Squeeze") || user.is("Cast"))
        reached.insert_range(user.getResults());
      if (!hasTrait(user, WritesVariable) || use.getOperandNumber() != 1)
        continue;
      NodeOp variable = matchTrait(user.getOperand(0), Variable);
      if (!variable)
        continue;
      if (Value debiased = findDebiased(variable))
        reached.insert(debiased);
      else if (!found.moving)
        found = {batch, variable.getResult(0), user};
      else if (found.moving != variable.getResult(0))
        return {batch};
    }
  return found;
}

static std::optional<NormSite> matchFusedNorm(NodeOp node) {
  if (getRole(node) != OpRole::Norm || node.getNumOperands() != 5 ||
      !hasTrait(node, NodeTrait::FusedNorm) || node.getNumResults() < 3)
    return std::nullopt;
  NormSite site{node, node.getOperand(0), node.getOperand(1),
                node.getOperand(2)};
  auto epsilon = node.lookup<FloatAttr>("epsilon");
  site.epsilon = epsilon ? float(epsilon.getValueAsDouble()) : 1e-4f;
  auto training = node.lookup<BoolAttr>("is_training");
  site.channelsFirst = isChannelsFirst(node);
  if (!training || training.getValue()) {
    site.mean = findMovingAverage(node.getResult(1), node);
    site.variance = findMovingAverage(node.getResult(2), node);
  } else {
    site.mean.moving = node.getOperand(3);
    site.variance.moving = node.getOperand(4);
  }
  return site;
}

/// The axes over which `mean` averages, if the batch is one of them.
static std::optional<SmallVector<int64_t>> matchBatchMean(Value mean) {
  NodeOp reduction = matchAny(skipCopies(mean, /*squeezes=*/true), {"Mean"}, 2);
  if (!reduction)
    return std::nullopt;
  FailureOr<Tensor> axes = readConst(reduction.getOperand(1));
  if (failed(axes) || !llvm::is_contained(axes->toInts(), 0))
    return std::nullopt;
  return llvm::to_vector(axes->toInts());
}

/// Matches `x * scale + (beta - mean * scale)`, as `tf.nn.batch_normalization`
/// spells it, where `scale` is `rsqrt(variance + epsilon) * gamma`.
static std::optional<NormSite> matchUnfusedNorm(NodeOp node) {
  if (node.getNumResults() != 1 ||
      !matchTrait(node.getResult(0), NodeTrait::Adds))
    return std::nullopt;
  // tf.contrib.quantize rounds the product, if it does not fold the norm.
  Operation *quantizer = getProducingQuantizer(node.getOperand(0));
  NodeOp scaled = matchTrait((quantizer ? quantizer : node)->getOperand(0),
                             NodeTrait::Multiplies);
  NodeOp offset = matchTrait(node.getOperand(1), NodeTrait::Subtracts);
  NodeOp shift = matchTrait(offset ? offset.getOperand(1) : node.getOperand(1),
                            NodeTrait::Multiplies);
  if (!scaled || !shift || scaled.getOperand(1) != shift.getOperand(1))
    return std::nullopt;
  NormSite site{node, scaled.getOperand(0)};
  Value mean = shift.getOperand(0);
  if (offset)
    site.beta = offset.getOperand(0);
  else if (NodeOp negation = matchTrait(mean, NodeTrait::Negates))
    mean = negation.getOperand(0);
  else
    return std::nullopt;

  Value scale = scaled.getOperand(1);
  if (NodeOp product = matchTrait(scale, NodeTrait::Multiplies)) {
    scale = product.getOperand(0);
    site.gamma = product.getOperand(1);
  }
  NodeOp root = matchAny(scale, {"Rsqrt"}, 1);
  NodeOp sum = root ? matchTrait(root.getOperand(0), NodeTrait::Adds) : nullptr;
  if (!sum)
    return {};
  FailureOr<Tensor> epsilon = readConst(sum.getOperand(1));
  if (failed(epsilon) || epsilon->size() != 1)
    return std::nullopt;
  site.epsilon = float(epsilon->getFloat(0));
  Value variance = sum.getOperand(0);

  // Channels that are not last have their statistics reshaped to broadcast.
  Value vector = skipReshape(mean);
  std::optional<SmallVector<int64_t>> axes = matchBatchMean(vector);
  if (!axes) {
    site.mean.moving = mean;
    site.variance.moving = variance;
    return site;
  }
  site.channelsFirst = *llvm::max_element(*axes) >= int64_t(axes->size());
  if (site.channelsFirst && vector == mean) {
    // A moving average is a vector, which cannot take the place of these.
    site.mean.batch = mean;
    site.variance.batch = variance;
    return site;
  }
  site.mean = findMovingAverage(vector, node);
  site.variance = findMovingAverage(skipReshape(variance), node);
  return site;
}

/// The matrix that `tensor` presents as an image of one pixel, or null.
static Value matchOnePixel(Value tensor, bool channelsFirst) {
  NodeOp reshape = matchAny(tensor, {"Reshape"}, 2);
  if (!reshape)
    return {};
  FailureOr<Tensor> shape = readConst(reshape.getOperand(1));
  if (failed(shape) || shape->size() != 4 || shape->getInt(2) != 1 ||
      shape->getInt(channelsFirst ? 3 : 1) != 1)
    return nullptr;
  return reshape.getOperand(0);
}

/// Finds the layer before the norm, and tells whether their channels agree.
static bool matchLayer(NormSite &site) {
  Value matrix = matchOnePixel(site.input, site.channelsFirst);
  if (matrix) {
    // The folded copy stays a matrix, which only a reshape can take instead.
    if (!llvm::all_of(site.norm.getResult(0).getUsers(), [](Operation *user) {
          auto node = dyn_cast<NodeOp>(user);
          return node && node.getNumResults() > 0 &&
                 (node.is("Reshape") || node.is("Shape"));
        }))
      return false;
    site.input = matrix;
    site.isReshaped = true;
    site.channelsFirst = false;
  }
  Value tensor = skipCopies(site.input);
  if (NodeOp bias = matchAny(tensor, {"BiasAdd"}, 2)) {
    site.layerBias = bias.getOperand(1);
    tensor = bias.getOperand(0);
  }
  if ((site.batchToSpace = matchAny(tensor, {"BatchToSpaceND"}, 3)))
    tensor = site.batchToSpace.getOperand(0);
  site.layer =
      matchAny(tensor, {"Conv2D", "DepthwiseConv2dNative", "MatMul"}, 2);
  return site.layer && isChannelsFirst(site.layer) == site.channelsFirst &&
         (!matrix || site.layer.is("MatMul"));
}

std::optional<NormSite> qat::matchNorm(NodeOp node) {
  std::optional<NormSite> site = matchFusedNorm(node);
  bool isFused = site.has_value();
  if (!isFused)
    site = matchUnfusedNorm(node);
  // The parameters of such a norm are no plain vectors, so it does not fold.
  if (site && !isFused && site->channelsFirst)
    return site;
  if (site && !matchLayer(*site))
    site->layer = nullptr;
  return site;
}
