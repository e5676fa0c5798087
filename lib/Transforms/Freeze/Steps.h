// The steps of freezing.

#ifndef QAT_LIB_TRANSFORMS_FREEZE_STEPS_H
#define QAT_LIB_TRANSFORMS_FREEZE_STEPS_H

#include "Effects.h"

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
  /// Returns the identity of its results.
  FailureOr<NodeOp> inlineCopy(NodeOp site, const Twine &name,
                               FuncAttr function, ValueRange arguments,
                               ArrayRef<Type> resultDTypes);

  /// The same within the scope of `pivot`. `loops` gets those of the body.
  FailureOr<NodeOp> inlineWithin(NodeOp site, const Twine &name,
                                 FuncAttr function, ValueRange arguments,
                                 ArrayRef<Type> resultDTypes, NodeOp pivot,
                                 SmallVectorImpl<NodeOp> &loops);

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
  NodeOp createCall(NodeOp site, const Twine &name, ValueRange arguments,
                    ArrayRef<Type> resultDTypes);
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

/// Gives the variables the values that they have after the graph's init op.
LogicalResult runInitOp(GraphOp graph, const NodeIndex &index);

/// Makes quantizers read their stored ranges without updating them or waiting
/// for a delay, and batch norms use their moving statistics. An output that
/// feeds a quantizer with a stored range comes to name the quantized value.
///
/// Bypassed nodes stay behind unused, so the graph must name its outputs first,
/// and be pruned afterwards.
void stripTraining(GraphOp graph, NodeIndex &index);

/// Binds the variables that `outputs` read, takes decided branches, lowers
/// the other branches and the loops, and drops the control edges that only
/// order side effects, which `effects` records. A loop of known length is
/// unrolled if it reads no input, or with `unrolls`. Erases nothing.
LogicalResult specializeGraph(GraphOp graph, NodeIndex &index, Inliner &inliner,
                              Effects &effects, ArrayRef<Value> outputs,
                              bool unrolls);

/// Spells a fused op of TensorFlow's graph optimizers as the ops that it was
/// made of, and tells whether `node` was one.
bool unfuse(NodeOp node, NodeIndex &index);

/// Makes an identity of each dropout among `nodes`.
void removeDropout(GraphOp graph, ArrayRef<Operation *> nodes);

/// Reports a quantizer among `nodes` whose stored range was not set by data.
LogicalResult checkRanges(ArrayRef<Operation *> nodes, const NodeIndex &index,
                          const Effects &effects);

void warnOfBatchStatistics(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_FREEZE_STEPS_H
