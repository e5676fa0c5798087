// Follows the handles of variables to the nodes that change them.

#include "Specializer.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"

using namespace mlir;
using namespace mlir::qat;

static bool isResource(NodeOp variable) {
  return isa<ResourceType>(getElementTypeOrSelf(variable.getResult(0)));
}

void Specializer::followHandles(NodeOp node) {
  using enum NodeTrait;
  if (isVariable(node) && node.getNumResults() == 1)
    handles[node.getResult(0)] = node;
  for (auto [position, operand] : llvm::enumerate(node.getOperands())) {
    NodeOp variable = handles.lookup(operand);
    if (!variable)
      continue;
    // Any other op reads a reference, and so takes a snapshot.
    if (position == 0 && (hasTrait(node, Switch | Enter | WritesVariable) ||
                          node.is("RefIdentity"))) {
      for (Value port : node.getResults())
        if (!isResource(variable) || !hasTrait(node, WritesVariable))
          handles[port] = variable;
    } else if (isResource(variable) && hasTrait(node, Forwards) &&
               position < node.getNumResults()) {
      handles[node.getResult(position)] = variable;
    }
  }
}

void Specializer::addCauses(NodeOp node, ValueRange causes) {
  effects.addCauses(node, causes);
  for (Value operand : node.getOperands())
    if (NodeOp variable = handles.lookup(operand))
      effects.addCauses(variable, causes);
}

/// What the variable holds after `writer`; null if that is not constant.
Value Specializer::computeUpdate(NodeOp writer) {
  if (guarded.contains(writer) || writer.getNumOperands() != 2)
    return nullptr;
  Value next = writer.getOperand(1);
  if (!hasTrait(writer, NodeTrait::Assigns)) {
    bool adds = writer.getOpName().starts_with("AssignAdd");
    Value old = getValue(writer.getOperand(0));
    if (!old || !(adds || writer.getOpName().starts_with("AssignSub")))
      return nullptr;
    OpBuilder builder(writer);
    Type dtype = getElementTypeOrSelf(old);
    next = index
               .createNode(builder, writer.getNodeName() + "/sum",
                           adds ? "AddV2" : "Sub", {old, next}, dtype,
                           {{"T", TypeAttr::get(dtype)}})
               .getResult(0);
  }
  ElementsAttr value = analysis.getConstantAttr(next);
  return value ? createConst(index, writer, writer.getNodeName() + "/value",
                             value)
                     .getResult(0)
               : Value();
}

void Specializer::findUpdates(NodeOp node) {
  using enum NodeTrait;
  if (hasTrait(node, WritesContainer) && node.getNumOperands() != 0)
    if (auto container = node.getOperand(0).getDefiningOp<NodeOp>())
      effects.addUpdate(container, node);
  for (auto [position, operand] : llvm::enumerate(node.getOperands())) {
    NodeOp variable = handles.lookup(operand);
    if (!variable)
      continue;
    // An unknown op may do anything with a resource.
    bool writes =
        isResource(variable)
            ? !hasTrait(node, ReadsVariable | GathersVariable |
                                  InspectsVariable | Forwards | Switch | Enter)
            : position == 0 && hasTrait(node, WritesVariable);
    if (!writes)
      continue;
    effects.addUpdate(variable, node);
    if (performsUpdates) {
      Assignment assignment{node, computeUpdate(node)};
      assignments[getStorageName(variable)] = assignment;
    }
  }
}
