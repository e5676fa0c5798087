// However a batch norm is spelled, at inference it is a run of ops that each
// scale or shift the channels by constants.

#include "../Leftovers.h"
#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Rewrite.h"

namespace mlir::qat {
#define GEN_PASS_DEF_FOLDBATCHNORMPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

namespace {

using ChannelValues = std::vector<double>;

/// A layer, and the function `y * scale + shift` of the ops that follow it.
struct Fold {
  NodeOp layer;
  LayerWeights layout;
  ChannelValues scale, shift;
  bool channelsFirst = false;
  /// The ops to replace, each with the position of its data operand.
  SmallVector<std::pair<NodeOp, unsigned>> steps;
  bool scales = false;

  int64_t getNumChannels() const { return std::ssize(scale); }
  void multiply(const ChannelValues &factors) {
    scales = true;
    for (auto [a, b, factor] : llvm::zip_equal(scale, shift, factors))
      a *= factor, b *= factor;
  }
  void add(const ChannelValues &terms, double sign = 1) {
    for (auto [b, term] : llvm::zip_equal(shift, terms))
      b += sign * term;
  }
};

class Folder {
public:
  Folder(GraphOp graph, const Dataflow &flow)
      : flow(flow), analysis(graph), index(graph), leftovers(*graph.getBody()) {
  }

  void run();

private:
  std::optional<Fold> match(NodeOp layer);
  bool keepsChannels(NodeOp node, const Fold &fold);
  std::optional<ChannelValues> readVector(Value tensor, const Fold &fold);
  std::optional<ChannelValues> readBroadcast(Value tensor, int64_t rank,
                                             const Fold &fold);
  bool absorbNorm(NodeOp node, Fold &fold);
  bool absorbArithmetic(NodeOp node, unsigned position, int64_t rank,
                        Fold &fold);
  void apply(const Fold &fold);

