#include "Effects.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/NormSites.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

using namespace mlir;
using namespace mlir::qat;

void Effects::addConstant(NodeOp constant, NodeOp variable) {
  constants[constant] = variable;
}

void Effects::addUpdate(NodeOp state, NodeOp writer) {
  updates.push_back({state, writer});
}

void Effects::addCauses(Operation *node, ValueRange more) {
  llvm::append_range(causes[node], more);
}

void Effects::bypass(Value port) {
  if (!updates.empty() && causes.contains(port.getDefiningOp()))
    for (Operation *user : port.getUsers())
      addCauses(user, port);
}

/// The operands on which the values of `port` depend.
static ValueRange getSources(OpResult port) {
  Operation *node = port.getOwner();
  if (hasTrait(node, NodeTrait::Forwards) &&
      node->getNumOperands() == node->getNumResults())
    return node->getOperands().slice(port.getResultNumber(), 1);
  return node->getOperands();
}

NodeOp Effects::findVariable(Value tensor) const {
  using enum NodeTrait;
  constexpr size_t kMostTensors = 32;
  SmallVector<Value> reached(tensor ? 1 : 0, tensor);
  for (size_t i = 0; i < std::min(reached.size(), kMostTensors); ++i) {
    auto node = reached[i].getDefiningOp<NodeOp>();
    if (!node || isVariable(node))
      return node;
    if (NodeOp variable = constants.lookup(node))
      return variable;
    if (hasTrait(node, Forwards | Merge))
      llvm::append_range(reached, getSources(cast<OpResult>(reached[i])));
    else if (hasTrait(node, ReadsVariable | WritesVariable | Switch | Enter |
                                Clamps | Reshapes) ||
             node.is("Cast"))
      llvm::append_range(reached, node.getOperands().take_front(1));
  }
  return nullptr;
}

/// The gradients, and all that is computed from them.
static SetVector<Operation *> findLearningNodes(GraphOp graph) {
  SetVector<Operation *> nodes(llvm::from_range, findBackwardNodes(graph));
  for (size_t visited = 0; visited < nodes.size(); ++visited)
    nodes.insert_range(nodes[visited]->getUsers());
  return nodes;
}

/// TensorFlow itself finds its counters of steps by their names. An optimizer
/// of Keras has one of its own, which counts along with its updates.
static bool countsSteps(NodeOp variable, bool learns) {
  StringRef name = getStorageName(variable);
  auto dtype = variable.lookup<TypeAttr>("dtype");
  auto shape = variable.lookup<ShapeAttr>("shape");
  bool isCounter = dtype && isa<IntegerType>(dtype.getValue()) && shape &&
                   !shape.getUnranked() && shape.getSizes().empty();
  bool isNamed = llvm::is_contained({"global_step", "fake_quantization_step"},
                                    name.substr(name.rfind('/') + 1));
  return learns ? isNamed || isCounter : isNamed && isCounter;
}

/// The storage names of the variables that training keeps up to date.
llvm::StringSet<> Effects::findTrainingState(GraphOp graph) const {
  llvm::StringSet<> names;
  auto add = [&](ValueRange tensors) {
    for (Value tensor : tensors)
      if (NodeOp variable = findVariable(tensor))
        names.insert(getStorageName(variable));
  };
  for (Operation &op : *graph.getBody()) {
    auto node = dyn_cast<NodeOp>(op);
    if (isFakeQuantizer(&op))
      add(op.getOperands().drop_front().take_front(2));
    else if (std::optional<NormSite> site =
                 node ? matchNorm(node) : std::nullopt)
      add(SmallVector<Value>{site->mean.moving, site->variance.moving});
  }
  SetVector<Operation *> learning = findLearningNodes(graph);
  auto isLearnt = [&](Update update) {
    return learning.contains(update.writer);
  };
  bool learns = llvm::any_of(updates, isLearnt);
  for (Update update : updates)
    if (isLearnt(update) || countsSteps(update.state, learns))
      names.insert(getStorageName(update.state));
  return names;
}

/// The nodes on whose values the outputs depend, through data or through a
/// branch that was taken or a loop that was unrolled.
DenseSet<Operation *>
Effects::findSources(ArrayRef<Value> outputs,
                     const llvm::StringSet<> &trained) const {
  DenseSet<Operation *> nodes;
  SetVector<Value> reached(outputs.begin(), outputs.end());
  for (size_t visited = 0; visited < reached.size(); ++visited) {
    auto port = cast<OpResult>(reached[visited]);
    reached.insert_range(getSources(port));
    if (!nodes.insert(port.getOwner()).second)
      continue;
    reached.insert_range(causes.lookup(port.getOwner()));
    // The branch that was not taken might update the variable in a later call.
    if (NodeOp variable = constants.lookup(port.getOwner());
        variable && !trained.contains(getStorageName(variable)))
      reached.insert_range(causes.lookup(variable));
  }
  return nodes;
}

LogicalResult Effects::check(GraphOp graph, ArrayRef<Value> outputs,
                             ArrayRef<Operation *> needed, bool requireFrozen,
                             llvm::StringSet<> &lasting) const {
  if (updates.empty())
    return success();
  llvm::StringSet<> trained = findTrainingState(graph), bound;
  DenseSet<Operation *> sources = findSources(outputs, trained);
  DenseSet<Operation *> stays(needed.begin(), needed.end());
  // A predicate may reach the outputs by control edges alone.
  bool hasBranches = llvm::any_of(needed, isControlNode);
  for (auto [constant, variable] : constants)
    if (sources.contains(constant) || (hasBranches && stays.contains(constant)))
      bound.insert(getStorageName(variable));
  // The update of a reference gives the new value, so it is a read too.
  for (auto [state, writer] : updates)
    if (sources.contains(writer) && isVariable(state) &&
        getVariableValue(state))
      bound.insert(getStorageName(state));

  for (auto [state, writer] : updates) {
    StringRef name = getStorageName(state);
    bool losesUpdate = stays.contains(state) && !stays.contains(writer) &&
                       !(requireFrozen && isVariable(state));
    if (trained.contains(name) || !(bound.contains(name) || losesUpdate))
      continue;
    bool isKnown = hasTrait(writer, NodeTrait::WritesVariable |
                                        NodeTrait::WritesContainer);
    if (isKnown && bound.contains(name)) {
      lasting.insert(name);
      continue;
    }
    return emitError(state.getLoc(), "the outputs depend on this ")
           << (isVariable(state) ? "variable" : "resource") << ", and '"
           << writer.getNodeName() << (isKnown ? "' updates" : "' may update")
           << " it in each call; only a variable with a stored value can last "
              "from call to call, through TensorFlow's own updates";
  }
  return success();
}
