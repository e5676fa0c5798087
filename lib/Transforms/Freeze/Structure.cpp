// Lets constants out of loops and branches, so that the layers there read their
// weights as any other layer does, and keeps only the control edges that tie a
// node to its scope.

#include "Frames.h"
#include "qat/TensorFlow/GraphTranslator.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;

Operation *Pivots::getPivot(const Scope *scope) {
  if (scope->isFrame())
    return scope->variables.front().merge;
  if (Operation *known = pivots.lookup(scope))
    return known;
  NodeOp gate = scope->gate;
  if (scope->isBody()) {
    gate = scope->parent->variables.front().branch;
  } else {
    gate = createLike(index, gate, gate.getNodeName() + "/gate", "Switch",
                      {gate.getOperand(1), gate.getOperand(1)});
    anchor(gate, scope->parent);
  }
  return pivots[scope] = createLike(index, gate, gate.getNodeName() + "/pivot",
                                    "Identity", gate.getResult(scope->side));
}

void Pivots::anchor(Operation *node, const Scope *scope) {
  if (scope->parent)
    await(node, getPivot(scope));
}

Value Pivots::bringInto(Value tensor, const Scope *scope, Operation *user) {
  NodeOp identity =
      createLike(index, user, getNodeName(user) + "/input", "Identity", tensor);
  anchor(identity, scope);
  return identity.getResult(0);
}

/// Whether the node gives the same wherever and however often it runs.
static bool isMovable(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return GraphTranslator::canTranslate(op) ||
         (node && getRole(node) == OpRole::Quantizer);
}

namespace {

class Structurer {
public:
  Structurer(const ControlFlow &flow, NodeIndex &index)
      : flow(flow), pivots(index) {}

  void release(Operation *node);
  void anchor(Operation *node);

private:
  const Scope *getScopeByData(Value tensor) const {
    return moved.lookup_or(tensor, flow.getScope(tensor));
  }

  const ControlFlow &flow;
  Pivots pivots;
  DenseSet<Value> constants;
  /// The constant that a `Switch` or an `Enter` passes on.
  DenseMap<Value, Value> bypassed;
  /// The scope of each tensor that is free to leave its own.
  DenseMap<Value, const Scope *> moved;
  /// Those of the operands of a branch's `Merge`, as they were.
  DenseMap<OpOperand *, const Scope *> sides;
};

} // namespace

void Structurer::release(Operation *node) {
  cast<NodeInterface>(node).setAfterAttr(nullptr);
  bool joins = hasTrait(node, NodeTrait::Merge) && !LoopVariable::match(node);
  for (OpOperand &edge : node->getOpOperands()) {
    if (joins)
      sides[&edge] = flow.getScope(edge.get());
    edge.set(bypassed.lookup_or(edge.get(), edge.get()));
  }
  auto isConstant = [&](Value tensor) { return constants.contains(tensor); };
  if (isMovable(node) && llvm::all_of(node->getOperands(), isConstant))
    constants.insert_range(node->getResults());
  else if ((entersConstant(node) || hasTrait(node, NodeTrait::Switch)) &&
           isConstant(node->getOperand(0)))
    for (Value port : node->getResults())
      bypassed[port] = node->getOperand(0);
}

void Structurer::anchor(Operation *node) {
  if (hasTrait(node, NodeTrait::Merge | NodeTrait::Exit) ||
      entersConstant(node)) {
    for (OpOperand &edge : node->getOpOperands())
      if (const Scope *side = sides.lookup(&edge);
          side && side != getScopeByData(edge.get()))
        edge.set(pivots.bringInto(edge.get(), side, node));
    return;
  }
  const Scope *reached = flow.getRoot();
  for (Value operand : node->getOperands())
    if (const Scope *scope = getScopeByData(operand); reached->contains(scope))
      reached = scope;
  const Scope *own = flow.getScope(node);
  if (hasTrait(node, NodeTrait::Enter))
    own = own->parent;
  if (!isMovable(node)) {
    if (reached != own)
      pivots.anchor(node, own);
    return;
  }
  // The ports of an `IdentityN` part ways when it is bypassed.
  bool forwards = hasTrait(node, NodeTrait::Forwards) &&
                  node->getNumOperands() == node->getNumResults();
  for (OpResult port : node->getResults()) {
    const Scope *scope =
        forwards ? getScopeByData(node->getOperand(port.getResultNumber()))
                 : reached;
    moved[port] = scope;
  }
}

void qat::structureGraph(GraphOp graph, NodeIndex &index,
                         ArrayRef<Operation *> nodes) {
  std::optional<ControlFlow> flow =
      llvm::expectedToOptional(ControlFlow::analyze(nodes, index));
  if (!flow)
    return;
  Structurer structurer(*flow, index);
  for (Operation *node : flow->getOrder())
    structurer.release(node);
  for (Operation *node : flow->getOrder())
    structurer.anchor(node);
  graph->setAttr(kStructuredAttr, UnitAttr::get(graph.getContext()));
}
