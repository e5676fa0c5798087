// What placement and calibration need to know of loops, branches and state.

#include "qat/Quantization/Placement/GraphInterface.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// The nodes that read `state` and lead to its next value, if any of them
/// computes. A state that only delays its input gathers no errors.
static SmallVector<Operation *> findCycle(Operation *state) {
  Operation *next = state->getOperand(0).getDefiningOp();
  SetVector<Operation *> readers, cycle;
  readers.insert(state);
  for (size_t visited = 0; visited < readers.size(); ++visited)
    if (!isAnyOf(readers[visited], {kNextStateOp}))
      readers.insert_range(readers[visited]->getUsers());
  cycle.insert(next);
  bool computes = false;
  for (size_t visited = 0; visited < cycle.size(); ++visited) {
    auto node = dyn_cast<NodeOp>(cycle[visited]);
    using enum OpRole;
    computes |= node && !isFlowOp(node) &&
                !llvm::is_contained({Identity, Movement, Join}, getRole(node));
    for (Value operand : cycle[visited]->getOperands())
      if (Operation *source = operand.getDefiningOp();
          readers.contains(source) && source != state)
        cycle.insert(source);
  }
  return computes ? llvm::to_vector(cycle) : SmallVector<Operation *>{next};
}

void qat::outlineRecurrence(const ControlFlow &flow, GraphOutline &outline) {
  Recurrence &found = outline.recurrence;
  DenseSet<Operation *> needed(outline.order.begin(), outline.order.end());
  outline.order = llvm::filter_to_vector(
      flow.getOrder(), [&](Operation *node) { return needed.contains(node); });
  outline.inLoops.clear();
  for (Operation *node : outline.order) {
    using enum NodeTrait;
    bool isInLoop = flow.getScope(node)->getFrame()->isFrame();
    if (isInLoop || hasTrait(node, Exit | ReadsList | WritesList) ||
        isState(node))
      found.recurrent.insert(node);
    if (hasTrait(node, Merge) || isState(node))
      found.merging.insert(node);
    if (isState(node)) {
      found.hasState = true;
      found.recurrent.insert_range(findCycle(node));
    }
    if (closesLoop(node) || hasTrait(node, LoopCondition))
      found.fedBack.push_back(node->getOperand(0));
    if (hasTrait(node, Switch))
      (isInLoop ? found.fedBack : found.predicates)
          .push_back(node->getOperand(1));
    for (Value tensor : node->getResults()) {
      if (flow.isNested(tensor))
        found.nested.insert(tensor);
      if (flow.isList(tensor))
        found.lists.insert(tensor);
    }
  }
}
