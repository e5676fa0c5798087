// One sweep, producers first, that settles all that depends on variables and
// predicates. Nodes change in place, and before any of their users is seen.

#include "Steps.h"

#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/GraphTranslator.h"
#include "qat/Dialect/Constants.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

static bool isAnyOf(NodeOp node, ArrayRef<StringRef> opNames) {
  return node && llvm::is_contained(opNames, node.getOpName());
}

static bool isSwitch(NodeOp node) {
  return isAnyOf(node, {"Switch", "RefSwitch"});
}

static bool isEnter(NodeOp node) {
  return isAnyOf(node, {"Enter", "RefEnter"});
}

static bool isMerge(NodeOp node) {
  return isAnyOf(node, {"Merge", "RefMerge"});
}

static bool closesLoop(Operation *node) {
  return isAnyOf(dyn_cast<NodeOp>(node), {"NextIteration", "RefNextIteration"});
}

static bool updatesVariable(NodeOp node) {
  return node &&
         llvm::any_of(ArrayRef<StringRef>{"Assign", "Apply", "SparseApply",
                                          "Scatter", "CountUpTo"},
                      [&](StringRef prefix) {
                        return node.getOpName().starts_with(prefix);
                      });
}

namespace {
class Specializer {
public:
  Specializer(GraphOp graph, NodeIndex &index, Inliner &inliner)
      : index(index), inliner(inliner), analysis(graph) {}

  LogicalResult run(ArrayRef<Value> outputs);

  SmallVector<std::pair<std::string, std::string>> constants;

private:
  SmallVector<Operation *> getControlInputs(Operation *node) const;
  /// Whether the node has new producers, which must be seen before it again.
  FailureOr<bool> visit(Operation *node);
  bool isDead(Operation *node) const;
  void resolveSwitch(NodeOp node);
  void resolveMerge(NodeOp node);
  FailureOr<bool> resolveBranch(NodeOp node);
  void bindVariable(NodeOp variable);
  void forwardVariable(NodeOp node, Value value);
  void readResource(NodeOp node, Value value);
  void bindOperands(Operation *node);
  void keepGuards(Operation *node);

  NodeIndex &index;
  Inliner &inliner;
  GraphAnalysis analysis;
  DenseMap<Operation *, bool> finished;
  /// The untaken ports of switches, and the nodes that never run.
  DenseSet<Value> deadPorts;
  DenseSet<Operation *> deadNodes;
  /// The nodes in or after a v1 conditional or loop that stays.
  DenseSet<Operation *> guarded;
  /// For a variable's handle or reference, the tensor that holds its value.
  DenseMap<Value, Value> values;
};
} // namespace

SmallVector<Operation *> Specializer::getControlInputs(Operation *node) const {
  ArrayAttr after = cast<NodeInterface>(node).getAfterAttr();
  if (!after)
    return {};
  return llvm::map_to_vector(
      after.getAsValueRange<StringAttr>(),
      [&](StringRef name) { return index.lookupNode(name); });
}

//===----------------------------------------------------------------------===//
// Conditionals
//===----------------------------------------------------------------------===//

bool Specializer::isDead(Operation *node) const {
  auto isDeadPort = [&](Value port) { return deadPorts.contains(port); };
  if (isMerge(dyn_cast<NodeOp>(node)))
    return llvm::all_of(node->getOperands(), [&](Value port) {
      return isDeadPort(port) || closesLoop(port.getDefiningOp());
    });
  return llvm::any_of(node->getOperands(), isDeadPort) ||
         llvm::any_of(getControlInputs(node), [&](Operation *source) {
           return deadNodes.contains(source);
         });
}

void Specializer::resolveSwitch(NodeOp node) {
  Tensor predicate = analysis.getConstant(node.getOperand(1));
  if (predicate.size() != 1 || node.getNumResults() != 2)
    return;
  bool taken = predicate.getInt(0);
  Value data = node.getOperand(0);
  deadPorts.insert(node.getResult(!taken));
  if (values.contains(data))
    node.getResult(taken).replaceAllUsesWith(data);
  rewriteAsIdentity(node, {data, data});
}

void Specializer::resolveMerge(NodeOp node) {
  SmallVector<Value> live;
  int32_t position = 0;
  for (auto [index, operand] : llvm::enumerate(node.getOperands())) {
    if (deadPorts.contains(operand))
      continue;
    live.push_back(operand);
    position = index;
  }
  if (live.size() == node.getNumOperands() || node.getNumResults() != 2)
    return;
  Builder builder(node.getContext());
  if (live.size() > 1) {
    node->setOperands(live);
    node.assign("N", builder.getI64IntegerAttr(live.size()));
    return;
  }
  auto value = DenseElementsAttr::get(
      RankedTensorType::get({}, builder.getI32Type()), position);
  NodeOp which =
      createConst(index, node, node.getNodeName() + "/value_index", value);
  rewriteAsIdentity(node, {live.front(), which.getResult(0)});
}

