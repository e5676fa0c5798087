// One sweep, producers first, that settles all that depends on variables and
// predicates. Nodes change in place, and before any of their users is seen.

#ifndef QAT_LIB_TRANSFORMS_FREEZE_SPECIALIZER_H
#define QAT_LIB_TRANSFORMS_FREEZE_SPECIALIZER_H

#include "Steps.h"

#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qat {

inline bool isSwitch(NodeOp node) { return hasTrait(node, NodeTrait::Switch); }
inline bool isEnter(NodeOp node) { return hasTrait(node, NodeTrait::Enter); }
inline bool isMerge(NodeOp node) { return hasTrait(node, NodeTrait::Merge); }

inline SmallVector<Type> getResultDTypes(NodeOp node) {
  return llvm::map_to_vector(node.getResults(), [](Value result) {
    return getElementTypeOrSelf(result);
  });
}

/// Longer loops and lists stay as they are.
constexpr int64_t kMaxUnrolledSteps = 2048;

class Specializer {
public:
  Specializer(GraphOp graph, NodeIndex &index, Inliner &inliner,
              Effects &effects, bool unrolls)
      : index(index), inliner(inliner), effects(effects), analysis(graph),
        unrolls(unrolls) {}

  LogicalResult run(ArrayRef<Value> outputs);

  /// Runs `root` once, in one of the orders that its edges allow: each update
  /// takes effect for the reads that follow, and ends up in `assignments`.
  LogicalResult perform(Operation *root);

  struct Assignment {
    NodeOp writer;
    /// A constant; null if the value is not known.
    Value value;
  };
  /// The last update of each variable, by its storage name.
  llvm::StringMap<Assignment> assignments;

private:
  using List = SmallVector<Value, 0>;
  struct Frame;
  using Step = function_ref<FailureOr<SmallVector<Value>>(ArrayRef<Value> state,
                                                          int64_t step)>;

  /// Visits the nodes that `tensors` need. Only a nested loop nests calls.
  LogicalResult sweep(ArrayRef<Value> tensors);
  LogicalResult sweepNodes(SmallVector<Operation *> roots);
  /// Whether the node has new producers, which must be seen before it again.
  FailureOr<bool> visit(Operation *node);
  SmallVector<Operation *> getControlInputs(Operation *node) const;

  // Conditionals.
  /// The predicate by which the node never runs, or null.
  Value findDeath(Operation *node) const;
  /// The value of a predicate, if it is a constant from any scope.
  Tensor getPredicate(Value tensor);
  void resolveSwitch(NodeOp node);
  void resolveMerge(NodeOp node);
  FailureOr<bool> resolveBranch(NodeOp node);
  void keepGuards(Operation *node);

  // Variables.
  Value getValue(Value handle) const;
  void bindVariable(NodeOp variable);
  void forwardVariable(NodeOp node, Value value);
  bool findsUnset(NodeOp node) const;
  void bindOperands(Operation *node);

  // Updates.
  void followHandles(NodeOp node);
  void addCauses(NodeOp node, ValueRange causes);
  void findUpdates(NodeOp node);
  Value computeUpdate(NodeOp writer);

  // Loops.
  FailureOr<bool> unroll(SmallVector<Value> &state,
                         SmallVector<Value> &predicates, Step test,
                         Step advance);
  bool shouldUnroll(Operation *loop) const;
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
  Effects &effects;
  GraphAnalysis analysis;
  /// Whether loops that read inputs are unrolled too.
  bool unrolls;
  DenseMap<Operation *, bool> finished;
  /// The untaken ports of switches, and the nodes that never run, each with a
  /// predicate that made it so.
  DenseMap<Value, Value> deadPorts;
  DenseMap<Operation *, Value> deadNodes;
  /// The nodes in or after a v1 conditional or loop that stays.
  DenseSet<Operation *> guarded;
  /// For a variable's handle or reference, the tensor that holds its value.
  DenseMap<Value, Value> values;
  /// For each of those, and also where there is no value, the variable.
  DenseMap<Value, NodeOp> handles;
  bool performsUpdates = false;
  /// For a list, or the flow of an array, its elements; null where unwritten.
  DenseMap<Value, std::shared_ptr<List>> lists;
  /// The `LoopCond` nodes of the v1 loops already tried.
  DenseSet<Operation *> triedLoops;
  unsigned loopDepth = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_FREEZE_SPECIALIZER_H
