#include "CompatibleSchemes.h"
#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

using namespace mlir;
using namespace mlir::qat;

bool qat::isLayerOp(StringRef opName) {
  const OpRow *row = lookupOp(opName);
  return (row && row->role == OpRole::Layer) ||
         llvm::is_contained({"Einsum", "SparseMatMul"}, opName);
}

static bool isLayer(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return node && isLayerOp(node.getOpName());
}

/// Whether `op` is an expanded fold's choice of a batch or a moving statistic.
static bool isBatchStatistic(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return node && node.is("Select") && getInferenceValue(node) &&
         matchNode(node.getInputs().back(), "Mean");
}

FailureOr<TrainingGraph> TrainingGraph::analyze(GraphOp graph) {
  FailureOr<SmallVector<Operation *>> order = sortTopologically(graph);
  if (failed(order))
    return failure();
  TrainingGraph model;
  model.graph = graph;
  model.order = std::move(*order);
  model.backward = findBackwardNodes(graph);
  model.loops = findLoopNodes(graph);
  model.superseded = findSupersededLayers(graph);

  for (Operation *op : model.order) {
    Facts own;
    // The predicate of a conditional chooses a value, but is no part of it.
    bool isSwitch = op->getNumResults() > 0 &&
                    matchAny(op->getResult(0), {"Switch", "RefSwitch"}, 2);
    for (Value operand : op->getOperands().drop_back(isSwitch)) {
      Facts other = model.getFacts(operand);
      own = {own.data || other.data, own.variable || other.variable,
             own.noise || other.noise, std::max(own.depth, other.depth)};
    }
    if (auto node = dyn_cast<NodeOp>(op)) {
      if (isVariable(node))
        own.variable = true;
      else if (node.getOpName().contains("Random"))
        own = {.noise = true};
      else if (getRole(node) == OpRole::Shape)
        own = {};
      else if (node.getNumOperands() == 0)
        own.data = !node.is("Const");
      own.data |= node.is("PlaceholderWithDefault");
      own.depth += isLayer(op);
      // A keep probability may be fed, and a mask is noise all the same.
      own.noise &= own.depth == 0 && !own.variable;
    }
    // Batch statistics belong to the parameters that they stand in for.
    if (isa<FoldNormOp>(op) || isBatchStatistic(op))
      own = {.variable = true};
    model.facts[op] = own;
  }

  for (Operation *op : llvm::reverse(model.order))
    if (!model.isBackward(op) && (model.leadsToLayer(op) || isLayer(op)))
      for (Value operand : op->getOperands())
        model.beforeLayer.insert(operand.getDefiningOp());
  return model;
}

/// Whether `node` may follow the last layer of a model, and be part of it.
static bool finishesLayer(NodeOp node, const TrainingGraph &model) {
  auto isComputed = [&](Value tensor) {
    return model.dependsOnVariable(tensor) || model.dependsOnData(tensor);
  };
  OpRole role = getRole(node);
  auto isProduct = [](Value tensor) { return isLayer(tensor.getDefiningOp()); };
  if (role == OpRole::Sum && !node.is("Sub") &&
      llvm::any_of(node.getInputs(), isProduct))
    return true;
  // Any other sum or product with a constant, or of activations, may be a loss.
  if (role == OpRole::Sum || (role == OpRole::Product && node.is("Mul")))
    return !node.is("Sub") && llvm::all_of(node.getInputs(), isComputed) &&
           (role == OpRole::Sum ||
            node.getOperand(1).getDefiningOp<FoldNormOp>() ||
            getInferenceValue(node));
  // An observer flattens its tensor, and takes the extremes.
  auto isExtreme = [](Operation *op) {
    auto reduction = dyn_cast<NodeOp>(op);
    return reduction && (reduction.is("Min") || reduction.is("Max"));
  };
  if (isExtreme(node) || (node.is("Reshape") && !node->use_empty() &&
                          llvm::all_of(node->getUsers(), isExtreme)))
    return false;
  if (node.is("Mean") && node.getNumOperands() == 2) {
    FailureOr<Tensor> axes = readConst(node.getOperand(1));
    return succeeded(axes) && axes->size() == 2 &&
           !llvm::is_contained(axes->toInts(), 0);
  }
  return node.is("AvgPool") || getInferenceValue(node) ||
         llvm::is_contained({OpRole::Bias, OpRole::Norm, OpRole::Activation,
                             OpRole::Identity, OpRole::Movement, OpRole::Join,
                             OpRole::Quantizer},
                            role);
}

SmallVector<Value> TrainingGraph::findModelOutputs() const {
  SetVector<Operation *> members;
  auto isKnown = [&](Value tensor) {
    return !dependsOnData(tensor) || members.contains(tensor.getDefiningOp());
  };
  for (Operation *op : order) {
    auto node = dyn_cast<NodeOp>(op);
    if (op->getNumResults() == 0 || isBackward(op) || isSuperseded(op))
      continue;
    // A quantizer's range may come from anywhere.
    if (isLayer(op) || leadsToLayer(op) ||
        (isFakeQuantizer(op) && isKnown(op->getOperand(0))) ||
        (llvm::all_of(op->getOperands(), isKnown) &&
         (!node || finishesLayer(node, *this))))
      members.insert(op);
  }
  SmallVector<Value> outputs;
  for (Operation *op : members)
    if (getDepth(op) > 0 && !leadsToLayer(op) && !isInLoop(op) &&
        llvm::none_of(op->getUsers(),
                      [&](Operation *user) { return members.contains(user); }))
      outputs.push_back(op->getResult(0));
  return outputs;
}

std::string TrainingGraph::findObstacle(NodeOp node) const {
  if (isInLoop(node))
    return "it lies in a loop";
  auto dtype = node.lookup<TypeAttr>("T");
  if (dtype && !isa<FloatType>(dtype.getValue()))
    return "it computes in " + getDTypeName(dtype.getValue());
  return "";
}
