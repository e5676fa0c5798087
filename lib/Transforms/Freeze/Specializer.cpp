// The sweep, and the conditionals that it decides.

#include "Specializer.h"

#include "Frames.h"
#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/GraphTranslator.h"

using namespace mlir;
using namespace mlir::qat;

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

Value Specializer::findDeath(Operation *node) const {
  bool needsOne = hasTrait(node, NodeTrait::Merge);
  Value predicate;
  for (Value port : node->getOperands()) {
    if (deadPorts.contains(port))
      predicate = deadPorts.lookup(port);
    else if (needsOne && !closesLoop(port.getDefiningOp()))
      return nullptr;
  }
  if (!needsOne)
    for (Operation *source : getControlInputs(node))
      predicate = deadNodes.lookup_or(source, predicate);
  return predicate;
}

Tensor Specializer::getPredicate(Value tensor) {
  DenseSet<Value> seen;
  while (!analysis.isConstant(tensor) && seen.insert(tensor).second) {
    auto port = cast<OpResult>(tensor);
    auto node = dyn_cast<NodeOp>(port.getOwner());
    if (hasTrait(node, NodeTrait::Forwards) &&
        node.getNumOperands() == node.getNumResults())
      tensor = node.getOperand(port.getResultNumber());
    else if (node && node.getNumOperands() > 0 &&
             (entersConstant(node) || isSwitch(node)))
      tensor = node.getOperand(0);
  }
  return analysis.getConstant(tensor);
}

void Specializer::resolveSwitch(NodeOp node) {
  Tensor predicate = getPredicate(node.getOperand(1));
  if (predicate.size() != 1 || node.getNumResults() != 2)
    return;
  bool taken = predicate.getInt(0);
  Value data = node.getOperand(0);
  deadPorts[node.getResult(!taken)] = node.getOperand(1);
  if (NodeOp variable = handles.lookup(data)) {
    effects.addCauses(variable, node.getOperand(1));
    node.getResult(taken).replaceAllUsesWith(data);
  }
  rewriteAsIdentity(node, {data, data});
}

void Specializer::resolveMerge(NodeOp node) {
  SmallVector<Value> live;
  int32_t position = 0;
  for (auto [index, operand] : llvm::enumerate(node.getOperands())) {
    if (Value predicate = deadPorts.lookup(operand)) {
      effects.addCauses(node, predicate);
      continue;
    }
    live.push_back(operand);
    position = index;
  }
  if (live.empty() || live.size() == node.getNumOperands() ||
      node.getNumResults() != 2)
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

/// Inlines the branch of an `If` or `Case`, if its predicate is known.
FailureOr<bool> Specializer::resolveBranch(NodeOp node) {
  Tensor predicate = getPredicate(node.getOperand(0));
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
  addCauses(node, node.getOperand(0));
  if (failed(inliner.inlineFunction(node, function,
                                    node.getOperands().drop_front())))
    return failure();
  return true;
}

/// Whether TensorFlow ties the nodes of a branch or a loop to such a node.
static bool isPivot(Operation *op) {
  using enum NodeTrait;
  auto node = dyn_cast<NodeOp>(op);
  return hasTrait(op, Merge | Switch | Enter | LoopCondition) ||
         (node && node.is("Identity"));
}

/// Only the control edges that tie a node to a branch or to a loop stay.
void Specializer::keepGuards(Operation *op) {
  SmallVector<Attribute> kept;
  for (Operation *source : getControlInputs(op))
    if (guarded.contains(source) &&
        (isPivot(source) || op->getNumOperands() == 0))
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
// The sweep
//===----------------------------------------------------------------------===//

FailureOr<bool> Specializer::visit(Operation *op) {
  if (Value predicate = findDeath(op)) {
    deadNodes[op] = predicate;
    for (Value port : op->getResults())
      deadPorts[port] = predicate;
    return false;
  }
  auto node = dyn_cast<NodeOp>(op);
  if (llvm::Error error =
          node ? checkOperandCount(node) : llvm::Error::success())
    return emitError(op->getLoc())
           << node.getOpName() << ": " << toString(std::move(error));
  if (node && unfuse(node, index))
    return true;
  if (isSwitch(node)) {
    if (Value value = getValue(node.getOperand(1)))
      node.setOperand(1, value);
    resolveSwitch(node);
  } else if (isMerge(node)) {
    resolveMerge(node);
  } else if (node &&
             (hasTrait(node, NodeTrait::HasDefault) || node.is("Print")) &&
             node.getNumResults() == 1) {
    rewriteAsIdentity(node, node.getOperand(0));
  } else if (node && isVariable(node)) {
    bindVariable(node);
  }
  if (node)
    followHandles(node);
  bindOperands(op);
  if (hasTrait(node, NodeTrait::Conditional)) {
    FailureOr<bool> inlined = resolveBranch(node);
    if (failed(inlined) || *inlined)
      return inlined;
  }
  if (hasTrait(node, NodeTrait::Loop)) {
    FailureOr<bool> unrolled = unrollWhile(node);
    if (failed(unrolled) || *unrolled)
      return unrolled;
  }
  if (hasTrait(node, NodeTrait::Conditional | NodeTrait::Loop)) {
    if (failed(lowerControl(node, index, inliner)))
      return failure();
    return true;
  }
  if (node)
    followList(node);
  keepGuards(op);
  if (node)
    findUpdates(node);
  return false;
}

LogicalResult Specializer::sweep(ArrayRef<Value> tensors) {
  return sweepNodes(llvm::map_to_vector(
      tensors, [](Value tensor) { return tensor.getDefiningOp(); }));
}

LogicalResult Specializer::sweepNodes(SmallVector<Operation *> roots) {
  SmallVector<Operation *> stack;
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
      if (hasTrait(node, NodeTrait::Exit) &&
          failed(unrollFrame(cast<NodeOp>(node))))
        return failure();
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
  return success();
}

LogicalResult Specializer::run(ArrayRef<Value> outputs) {
  if (failed(sweep(outputs)))
    return failure();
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

LogicalResult Specializer::perform(Operation *root) {
  performsUpdates = true;
  return sweepNodes({root});
}

LogicalResult qat::specializeGraph(GraphOp graph, NodeIndex &index,
                                   Inliner &inliner, Effects &effects,
                                   ArrayRef<Value> outputs, bool unrolls) {
  return Specializer(graph, index, inliner, effects, unrolls).run(outputs);
}
