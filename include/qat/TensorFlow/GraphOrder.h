// The boundary of a graph, and the order of its nodes. Nothing here recurses.

#ifndef QAT_TENSORFLOW_GRAPHORDER_H
#define QAT_TENSORFLOW_GRAPHORDER_H

#include "qat/Dialect/Graph.h"

namespace mlir::qat {

/// The tensor `name`. If there is none, the error calls it `what`: "input" or
/// "output", say.
FailureOr<Value> findTensor(GraphOp graph, const NodeIndex &index,
                            StringRef name, StringRef what);

FailureOr<SmallVector<Value>> findTensors(GraphOp graph, const NodeIndex &index,
                                          ArrayRef<std::string> names,
                                          StringRef what);

/// Whether `node` must be fed: a `Placeholder` or `PlaceholderV2`.
bool isPlaceholder(Operation *node);

/// The tensors that the graph names as inputs, or else its placeholders.
FailureOr<SmallVector<Value>> getGraphInputs(GraphOp graph);

/// The tensors that the graph names as outputs, or else those of the nodes that
/// nothing uses. Sources, variable updates and savers do not count.
FailureOr<SmallVector<Value>> getGraphOutputs(GraphOp graph);

/// Whether `node` is the `NextIteration` at the back edge of a v1 loop.
bool closesLoop(Operation *node);

/// Every node, each after the producers of its operands and after its control
/// inputs. The edges that leave `NextIteration` nodes close loops and do not
/// count; any other cycle is reported.
FailureOr<SmallVector<Operation *>> sortTopologically(GraphOp graph);

/// The nodes that `outputs` need when `inputs` are given, in that same order.
FailureOr<SmallVector<Operation *>>
sortNeededNodes(GraphOp graph, ArrayRef<Value> outputs,
                ArrayRef<Value> inputs = {}, bool followControlEdges = true);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_GRAPHORDER_H
