// The steps of freezing that keep loops, branches and state.

#ifndef QAT_LIB_TRANSFORMS_FREEZE_FRAMES_H
#define QAT_LIB_TRANSFORMS_FREEZE_FRAMES_H

#include "Steps.h"
#include "qat/TensorFlow/ControlFlow.h"

namespace mlir::qat {

/// Spells a `While`, `If` or `Case` in the primitives of TensorFlow 1, and
/// leaves `site` as an identity of the results.
LogicalResult lowerControl(NodeOp site, NodeIndex &index, Inliner &inliner);

/// Makes a constant of each variable that the loop of `condition` only passes
/// on, as a `While` does with all that its body reads.
void hoistInvariants(NodeOp condition, NodeIndex &index);

/// Ties nodes to scopes, by control edges.
class Pivots {
public:
  explicit Pivots(NodeIndex &index) : index(index) {}

  void anchor(Operation *node, const Scope *scope);
  /// An identity of `tensor` in `scope`.
  Value bringInto(Value tensor, const Scope *scope, Operation *user);

private:
  Operation *getPivot(const Scope *scope);

  NodeIndex &index;
  DenseMap<const Scope *, Operation *> pivots;
};

/// Brings `nodes` into the form of `kStructuredAttr`, if their loops and
/// branches are proper ones.
void structureGraph(GraphOp graph, NodeIndex &index,
                    ArrayRef<Operation *> nodes);

/// Turns the reads and updates among `nodes` of the variables with the storage
/// names `names` into data that flows from a `kStateOp` back to it.
LogicalResult threadState(NodeIndex &index, ArrayRef<Operation *> nodes,
                          ArrayRef<Value> outputs,
                          const llvm::StringSet<> &names);

/// Makes a node that reads a resource variable read `value`, and tells whether
/// it was one.
bool readResource(NodeOp node, Value value, NodeIndex &index);

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_FREEZE_FRAMES_H
