// The steps of freezing.

#ifndef QAT_LIB_TRANSFORMS_FREEZE_STEPS_H
#define QAT_LIB_TRANSFORMS_FREEZE_STEPS_H

#include "qat/Formats/FunctionLibrary.h"
#include "qat/Transforms/Freeze.h"

namespace mlir::qat {

/// Turns `node` into another op in place, so that its name and results live on.
void rewriteNode(NodeOp node, StringRef opName, ValueRange operands,
                 ArrayRef<NamedAttribute> attrs);
/// Makes `node` pass on `operands`, one for each result.
void rewriteAsIdentity(NodeOp node, ValueRange operands);
void rewriteAsConst(NodeOp node, ElementsAttr value);
NodeOp createConst(NodeIndex &index, Operation *before, const Twine &name,
                   ElementsAttr value);

/// Inlines functions, within limits on nesting and on growth.
class Inliner {
public:
  Inliner(GraphOp graph, NodeIndex &index, FunctionLibrary library);

  /// Inlines the calls among `nodes`, and those in their bodies.
  LogicalResult inlineCalls(ArrayRef<Operation *> nodes);

  /// Makes `site` an identity of the results of `function`, whose own calls are
  /// inlined too.
  LogicalResult inlineFunction(NodeOp site, FuncAttr function,
                               ValueRange arguments);

  /// Inlines a further call of `function` on behalf of `site`, which stays.
  FailureOr<SmallVector<Value>> inlineCopy(NodeOp site, const Twine &name,
                                           FuncAttr function,
                                           ValueRange arguments,
                                           ArrayRef<Type> resultDTypes);

  /// Counts nodes that were made by other means.
  void addGrowth(int64_t nodes, int64_t bytes);
  /// Whether growth that is a matter of choice may go on.
  bool hasRoom() const;

private:
  /// One inlined function, and the one in whose body it was called.
  struct Frame {
    StringAttr function;
    const Frame *caller;
    unsigned depth;
  };

  FuncAttr getCallee(Operation *op) const;
  FailureOr<SmallVector<Operation *>> expand(NodeOp site, FuncAttr function,
                                             ValueRange arguments);
  LogicalResult checkNesting(NodeOp site, StringAttr function) const;
  int64_t countNodes(StringRef function, unsigned depth = 0);
  LogicalResult checkGrowth(NodeOp site, ArrayRef<NodeOp> added);
  void inheritControl(NodeOp site, ValueRange arguments,
                      const FunctionInstance &instance);

  NodeIndex &index;
  FunctionLibrary library;
  bool hasFrames;
  llvm::BumpPtrAllocator frameStorage;
  DenseMap<Operation *, const Frame *> frames;
  llvm::StringMap<int64_t> nodeCounts;
  int64_t addedNodes = 0, addedBytes = 0;
};

/// Binds the constants and cuts the graph at the inputs. Returns the inputs'
/// names, as `node:port`.
FailureOr<SmallVector<std::string>> cutGraph(GraphOp graph, NodeIndex &index,
                                             const FreezeConfig &config,
                                             ArrayRef<InputSpec> inputs,
                                             ArrayRef<Value> outputs);

/// Binds the variables that `outputs` read, takes decided branches, unrolls
/// loops of known length, and drops the control edges that only order side
/// effects. Erases nothing. Returns the constants made, with the names of their
/// variables.
FailureOr<SmallVector<std::pair<std::string, std::string>>>
specializeGraph(GraphOp graph, NodeIndex &index, Inliner &inliner,
                ArrayRef<Value> outputs);

/// Spells a fused op of TensorFlow's graph optimizers as the ops that it was
/// made of, and tells whether `node` was one.
bool unfuse(NodeOp node, NodeIndex &index);

/// Makes an identity of each dropout among `nodes`.
void removeDropout(GraphOp graph, ArrayRef<Operation *> nodes);

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_FREEZE_STEPS_H
