// Makes the readers of variables read constants.

#include "Specializer.h"

#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

static bool updatesVariable(NodeOp node) {
  return node &&
         llvm::any_of(ArrayRef<StringRef>{"Assign", "Apply", "SparseApply",
                                          "Scatter", "CountUpTo"},
                      [&](StringRef prefix) {
                        return node.getOpName().starts_with(prefix);
                      });
}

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
