// Creates nodes, for the graph and for the bodies of functions alike.

#ifndef QAT_LIB_FORMATS_NODES_H
#define QAT_LIB_FORMATS_NODES_H

#include "Proto.h"

#include "qat/TensorFlow/OpTable.h"

namespace mlir::qat {

using FunctionMap = llvm::StringMap<const proto::Function *>;
FunctionMap indexFunctions(const proto::Library &library);

/// Adds the defaults that `function` declares to the attributes of a call.
FailureOr<DictionaryAttr> addDefaults(const proto::Function &function,
                                      DictionaryAttr attrs, Location loc);

/// The dtypes that the arguments or results of a function stand for.
FailureOr<SmallVector<OpOutput>>
expandArgs(const Repeated<proto::OpDef::Arg> &args, DictionaryAttr attrs,
           Location loc);

/// A node that has been read and not yet created.
struct PendingNode {
  /// Reads `source`, taking its tensor data.
  static FailureOr<PendingNode> read(proto::Node &source, Location loc,
                                     const FunctionMap &functions,
                                     DictionaryAttr bindings = {});

  /// Checks that `port` exists. An unknown op has every port that is used.
  LogicalResult usePort(uint64_t port);

  /// Creates the node without inputs, and empties `source`.
  NodeOp create(OpBuilder &builder, StringAttr name);

  proto::Node *source;
  Location loc;
  DictionaryAttr attrs;
  /// Absent for an op that neither the op table nor the library has.
  std::optional<SmallVector<OpOutput, 1>> outputs;
  SmallVector<Type, 1> dtypes;
};

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_NODES_H
