// The functions that a graph carries, which stay serialized until asked for.

#ifndef QAT_FORMATS_FUNCTIONLIBRARY_H
#define QAT_FORMATS_FUNCTIONLIBRARY_H

#include "qat/Dialect/Graph.h"

#include <memory>

namespace mlir::qat {

/// The nodes made for one call.
struct FunctionInstance {
  SmallVector<NodeOp> nodes;
  /// One per result of the function; each may also be an argument.
  SmallVector<Value> results;
  /// The nodes that must run for their side effects.
  SmallVector<NodeOp> controlResults;
};

class FunctionLibrary {
public:
  static FailureOr<FunctionLibrary> read(GraphOp graph);

  FunctionLibrary(FunctionLibrary &&) noexcept;
  FunctionLibrary &operator=(FunctionLibrary &&) noexcept;
  ~FunctionLibrary();

  bool contains(StringRef function) const;
  /// The number of nodes in the body of a function that the library contains.
  size_t getNumNodes(StringRef function) const;
  /// The functions that such a body calls unconditionally, once for each call.
  SmallVector<StringRef> getCallees(StringRef function) const;
  /// The op of every node of such a body.
  SmallVector<StringRef> getOpNames(StringRef function) const;
  /// The op of every node of every function.
  SmallVector<StringRef> getOpNames() const;

  /// Creates the body of `function` at the builder's insertion point, reading
  /// `arguments`. Nodes are named `prefix/name`, made unique, and `attrs` fill
  /// the attribute placeholders. Calls in the body stay calls. Errors are
  /// reported at `loc`, and leave the graph as it was.
  FailureOr<FunctionInstance> instantiate(OpBuilder &builder, Location loc,
                                          NodeIndex &index, StringRef function,
                                          DictionaryAttr attrs,
                                          ValueRange arguments,
                                          StringRef prefix) const;

  struct State;

private:
  explicit FunctionLibrary(std::unique_ptr<State> state);

  std::unique_ptr<State> state;
};

/// Drops the functions that no node reaches, and the debug information.
LogicalResult pruneFunctionLibrary(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_FORMATS_FUNCTIONLIBRARY_H
