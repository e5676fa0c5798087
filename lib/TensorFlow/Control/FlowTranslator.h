// Builds the typed ops of loops, branches and tensor lists.

#ifndef QAT_LIB_TENSORFLOW_CONTROL_FLOWTRANSLATOR_H
#define QAT_LIB_TENSORFLOW_CONTROL_FLOWTRANSLATOR_H

#include "../NodeBuilder.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/GraphTranslator.h"

namespace mlir::qat {

/// What a tensor of the graph stands for: a typed value, or a list of them.
struct Item {
  bool isList() const { return bool(length); }
  explicit operator bool() const { return tensor || length; }

  /// Of a list: its elements, stacked, and zeros up to its capacity. That is
  /// null until an op shows their shape.
  Value tensor;

  OpFoldResult length, capacity;
  /// Whether a write past the end makes an array longer.
  bool grows = false;
  /// Whether a loop carries the list, and so has fixed its capacity.
  bool isCarried = false;
  /// At most how much more capacity this step of that loop has asked for.
  OpFoldResult shortfall;
};

/// How a loop or a branch passes an item: as one tensor, whose sizes do not
/// vary, and a scalar for each axis of which only a part may count.
struct Form {
  static Form of(TensorBuilder &b, const Item &item);

  /// `item` may be shorter than the form along its open axes.
  void pack(TensorBuilder &b, const Item &item,
            SmallVectorImpl<Value> &values) const;
  /// Takes its values from the front of `values`.
  Item unpack(TensorBuilder &b, Item like, ValueRange &values) const;

  /// Null for a list whose elements have no shape.
  Type elementType;
  /// For a list, the capacity comes first.
  Sizes shape;
  SetVector<int64_t> open;
};

/// The size of a tensor along `axis`, or the length of a list.
OpFoldResult getExtent(TensorBuilder &b, const Item &item, int64_t axis);

/// `x` in the sizes `shape`, which the run checks it to have.
Value fitSizes(TensorBuilder &b, Value x, ArrayRef<OpFoldResult> shape,
               const Twine &message);

/// Whether `FlowTranslator` builds the node as an op on a list.
bool isListOp(Operation *node);

/// Builds `b.node`, for which `isListOp` holds. `b.inputs` has the operands
/// that are no lists.
SmallVector<Item> buildListOp(NodeBuilder &b, ArrayRef<Item> operands);

class FlowTranslator {
public:
  /// Builds a node that `handles` leaves, whose operands have their values.
  using NodeFn = std::function<llvm::Error(Operation *)>;

  FlowTranslator(const ControlFlow &flow, GraphTranslator &translator,
                 NodeFn translateNode)
      : flow(flow), translator(translator), b(translator.getBuilder()),
        translateNode(std::move(translateNode)) {}

  /// Whether the node is a part of a structure or works on a list.
  bool handles(Operation *node) const;

  /// The tensors that must have their values before the node is built.
  SmallVector<Value> getSources(Operation *node) const;

  /// Builds a node at the root, and first all that it reads and has no value.
  llvm::Error translate(Operation *node);

  /// The node that the last error is about.
  Operation *getCulprit() const { return culprit; }

  /// Erases the loops that were built only to learn their forms. Nothing can be
  /// built afterwards.
  void eraseDrafts();

private:
  friend class LoopBuilder;
  friend class BranchBuilder;

  /// What a `_QatRecord` has kept, or where a `_QatReplay` stands.
  struct Tape {
    Item rows, count;
  };

  Item lookup(Value tensor) const;
  void bind(Value tensor, const Item &item);
  void forget(ArrayRef<Operation *> nodes);
  /// Builds what the tensors need, where the builder stands.
  SmallVector<Item> compute(ArrayRef<Value> tensors);
  void ensure(SmallVector<Operation *> nodes);
  void build(Operation *node);
  void buildStructure(const Structure &structure);
  void buildLoop(const Structure &structure);
  void buildBranch(const Structure &structure);
  void buildTapeOp(NodeOp node);
  /// The tapes that a structure passes besides its own values.
  SmallVector<Item *> findTapes(const Structure &structure);
  /// A scalar for a predicate of one element.
  Value getPredicate(const Item &item);
  void blame(Operation *node);

  const ControlFlow &flow;
  GraphTranslator &translator;
  NodeBuilder &b;
  NodeFn translateNode;
  DenseMap<Value, Item> lists;
  /// False while a node waits for its sources.
  DenseMap<Operation *, bool> done;
  std::map<StringRef, Tape> tapes;
  SmallVector<Operation *> drafts;
  Operation *culprit = nullptr;
  unsigned loopDepth = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_CONTROL_FLOWTRANSLATOR_H