/// Inlines the branch of an `If` or `Case` whose predicate is known.
FailureOr<bool> Specializer::resolveBranch(NodeOp node) {
  Tensor predicate = analysis.getConstant(node.getOperand(0));
  if (!predicate)
    return false;
  Attribute branch;
  if (node.getOpName().ends_with("If")) {
    bool taken = predicate.getRank() == 0 ? predicate.getFloat(0) != 0
                                          : predicate.size() != 0;
    branch = node.lookup(taken ? "then_branch" : "else_branch");
  } else if (auto all = node.lookup<ArrayAttr>("branches");
             all && !all.empty() && predicate.size() == 1) {
    branch = all[std::min<uint64_t>(predicate.getInt(0), all.size() - 1)];
  }
  auto function = dyn_cast_or_null<FuncAttr>(branch);
  if (!function)
    return emitError(node.getLoc())
           << node.getOpName() << ": the taken branch is not a function";
  if (failed(inliner.inlineFunction(node, function,
                                    node.getOperands().drop_front())))
    return failure();
  return true;
}

/// Only the control edges that tie a node to a branch or to a loop stay.
void Specializer::keepGuards(Operation *op) {
  SmallVector<Attribute> kept;
  for (Operation *source : getControlInputs(op))
    if (guarded.contains(source) &&
        isAnyOf(dyn_cast<NodeOp>(source),
                {"Identity", "Merge", "Switch", "Enter", "LoopCond"}))
      kept.push_back(cast<NodeInterface>(source).getNodeNameAttr());
  cast<NodeInterface>(op).setAfterAttr(
      kept.empty() ? nullptr : ArrayAttr::get(op->getContext(), kept));
  auto node = dyn_cast<NodeOp>(op);
  if (!kept.empty() || isSwitch(node) || isEnter(node) ||
      llvm::any_of(op->getOperands(), [&](Value operand) {
        return guarded.contains(operand.getDefiningOp());
      }))
    guarded.insert(op);
}

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

void Specializer::bindVariable(NodeOp variable) {
  ElementsAttr value = getVariableValue(variable);
  if (!value || variable.getNumResults() != 1)
    return;
  NodeOp constant =
      createConst(index, variable, variable.getNodeName() + "/frozen", value);
  values[variable.getResult(0)] = constant.getResult(0);
  constants.emplace_back(constant.getNodeName(), variable.getNodeName());
}

/// Takes the value along the same way into a branch or a loop as its handle.
void Specializer::forwardVariable(NodeOp node, Value value) {
  OpBuilder builder(node);
  SmallVector<Value> operands(node.getOperands());
  operands.front() = value;
  Type dtype = getElementTypeOrSelf(value);
  NodeOp twin =
      index.createNode(builder, node.getNodeName() + "/frozen",
                       isSwitch(node) ? "Switch" : "Enter", operands,
                       SmallVector<Type>(node.getNumResults(), dtype));
  twin.setAttrsAttr(node.getAttrsAttr());
  twin.assign("T", TypeAttr::get(dtype));
  guarded.insert(twin);
  finished[twin] = true;
  for (auto [handle, port] : llvm::zip(node.getResults(), twin.getResults()))
    values[handle] = port;
}

void Specializer::readResource(NodeOp node, Value value) {
  Builder builder(node.getContext());
  auto typeOf = [](Value tensor) {
    return TypeAttr::get(getElementTypeOrSelf(tensor));
  };
  if (node.is("ReadVariableOp")) {
    for (Operation *source : getControlInputs(node))
      if (updatesVariable(dyn_cast<NodeOp>(source)) &&
          source->getNumOperands() != 0 &&
          values.lookup(source->getOperand(0)) == value)
        emitWarning(node.getLoc(), "reads the stored value, without the update "
                                   "by '")
            << getNodeName(source) << "'";
    rewriteAsIdentity(node, value);
  } else if (node.is("VariableShape")) {
    rewriteNode(
        node, "Shape", value,
        {{"T", typeOf(value)}, {"out_type", typeOf(node.getResult(0))}});
  } else if (node.is("ResourceGatherNd")) {
    rewriteNode(
        node, "GatherNd", {value, node.getOperand(1)},
        {{"Tparams", typeOf(value)}, {"Tindices", typeOf(node.getOperand(1))}});
  } else if (node.is("ResourceGather")) {
    auto batchAxes = node.lookup<IntegerAttr>("batch_dims");
    if (!batchAxes || !batchAxes.getType().isSignlessInteger(64))
      batchAxes = builder.getI64IntegerAttr(0);
    NodeOp axis = createConst(
        index, node, node.getNodeName() + "/axis",
        DenseElementsAttr::get(RankedTensorType::get({}, builder.getI64Type()),
                               batchAxes));
    axis.setAfterAttr(node.getAfterAttr());
    rewriteNode(node, "GatherV2",
                {value, node.getOperand(1), axis.getResult(0)},
                {{"Tparams", typeOf(value)},
                 {"Tindices", typeOf(node.getOperand(1))},
                 {"Taxis", typeOf(axis.getResult(0))},
                 {"batch_dims", batchAxes}});
  } else if (isAnyOf(node, {"VarIsInitializedOp", "IsVariableInitialized"})) {
    rewriteAsConst(node,
                   DenseElementsAttr::get(
                       RankedTensorType::get({}, builder.getI1Type()), true));
  }
}

