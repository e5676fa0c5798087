// What the restore ops of a graph assign to its variables.

#ifndef QAT_LIB_FORMATS_RESTOREGRAPH_H
#define QAT_LIB_FORMATS_RESTOREGRAPH_H

#include "qat/Dialect/Graph.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qat {

struct CheckpointEntry {
  StringRef key;
  /// For a part of a partitioned variable: the whole shape, then `start,length`
  /// or `-` for each axis, as in `10 4 0,5:-`.
  StringRef slice;

  bool operator==(const CheckpointEntry &) const = default;
};

/// One assignment to a variable.
struct Restoration {
  Value value;
  /// The results of restore ops from which `value` is computed.
  SmallVector<Value, 1> ports;
  /// What each of those reads.
  SmallVector<CheckpointEntry, 1> entries;
};

/// The assignments that read one checkpoint.
struct Saver {
  /// By `getStorageName`.
  llvm::StringMap<SmallVector<Restoration, 1>> variables;
  llvm::StringSet<> keys;
};

/// Adds the bodies of restore functions to the graph, for as long as it lives.
class RestoreGraph {
public:
  explicit RestoreGraph(GraphOp graph) : graph(graph), index(graph) {}
  ~RestoreGraph();

  LogicalResult analyze();

  /// The value that `restoration` assigns, given the tensors of its entries.
  /// Null if it depends on anything else.
  Tensor evaluate(const Restoration &restoration, ArrayRef<Tensor> tensors);

  /// The Saver that the model names as its own; empty if it names none.
  Saver own;
  /// Every Saver of the graph, by the tensor that names its file.
  llvm::MapVector<Value, Saver> savers;

private:
  LogicalResult expandCalls();
  DenseSet<Operation *> findOwnNodes();
  CheckpointEntry getEntry(OpResult port);
  Restoration trace(Value value);
  bool readsFixedFile(NodeOp restore, Value file);

  GraphOp graph;
  NodeIndex index;
  SmallVector<Operation *> added;
  DenseMap<Operation *, SmallVector<NodeOp>> bodies;
  /// The restore ops, and the nodes that compute with their results.
  SetVector<Operation *> restored;
  DenseMap<Value, SmallVector<StringRef>> strings;
};

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_RESTOREGRAPH_H
