// One sweep, producers first, that settles all that depends on variables and
// predicates. Nodes change in place, and before any of their users is seen.

#ifndef QAT_LIB_TRANSFORMS_FREEZE_SPECIALIZER_H
#define QAT_LIB_TRANSFORMS_FREEZE_SPECIALIZER_H

#include "Steps.h"

#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/GraphOrder.h"
#include "qat/Analysis/OpTable.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qat {

inline bool isSwitch(NodeOp node) {
  return isAnyOf(node, {"Switch", "RefSwitch"});
}

inline bool isEnter(NodeOp node) {
  return isAnyOf(node, {"Enter", "RefEnter"});
}

inline bool isMerge(NodeOp node) {
  return isAnyOf(node, {"Merge", "RefMerge"});
}

/// Longer loops and lists stay as they are.
constexpr int64_t kMaxUnrolledSteps = 2048;

class Specializer {
public:
  Specializer(GraphOp graph, NodeIndex &index, Inliner &inliner)
      : index(index), inliner(inliner), analysis(graph) {}

  LogicalResult run(ArrayRef<Value> outputs);

  /// The names of the constants made, with those of their variables.
  SmallVector<std::pair<std::string, std::string>> constants;

private:
  using List = SmallVector<Value, 0>;
  struct Frame;
  using Step = function_ref<FailureOr<SmallVector<Value>>(ArrayRef<Value> state,
                                                          int64_t step)>;

  /// Visits the nodes that `tensors` need. Only a nested loop nests calls.
  LogicalResult sweep(ArrayRef<Value> tensors);
  /// Whether the node has new producers, which must be seen before it again.
  FailureOr<bool> visit(Operation *node);
  SmallVector<Operation *> getControlInputs(Operation *node) const;

  // Conditionals.
  bool isDead(Operation *node) const;
  void resolveSwitch(NodeOp node);
  void resolveMerge(NodeOp node);
  FailureOr<bool> resolveBranch(NodeOp node);
  void keepGuards(Operation *node);

  // Variables.
  void bindVariable(NodeOp variable);
  void forwardVariable(NodeOp node, Value value);
  void readResource(NodeOp node, Value value);
  void bindOperands(Operation *node);

  // Loops.
  FailureOr<bool> unroll(SmallVector<Value> &state, Step test, Step advance);
  FailureOr<bool> unrollWhile(NodeOp node);
  LogicalResult unrollFrame(NodeOp exit);
  SmallVector<Value> copyStep(const Frame &frame, ArrayRef<Value> state,
                              ArrayRef<Value> results, const Twine &suffix);

  // Tensor lists and arrays.
  void followList(NodeOp node);
  void writeList(NodeOp node);
  void readList(NodeOp node);
  std::optional<SmallVector<int64_t>> getPositions(Value tensor);
  std::optional<int64_t> getPosition(Value tensor);
  std::optional<List> unpack(NodeOp user, Value tensor);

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
  /// For a list, or the flow of an array, its elements; null where unwritten.
  DenseMap<Value, std::shared_ptr<List>> lists;
  /// The `LoopCond` nodes of the v1 loops already tried.
  DenseSet<Operation *> triedLoops;
  unsigned loopDepth = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_FREEZE_SPECIALIZER_H
