// The sweep, and the conditionals that it decides.

#include "Specializer.h"

#include "qat/Analysis/GraphTranslator.h"
#include "qat/Dialect/Constants.h"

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
        isAnyOf(source, {"Identity", "Merge", "Switch", "Enter", "LoopCond"}))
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
  if (node && unfuse(node, index))
    return true;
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
  if (isAnyOf(node, {"While", "StatelessWhile"})) {
    FailureOr<bool> unrolled = unrollWhile(node);
    if (failed(unrolled) || *unrolled)
      return unrolled;
  }
  if (node)
    followList(node);
  keepGuards(op);
  return false;
}

LogicalResult Specializer::sweep(ArrayRef<Value> tensors) {
  SmallVector<Operation *> stack, roots;
  for (Value tensor : tensors)
    roots.push_back(tensor.getDefiningOp());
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
      if (auto exit = dyn_cast<NodeOp>(node);
          isAnyOf(exit, {"Exit"}) && failed(unrollFrame(exit)))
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

FailureOr<SmallVector<std::pair<std::string, std::string>>>
qat::specializeGraph(GraphOp graph, NodeIndex &index, Inliner &inliner,
                     ArrayRef<Value> outputs) {
  Specializer specializer(graph, index, inliner);
  if (failed(specializer.run(outputs)))
    return failure();
  return std::move(specializer.constants);
}
