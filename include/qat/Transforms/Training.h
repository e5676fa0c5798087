// Between the typed ops of training and TensorFlow's nodes.

#ifndef QAT_TRANSFORMS_TRAINING_H
#define QAT_TRANSFORMS_TRAINING_H

#include "qat/Dialect/Graph.h"

namespace mlir::qat {

struct ExpandOptions {
  /// Whether the graph's Savers save and restore the new variables.
  bool extendSavers = true;
  /// Whether a save op that has no restore op beside it is an error.
  bool requireRestore = true;
  /// Whether the caller lists the new variables where TensorFlow will find
  /// their initializers. If not, they initialize themselves when first used.
  bool hasCollections = false;
  /// Whether existing nodes must keep their number of operands, as in a live
  /// graph.
  bool inPlace = false;
};

/// Does what `qat-expand-to-tf` does. After a failure, which is reported, the
/// graph is of no further use.
LogicalResult expandToTensorFlow(GraphOp graph,
                                 const ExpandOptions &options = {});

/// Corrects the `unused` tensors, as a guess at a graph's outputs. A norm that
/// a fold has replaced is none. A graph with an optimizer leaves its loss and
/// gradients unused, so the ends of its model are taken, with a remark.
LogicalResult narrowToModelOutputs(GraphOp graph,
                                   SmallVectorImpl<Value> &unused);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_TRAINING_H