  const Dataflow &flow;
  GraphAnalysis analysis;
  NodeIndex index;
  Leftovers leftovers;
};

} // namespace

/// A constant with one value in all, or one per channel.
std::optional<ChannelValues> Folder::readVector(Value tensor,
                                                const Fold &fold) {
  int64_t channels = fold.getNumChannels();
  Tensor constant = analysis.getConstant(tensor);
  if (!constant || (constant.size() != 1 && constant.size() != channels))
    return std::nullopt;
  ChannelValues values(channels);
  for (int64_t channel = 0; channel < channels; ++channel)
    values[channel] = constant.getFloat(channel % constant.size());
  if (!llvm::all_of(values, [](double value) { return std::isfinite(value); }))
    return std::nullopt;
  return values;
}

/// The same, for a constant that is broadcast to a tensor of `rank` axes.
std::optional<ChannelValues> Folder::readBroadcast(Value tensor, int64_t rank,
                                                   const Fold &fold) {
  TensorType type = analysis.getType(tensor);
  if (!type.hasRank() || type.getRank() > rank)
    return std::nullopt;
  int64_t channelAxis = type.getRank() - (fold.channelsFirst ? rank - 1 : 1);
  for (auto [axis, size] : llvm::enumerate(type.getShape()))
    if (size != 1 && static_cast<int64_t>(axis) != channelAxis)
      return std::nullopt;
  return readVector(tensor, fold);
}

bool Folder::absorbNorm(NodeOp node, Fold &fold) {
  bool global = !hasTrait(node, NodeTrait::FusedNorm);
  auto training = node.lookup<BoolAttr>("is_training");
  if (!global && (!training || training.getValue()))
    return false;
  auto read = [&](unsigned position) {
    return readVector(node->getOperand(position), fold);
  };
  auto gamma = read(global ? 4 : 1), beta = read(global ? 3 : 2);
  auto mean = read(global ? 1 : 3), variance = read(global ? 2 : 4);
  if (!gamma || !beta || !mean || !variance)
    return false;
  auto epsilon =
      node.lookup<FloatAttr>(global ? "variance_epsilon" : "epsilon");
  auto scaled = node.lookup<BoolAttr>("scale_after_normalization");
  for (auto [factor, spread] : llvm::zip_equal(*gamma, *variance)) {
    if (scaled && !scaled.getValue())
      factor = 1;
    factor /= std::sqrt(spread + (epsilon ? epsilon.getValueAsDouble() : 1e-4));
    if (!std::isfinite(factor))
      return false;
  }
  fold.add(*mean, -1);
  fold.multiply(*gamma);
  fold.add(*beta);
  return true;
}

bool Folder::absorbArithmetic(NodeOp node, unsigned position, int64_t rank,
                              Fold &fold) {
  ChannelValues minusOne(fold.getNumChannels(), -1);
  if (hasTrait(node, NodeTrait::Negates))
    return fold.multiply(minusOne), true;
  if (node->getNumOperands() != 2)
    return false;
  auto values = readBroadcast(node->getOperand(1 - position), rank, fold);
  if (!values)
    return false;
  if (hasTrait(node, NodeTrait::Adds)) {
    fold.add(*values);
  } else if (hasTrait(node, NodeTrait::Subtracts)) {
    fold.add(*values, -1);
    if (position == 1)
      fold.multiply(minusOne);
  } else if (hasTrait(node, NodeTrait::Multiplies)) {
    fold.multiply(*values);
  } else if (hasTrait(node, NodeTrait::Divides) && position == 0 &&
             !llvm::is_contained(*values, 0)) {
    for (double &value : *values)
      value = 1 / value;
    fold.multiply(*values);
  } else {
    return false;
  }
  return true;
}

/// Whether `node` moves elements about, but none to another channel.
bool Folder::keepsChannels(NodeOp node, const Fold &fold) {
  if (hasTrait(node, NodeTrait::Forwards))
    return true;
  if (fold.channelsFirst ||
      !hasTrait(node, NodeTrait::Reshapes | NodeTrait::FromBatch))
    return false;
  TensorType type = analysis.getType(node->getResult(0));
  return type.hasRank() && type.getRank() >= 2 &&
         type.getShape().back() == fold.getNumChannels();
}

std::optional<Fold> Folder::match(NodeOp layer) {
  LayerWeights layout = *getLayerWeights(layer);
  Value weights = layer->getOperand(layout.operand);
  TensorType type = analysis.getType(weights);
  if (!analysis.isConstant(weights) || !type.hasStaticShape() ||
      type.getRank() < -layout.channelAxis || type.getNumElements() == 0 ||
      !isa<FloatType>(type.getElementType()))
    return std::nullopt;
  int64_t channels =
      ShapedType::getNumElements(type.getShape()
                                     .take_back(-layout.channelAxis)
                                     .take_front(layout.channelAxisCount));
  Fold fold{layer, layout, ChannelValues(channels, 1), ChannelValues(channels),
            isChannelsFirst(layer)};

  int64_t rank = type.getRank();
  for (Value tensor = layer->getResult(0);
       tensor.hasOneUse() && !flow.isOutput(tensor) && !flow.isInput(tensor);) {
    unsigned position = tensor.use_begin()->getOperandNumber();
    auto node = dyn_cast<NodeOp>(tensor.use_begin()->getOwner());
    if (!node || node->getNumResults() == 0 ||
        llvm::any_of(node->getResults().drop_front(),
                     [&](Value v) { return !v.use_empty(); }))
      break;
    if (TensorType known = analysis.getType(tensor); known.hasRank())
      rank = known.getRank();
    tensor = node->getResult(0);
    if (position == 0 && keepsChannels(node, fold))
      continue;

    bool alongChannels =
        position == 0 && isChannelsFirst(node) == fold.channelsFirst;
    std::optional<ChannelValues> bias;
    if (getRole(node) == OpRole::Bias && alongChannels &&
        (bias = readVector(node->getOperand(1), fold)))
      fold.add(*bias);
    else if (getRole(node) == OpRole::Norm
                 ? !alongChannels || !absorbNorm(node, fold)
                 : !absorbArithmetic(node, position, rank, fold))
      break;
    fold.steps.emplace_back(node, position);
    // Only the last step's name and control edges survive.
    if (leftovers.isPinned(node) || node.getAfterAttr())
      break;
  }
  if (!fold.scales && fold.steps.size() < 2)
    return std::nullopt;
  return fold;
}

void Folder::apply(const Fold &fold) {
  NodeOp layer = fold.layer;
  OpOperand &edge = layer->getOpOperand(fold.layout.operand);
  Tensor weights = analysis.getConstant(edge.get());
  int64_t channels = fold.getNumChannels();
  OpBuilder builder(layer);
  auto createConst = [&](const Twine &name, const Tensor &value,
                         NodeOp beside) {
    NodeOp node = index.createConst(builder, name, value);
    node.setDeviceAttr(beside.getDeviceAttr());
    return node->getResult(0);
  };

  if (fold.scales) {
    int64_t inner = ShapedType::getNumElements(weights.getShape().take_back(
        -fold.layout.channelAxis - fold.layout.channelAxisCount));
    Tensor folded(weights.getType(), weights.getShape());
    for (int64_t i = 0, size = weights.size(); i < size; ++i)
      folded.setFloat(i,
                      weights.getFloat(i) * fold.scale[i / inner % channels]);
    leftovers.add(edge.get());
    edge.set(
        createConst(layer.getNodeName() + "/folded_weights", folded, layer));
  }

  for (auto [node, position] : ArrayRef(fold.steps).drop_back()) {
    node->getResult(0).replaceAllUsesWith(node->getOperand(position));
    leftovers.add(node->getResult(0));
  }
  auto [last, position] = fold.steps.back();
  Tensor bias(weights.getType(), channels);
  for (int64_t channel = 0; channel < channels; ++channel)
    bias.setFloat(channel, fold.shift[channel]);
  builder.setInsertionPoint(last);
  Type dtype = getElementType(builder.getContext(), weights.getType());
  NodeOp sum = index.createNode(
      builder, last.getNodeName(), "BiasAdd",
      {last->getOperand(position),
       createConst(last.getNodeName() + "/folded_bias", bias, last)},
      dtype, {{"T", TypeAttr::get(dtype)}});
  if (fold.channelsFirst)
    sum.assign("data_format", builder.getStringAttr("NCHW"));
  for (Value operand : last->getOperands())
    leftovers.add(operand);
  analysis.forget(last);
  index.replace(last, sum);
}

void Folder::run() {
  std::vector<Fold> folds;
  for (Operation *op : flow.getOps()) {
    auto layer = dyn_cast<NodeOp>(op);
    // A new constant would lie outside the frame of a loop.
    if (!layer || getRole(layer) != OpRole::Layer || flow.isInLoop(op) ||
        !flow.isActivation(op->getResult(0)))
      continue;
    if (std::optional<Fold> fold = match(layer))
      folds.push_back(std::move(*fold));
  }
  for (const Fold &fold : folds)
    apply(fold);
  leftovers.erase();
}

LogicalResult qat::foldBatchNorms(GraphOp graph) {
  FailureOr<Dataflow> flow = Dataflow::analyze(*graph.getBody());
  if (failed(flow))
    return failure();
  Folder(graph, *flow).run();
  return success();
}

namespace {

struct FoldBatchNormPass : qat::impl::FoldBatchNormPassBase<FoldBatchNormPass> {
  using Base::Base;

  void runOnOperation() override {
    if (mode != "eval" && mode != "train") {
      emitError(getOperation().getLoc(), "unknown mode '")
          << mode << "'; expected eval or train";
      return signalPassFailure();
    }
    bool training = mode == "train";
    ResourceReleaser releaser(getOperation());
    for (GraphOp graph : getOperation().getOps<GraphOp>())
      if ((!training && failed(foldBatchNorms(graph))) ||
          failed(foldNormsForTraining(graph, {.training = training})))
        return signalPassFailure();
    releaser.release();
  }
};

} // namespace