void Specializer::bindOperands(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  Value first =
      op->getNumOperands() ? values.lookup(op->getOperand(0)) : Value();
  if (first && (isSwitch(node) || isEnter(node)))
    return forwardVariable(node, first);
  if (first && node && node.getNumResults() == 1)
    readResource(node, first);
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = values.lookup(operand.get());
    unsigned position = operand.getOperandNumber();
    if (!value || (position == 0 && updatesVariable(node)))
      continue;
    if (!isa<ResourceType>(getElementTypeOrSelf(operand.get())) &&
        !isAnyOf(node, {"RefIdentity"}))
      operand.set(value);
    else if (isAnyOf(node, {"Identity", "IdentityN", "RefIdentity"}) &&
             position < op->getNumResults())
      values[op->getResult(position)] = value;
  }
}

//===----------------------------------------------------------------------===//
// The sweep
//===----------------------------------------------------------------------===//

FailureOr<bool> Specializer::visit(Operation *op) {
  if (isDead(op)) {
    deadNodes.insert(op);
    deadPorts.insert_range(op->getResults());
    return false;
  }
  auto node = dyn_cast<NodeOp>(op);
  if (llvm::Error error =
          node ? checkOperandCount(node) : llvm::Error::success())
    return emitError(op->getLoc())
           << node.getOpName() << ": " << toString(std::move(error));
  if (isSwitch(node)) {
    if (Value value = values.lookup(node.getOperand(1)))
      node.setOperand(1, value);
    resolveSwitch(node);
  } else if (isMerge(node)) {
    resolveMerge(node);
  } else if (isAnyOf(node, {"PlaceholderWithDefault", "Print"}) &&
             node.getNumResults() == 1) {
    rewriteAsIdentity(node, node.getOperand(0));
  } else if (node && isVariable(node)) {
    bindVariable(node);
  }
  bindOperands(op);
  if (isAnyOf(node, {"If", "StatelessIf", "Case", "StatelessCase"})) {
    FailureOr<bool> inlined = resolveBranch(node);
    if (failed(inlined) || *inlined)
      return inlined;
  }
  keepGuards(op);
  return false;
}

LogicalResult Specializer::run(ArrayRef<Value> outputs) {
  SmallVector<Operation *> stack,
      roots = llvm::map_to_vector(
          outputs, [](Value output) { return output.getDefiningOp(); });
  auto enqueue = [&](Operation *node) {
    if (!finished.contains(node))
      (closesLoop(node) ? roots : stack).push_back(node);
  };
  while (!stack.empty() || !roots.empty()) {
    if (stack.empty())
      stack.push_back(roots.pop_back_val());
    Operation *node = stack.back();
    auto [state, fresh] = finished.try_emplace(node, false);
    if (fresh) {
      for (Value operand : node->getOperands())
        enqueue(operand.getDefiningOp());
      llvm::for_each(getControlInputs(node), enqueue);
    } else if (std::exchange(state->second, true)) {
      stack.pop_back();
    } else if (FailureOr<bool> again = visit(node); failed(again)) {
      return failure();
    } else if (*again) {
      finished.erase(node);
    }
  }

  for (Value output : outputs) {
    if (deadPorts.contains(output))
      return emitError(output.getLoc(), "output '")
             << getTensorName(output) << "' lies in a branch that is not taken";
    // A variable that is fetched keeps its name, and reads its own value.
    auto node = output.getDefiningOp<NodeOp>();
    if (values.contains(output) && isVariable(node) && !node.is("VarHandleOp"))
      rewriteAsIdentity(node, values.lookup(output));
  }
  return success();
}

FailureOr<SmallVector<std::pair<std::string, std::string>>>
qat::specializeGraph(GraphOp graph, NodeIndex &index, Inliner &inliner,
                     ArrayRef<Value> outputs) {
  Specializer specializer(graph, index, inliner);
  if (failed(specializer.run(outputs)))
    return failure();
  return std::move(specializer.constants);
}
