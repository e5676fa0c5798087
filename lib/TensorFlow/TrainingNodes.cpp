#include "qat/TensorFlow/TrainingNodes.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TrainingOps.h"
#include "qat/TensorFlow/NormSites.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;

NodeOp qat::matchAny(Value tensor, ArrayRef<StringRef> opNames,
                     unsigned operands) {
  auto node = tensor.getDefiningOp<NodeOp>();
  return node && node.getNumOperands() == operands &&
                 llvm::is_contained(opNames, node.getOpName())
             ? node
             : nullptr;
}

static Value skip(Value tensor, StringRef opName) {
  NodeOp node = matchAny(tensor, opName, 1);
  return node ? node.getOperand(0) : tensor;
}

bool qat::isFakeQuantizer(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  if (!node)
    return isa<FakeQuantOp>(op);
  return hasTrait(node, NodeTrait::FakeQuantizes) &&
         node.getNumOperands() > 0 && node.getNumResults() > 0;
}

/// The quantized input of the conditional that contrib builds for a delay.
static Value matchContribDelay(NodeOp merge) {
  if (!merge.is("Merge") || merge.getNumOperands() != 2)
    return nullptr;
  NodeOp early = matchAny(merge.getOperand(0), {"Switch"}, 2);
  NodeOp late = matchAny(merge.getOperand(1), {"Switch"}, 2);
  if (!early || !late || early.getOperand(1) != late.getOperand(1) ||
      !matchAny(skip(late.getOperand(1), "Identity"), {"GreaterEqual"}, 2))
    return nullptr;
  Operation *quantizer = late.getOperand(0).getDefiningOp();
  return isFakeQuantizer(quantizer) &&
                 quantizer->getOperand(0) == early.getOperand(0)
             ? late.getOperand(0)
             : Value();
}

Value qat::getInferenceValue(NodeOp node) {
  if (node.getNumResults() == 0)
    return nullptr;
  auto position = node.lookup<IntegerAttr>(kInferenceInputAttr);
  if (!position)
    return matchContribDelay(node);
  uint64_t operand = position.getValue().getLimitedValue();
  return operand < node.getNumOperands() ? node.getOperand(operand) : Value();
}

Operation *qat::getProducingQuantizer(Value tensor) {
  tensor = skip(tensor, "Cast");
  if (auto node = tensor.getDefiningOp<NodeOp>())
    if (Value quantized = getInferenceValue(node))
      tensor = quantized;
  Operation *producer = tensor.getDefiningOp();
  return producer && isFakeQuantizer(producer) ? producer : nullptr;
}

std::optional<StoredBound> qat::findStoredBound(OpOperand &bound) {
  // A bound may pass through a copy and a limit on its way.
  constexpr int kLongestPath = 3;
  OpOperand *edge = &bound;
  for (int step = 0; step < kLongestPath; ++step) {
    auto node = edge->get().getDefiningOp<NodeOp>();
    if (!node)
      break;
    if (isVariable(node))
      return StoredBound{node, edge};
    if (node.getNumOperands() == 0)
      break;
    if (hasTrait(node, NodeTrait::Assigns | NodeTrait::Forwards |
                           NodeTrait::ReadsVariable)) {
      auto variable = node.getOperand(0).getDefiningOp<NodeOp>();
      if (variable && isVariable(variable))
        return StoredBound{variable, edge};
    }
    if (!hasTrait(node, NodeTrait::Forwards) && !node.is("Minimum"))
      break;
    edge = &node->getOpOperand(0);
  }
  return std::nullopt;
}

/// The variance in `Rsqrt(variance + epsilon)`, or null.
static Value matchInverseDeviation(Value tensor) {
  NodeOp root = matchAny(tensor, {"Rsqrt"}, 1);
  NodeOp sum = root ? matchTrait(root.getOperand(0), NodeTrait::Adds) : nullptr;
  return sum ? sum.getOperand(0) : Value();
}

