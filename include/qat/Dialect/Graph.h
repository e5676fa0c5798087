// Finding, creating and renaming the nodes of a graph.

#ifndef QAT_DIALECT_GRAPH_H
#define QAT_DIALECT_GRAPH_H

#include "qat/Dialect/GraphOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::qat {

/// The module's only graph; anything else is reported.
FailureOr<GraphOp> getOnlyGraph(ModuleOp module);

/// The location of the node `name`. Diagnostics print it as the node's name.
Location getNodeLoc(MLIRContext *context, const Twine &name);

StringRef getNodeName(Operation *node);

/// `node:port`.
std::string getTensorName(Value tensor);

/// Splits `node:port`; a bare `node` is port 0.
std::pair<StringRef, unsigned> parseTensorName(StringRef name);

/// The node that produces `tensor`, if it is a `qat.node` of op `opName`.
NodeOp matchNode(Value tensor, StringRef opName);

/// The nodes of a graph by name. Edits made through the index keep it current.
class NodeIndex {
public:
  explicit NodeIndex(GraphOp graph);

  /// Null if there is no such node.
  Operation *lookupNode(StringRef name) const { return nodes.lookup(name); }
  /// Null if there is no such node or port.
  Value lookupTensor(StringRef name) const;

  /// `base` if it is free, otherwise `base_1`, `base_2`, ...
  std::string getUniqueName(const Twine &base);

  /// Gives `node` the name `getUniqueName(base)` and the matching location.
  /// Whatever refers to its old name is left as it is.
  void setName(Operation *node, const Twine &base);

  /// Creates a `qat.node` under a unique name, with unranked results.
  NodeOp createNode(OpBuilder &builder, const Twine &name, StringRef opName,
                    ValueRange inputs, ArrayRef<Type> resultDTypes,
                    ArrayRef<NamedAttribute> attrs = {});

  /// Creates a `Const` node under a unique name.
  NodeOp createConst(OpBuilder &builder, const Twine &name,
                     const Tensor &value);

  /// Moves the uses, name, device and control inputs of `node` to
  /// `replacement`, and erases `node`.
  void replace(Operation *node, Operation *replacement);

  /// Erases a node that no edge, data or control, refers to.
  void erase(Operation *node);

private:
  void forget(Operation *node);

  llvm::StringMap<Operation *> nodes;
  llvm::StringMap<unsigned> lastSuffixes;
};

} // namespace mlir::qat

#endif // QAT_DIALECT_GRAPH_H
