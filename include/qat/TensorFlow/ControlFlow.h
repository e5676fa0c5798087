// The loops and branches of a graph, in the primitives of TensorFlow 1.
//
// Freezing brings every loop and branch into that form, which is flat, so that
// the passes on graphs see the nodes within them as they see any other.

#ifndef QAT_TENSORFLOW_CONTROLFLOW_H
#define QAT_TENSORFLOW_CONTROLFLOW_H

#include "qat/Dialect/Graph.h"

#include "llvm/Support/Error.h"

#include <deque>

namespace mlir::qat {

struct GraphOutline;

/// On a frozen graph: each control edge only keeps a node in its scope, and
/// what follows from constants is read in any scope with no `Enter`.
inline constexpr StringLiteral kStructuredAttr = "qat.structured";

inline bool isStructured(GraphOp graph) {
  return graph->hasAttr(kStructuredAttr);
}

/// A variable that lasts from call to call. The first node gives its attribute
/// `value` in the first call, and later what the second one got in the call
/// before. The second closes a loop, as a `NextIteration` does.
inline constexpr StringLiteral kStateOp = "_QatState";
inline constexpr StringLiteral kNextStateOp = "_QatNextState";

/// How calibration reaches into loops and branches. `_QatRecord(x, room)` gives
/// `x` and keeps up to as many of its values as `room` has elements.
/// `_QatRecording` gives those of the node that its attribute `record` names,
/// and their number. `_QatReplay(x, recording)` gives the next value of a
/// recording in place of `x`.
inline constexpr StringLiteral kRecordOp = "_QatRecord";
inline constexpr StringLiteral kRecordingOp = "_QatRecording";
inline constexpr StringLiteral kReplayOp = "_QatReplay";

bool isState(Operation *node);

/// Whether the node is one of the six that make up loops and branches.
bool isControlNode(Operation *node);

/// Whether a function can hold the op as a part of a loop, a branch, a list or
/// its state, once freezing has structured the graph.
bool isFlowOp(Operation *node);
bool isFlowOp(StringRef opName);

/// Whether the node is an `Enter` of a value that every step reads.
bool entersConstant(Operation *node);

/// `Switch(Merge(Enter, NextIteration), LoopCond)`.
struct LoopVariable {
  static std::optional<LoopVariable> match(Operation *merge);

  NodeOp enter, merge, next;
  /// Null if only the loop's condition reads the variable.
  NodeOp branch;
};

/// The whole graph, the frame of a loop, or a side of the switches on one
/// predicate. The body of a loop is the true side of its condition.
struct Scope {
  bool isFrame() const { return bool(frame); }
  bool isBody() const;
  bool contains(const Scope *other) const;
  /// The nearest frame around this scope, which may be itself; or the root.
  const Scope *getFrame() const;

  const Scope *parent = nullptr;
  unsigned depth = 0;

  // Of a frame.
  Attribute frame;
  NodeOp condition;
  /// The condition reads the first, if it reads any.
  SmallVector<LoopVariable, 0> variables;
  SmallVector<NodeOp, 0> exits;

  // Of a side.
  /// One of the switches.
  NodeOp gate;
  bool side = false;
  const Scope *sibling = nullptr;
};

/// A loop, or a branch whose results are computed together.
struct Structure {
  /// The frame of a loop, or the true side of a branch.
  const Scope *scope = nullptr;
  /// The `Exit` or `Merge` nodes.
  SmallVector<NodeOp> results;
  /// What the results need within it, in nested structures too.
  SmallVector<Operation *, 0> nodes;
  /// The tensors from outside that it reads.
  SetVector<Value> captured;
};

class ControlFlow {
public:
  /// `nodes` has the control inputs of each of them too. The error says what is
  /// no proper loop or branch.
  static llvm::Expected<ControlFlow> analyze(ArrayRef<Operation *> nodes,
                                             const NodeIndex &index);

  /// For all nodes of a structured graph; nothing for any other.
  static std::optional<ControlFlow> ofStructured(GraphOp graph);

  ControlFlow(ControlFlow &&) = default;
  ControlFlow &operator=(ControlFlow &&) = default;

  /// Producers first. A loop starts once all that enters it is there, and its
  /// exits follow its body. A variable is written as late as it can be.
  ArrayRef<Operation *> getOrder() const { return order; }

  const Scope *getRoot() const { return &scopes.front(); }
  /// An `Enter` lies in its frame. An `Exit`, and the `Switch` and `Merge` of a
  /// branch, lie outside. A node that was not analyzed is at the root.
  const Scope *getScope(Operation *node) const;
  const Scope *getScope(Value tensor) const;
  bool isNested(Value tensor) const { return getScope(tensor) != getRoot(); }

  /// The structure whose `Exit` or `Merge` the node is, or null.
  const Structure *getStructure(Operation *node) const {
    return byResult.lookup(node);
  }
  /// The structure at the root that holds the node, or null.
  const Structure *getOutermost(Operation *node) const {
    return outermost.lookup(node);
  }

  /// Whether the tensor is a tensor list, or the handle or flow of an array.
  bool isList(Value tensor) const { return lists.contains(tensor); }

private:
  friend class ScopeFinder;
  friend class StructureFinder;

  ControlFlow() : scopes(1) {}
  void findStructures();

  SmallVector<Operation *, 0> order;
  std::deque<Scope> scopes;
  std::deque<Structure> structures;
  DenseMap<Operation *, const Scope *> nodeScopes;
  /// The false side of each switch.
  DenseMap<Operation *, const Scope *> sides;
  DenseMap<Operation *, const Structure *> byResult, outermost;
  DenseSet<Value> lists;
};

/// Adds to the outline of a structured graph what follows from `flow`.
void outlineRecurrence(const ControlFlow &flow, GraphOutline &outline);

/// Creates an `Enter` into the frame that `sibling` enters.
NodeOp createEnter(NodeIndex &index, NodeOp sibling, const Twine &name,
                   Value tensor, bool isConstant);

/// Creates a node with the dtype of its first operand, in `T` too.
NodeOp createLike(NodeIndex &index, Operation *before, const Twine &name,
                  StringRef opName, ValueRange operands);

/// Adds a control edge from `source` to `node`.
void await(Operation *node, Operation *source);

/// Gives a structured graph the `Enter` nodes that TensorFlow needs.
void enterFrames(GraphOp graph);

/// Spells each state as a resource variable that starts from its value with no
/// initializer, and makes the graph's outputs await the assignments.
void spellState(GraphOp graph);

/// Undoes `spellState`.
void raiseState(GraphOp graph, NodeIndex &index);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_CONTROLFLOW_H