namespace {

/// Follows tensors to their users in the forward pass.
struct ForwardUsers {
  /// The first result of a user that is the op `wanted`, or has that trait.
  /// Null if there is none, or if the tensor is null.
  template <typename Wanted>
  Value find(Value tensor, Wanted wanted) const {
    if (tensor)
      for (Operation *user : tensor.getUsers())
        if (!backward.contains(user) && user->getNumResults() > 0 &&
            matches(user->getResult(0), wanted))
          return user->getResult(0);
    return nullptr;
  }
  static bool matches(Value tensor, NodeTrait trait) {
    return matchTrait(tensor, trait);
  }
  static bool matches(Value tensor, StringRef unaryOp) {
    return matchAny(tensor, unaryOp, 1);
  }

  /// What `tensor` is multiplied by, or null.
  Value findFactor(Value tensor) const {
    Value product = find(tensor, NodeTrait::Multiplies);
    if (!product)
      return nullptr;
    Operation *op = product.getDefiningOp();
    return op->getOperand(op->getOperand(0) == tensor ? 1 : 0);
  }

  DenseSet<Operation *> backward;
};

} // namespace

/// Matches the fold whose correction is `ratio`, of two inverse deviations.
static std::optional<ContribFold> matchContribFold(NodeOp ratio,
                                                   const ForwardUsers &users) {
  Value scale = users.find(ratio.getResult(0), "Identity");
  Value factor = users.find(scale, "Reciprocal");
  // With a freeze delay, a conditional chooses between the factor and 1.
  if (Value branch = users.find(factor, NodeTrait::Switch))
    factor = users.find(branch, NodeTrait::Merge);
  ContribFold fold{.batchMean = users.findFactor(ratio.getOperand(1)),
                   .batchVariance = matchInverseDeviation(ratio.getOperand(1)),
                   .movingMean = users.findFactor(ratio.getOperand(0)),
                   .movingVariance = matchInverseDeviation(ratio.getOperand(0)),
                   .uncorrected = users.findFactor(factor),
                   .corrected =
                       users.find(users.find(factor, NodeTrait::Multiplies),
                                  NodeTrait::Adds)};
  if (!fold.batchMean || !fold.movingMean || !fold.corrected)
    return std::nullopt;
  return fold;
}

SmallVector<ContribFold> qat::findContribFolds(GraphOp graph) {
  std::optional<ForwardUsers> users;
  SmallVector<ContribFold> folds;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    if (node.getNumResults() != 1 ||
        !matchTrait(node.getResult(0), NodeTrait::Divides) ||
        !llvm::all_of(node.getInputs(), [](Value factor) {
          return bool(matchInverseDeviation(factor));
        }))
      continue;
    if (!users)
      users = {findBackwardNodes(graph)};
    if (std::optional<ContribFold> fold = matchContribFold(node, *users))
      folds.push_back(*fold);
  }
  return folds;
}

/// The tensors that the weights of a folded layer may have been made from.
static SmallVector<Value> getFoldedFactors(Value weights) {
  // Per-channel quantizers stand between two changes of layout.
  auto skipLayout = [](Value tensor) {
    for (int step = 0; step < 2; ++step)
      if (NodeOp node = matchAny(tensor, {"Reshape", "Transpose"}, 2))
        tensor = node.getOperand(0);
    return tensor;
  };
  if (Operation *quantizer = getProducingQuantizer(skipLayout(weights)))
    weights = skipLayout(quantizer->getOperand(0));
  if (auto fold = weights.getDefiningOp<FoldNormOp>())
    return {fold.getWeights()};
  SmallVector<Value> factors;
  if (NodeOp product = matchTrait(weights, NodeTrait::Multiplies))
    for (Value factor : product.getInputs()) {
      factors.push_back(factor);
      if (NodeOp inner = matchTrait(factor, NodeTrait::Multiplies))
        llvm::append_range(factors, inner.getInputs());
    }
  return factors;
}

