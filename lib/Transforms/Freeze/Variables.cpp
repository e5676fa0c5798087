// Makes the readers of variables read constants.

#include "Frames.h"
#include "Specializer.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"

using namespace mlir;
using namespace mlir::qat;

/// The tensor that holds the value behind `handle`, or null.
Value Specializer::getValue(Value handle) const {
  if (NodeOp variable = performsUpdates ? handles.lookup(handle) : nullptr)
    if (auto last = assignments.find(getStorageName(variable));
        last != assignments.end())
      return last->second.value;
  return values.lookup(handle);
}

void Specializer::bindVariable(NodeOp variable) {
  ElementsAttr value = getVariableValue(variable);
  if (!value || variable.getNumResults() != 1)
    return;
  NodeOp constant =
      createConst(index, variable, variable.getNodeName() + "/frozen", value);
  values[variable.getResult(0)] = constant.getResult(0);
  effects.addConstant(constant, variable);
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

static void answerIsInitialized(NodeOp node, bool answer) {
  auto type = RankedTensorType::get({}, IntegerType::get(node.getContext(), 1));
  rewriteAsConst(node, DenseElementsAttr::get(type, answer));
}

/// Whether the init op asks if a variable is set, before anything has set it.
bool Specializer::findsUnset(NodeOp node) const {
  if (!performsUpdates || !hasTrait(node, NodeTrait::InspectsVariable) ||
      !getElementTypeOrSelf(node.getResult(0)).isInteger(1))
    return false;
  NodeOp variable = handles.lookup(node.getOperand(0));
  return variable && !assignments.contains(getStorageName(variable));
}

bool qat::readResource(NodeOp node, Value value, NodeIndex &index) {
  Builder builder(node.getContext());
  auto typeOf = [](Value tensor) {
    return TypeAttr::get(getElementTypeOrSelf(tensor));
  };
  if (hasTrait(node, NodeTrait::ReadsVariable)) {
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
  } else if (hasTrait(node, NodeTrait::InspectsVariable)) {
    answerIsInitialized(node, true);
  } else {
    return false;
  }
  return true;
}

void Specializer::bindOperands(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  Value first = op->getNumOperands() ? getValue(op->getOperand(0)) : Value();
  if (first && (isSwitch(node) || isEnter(node)))
    return forwardVariable(node, first);
  if (first && node && node.getNumResults() == 1)
    readResource(node, first, index);
  else if (node && node.getNumResults() == 1 && findsUnset(node))
    answerIsInitialized(node, false);
  bool passesReference = node && node.is("RefIdentity");
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = getValue(operand.get());
    unsigned position = operand.getOperandNumber();
    if (!value || (position == 0 && hasTrait(op, NodeTrait::WritesVariable)))
      continue;
    if (!isa<ResourceType>(getElementTypeOrSelf(operand.get())) &&
        !passesReference)
      operand.set(value);
    else if ((passesReference || hasTrait(op, NodeTrait::Forwards)) &&
             position < op->getNumResults())
      values[op->getResult(position)] = value;
  }
}