DenseSet<Operation *> qat::findSupersededLayers(GraphOp graph) {
  using Operands = std::pair<Value, Value>;
  SmallVector<std::pair<Operation *, Operands>> layers;
  DenseSet<Operands> folded;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    std::optional<LayerWeights> weights = getLayerWeights(node);
    if (!weights)
      continue;
    Value data = node.getOperand(getDataOperands(node).front());
    Value kernel = node.getOperand(weights->operand);
    layers.push_back({node, {data, kernel}});
    for (Value factor : getFoldedFactors(kernel))
      folded.insert({data, factor});
  }
  DenseSet<Operation *> candidates, superseded;
  for (auto [layer, operands] : layers)
    if (folded.contains(operands))
      candidates.insert(layer);
  if (candidates.empty())
    return superseded;

  // A model may well use weights both plain and scaled. What tells a fold is
  // that the norm's result has lost its consumers.
  DenseSet<Operation *> backward = findBackwardNodes(graph);
  auto isUnused = [&](Value tensor) {
    return llvm::all_of(tensor.getUsers(), [&](Operation *user) {
      return backward.contains(user);
    });
  };
  for (NodeOp node : graph.getOps<NodeOp>()) {
    std::optional<NormSite> site = matchNorm(node);
    if (site && candidates.contains(site->layer) &&
        (site->isReshaped || isUnused(node.getResult(0))))
      superseded.insert(site->layer);
  }
  return superseded;
}

/// Whether a scope of `name` is one that TensorFlow gives to gradients:
/// `gradients`, perhaps numbered, or the name of a node with `_grad` appended.
static bool hasGradientScope(StringRef name, const NodeIndex &index) {
  if (!name.contains("grad"))
    return false;
  for (size_t start = 0, end = name.find('/'); end != StringRef::npos;
       start = end + 1, end = name.find('/', start)) {
    StringRef scope = name.slice(start, end).rtrim("0123456789");
    if (scope == "gradients" || scope == "gradients_" ||
        scope == "gradient_tape")
      return true;
    StringRef forward = name.take_front(end);
    if (forward.consume_back("_grad"))
      while (!(forward = forward.split('/').second).empty())
        if (index.lookupNode(forward))
          return true;
  }
  return false;
}

bool qat::isOptimizerStep(NodeOp node) {
  return hasTrait(node, NodeTrait::Optimizes);
}

DenseSet<Operation *> qat::findBackwardNodes(GraphOp graph) {
  NodeIndex index(graph);
  DenseSet<Operation *> backward;
  for (NodeOp node : graph.getOps<NodeOp>())
    if (isOptimizerStep(node) || hasGradientScope(node.getNodeName(), index))
      backward.insert(node);
  return backward;
}

DenseSet<Operation *> qat::findLoopNodes(GraphOp graph) {
  DenseSet<Operation *> inside;
  SmallVector<Operation *> pending;
  auto spread = [&](auto getNeighbours, auto isBarrier) {
    while (!pending.empty())
      for (Operation *next : getNeighbours(pending.pop_back_val()))
        if (!isBarrier(next) && inside.insert(next).second)
          pending.push_back(next);
  };
  auto isEnter = [](Operation *op) { return hasTrait(op, NodeTrait::Enter); };
  for (Operation &op : *graph.getBody())
    if (isEnter(&op) && inside.insert(&op).second)
      pending.push_back(&op);
  spread([](Operation *op) { return op->getUsers(); },
         [](Operation *op) { return hasTrait(op, NodeTrait::Exit); });

  // What follows an inner loop, or a constant, is found from its consumers.
  llvm::copy_if(inside, std::back_inserter(pending), std::not_fn(isEnter));
  spread(
      [](Operation *op) {
        return llvm::map_range(op->getOperands(), [](Value operand) {
          return operand.getDefiningOp();
        });
      },
      isEnter);
  return inside;
}
