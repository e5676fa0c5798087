// Between the typed ops of training and TensorFlow's nodes.

#ifndef QAT_TRANSFORMS_TRAINING_H
#define QAT_TRANSFORMS_TRAINING_H

#include "qat/Dialect/Graph.h"

namespace mlir::qat {

struct ExpandOptions {
  /// Whether the graph's Savers save and restore the new variables.
  bool extendSavers = true;
  /// Whether a Saver that cannot restore is an error, or only a warning.
  bool requireRestore = true;
  /// Whether the caller lists the new variables where TensorFlow will find
  /// their initializers. If not, they initialize themselves when first used.
  bool hasCollections = false;
};

/// Does what `qat-expand-to-tf` does. After a failure, which is reported, the
/// graph is of no further use.
LogicalResult expandToTensorFlow(GraphOp graph,
                                 const ExpandOptions &options = {});

/// Makes quantizers read their stored ranges without updating them or waiting
/// for a delay, and batch norms use their moving statistics. An output that
/// feeds a quantizer with a stored range comes to name the quantized value.
/// Warns of ranges that are still at their initial values.
///
/// Bypassed nodes stay behind unused, so the graph must name its outputs first,
/// and be pruned afterwards.
void stripTraining(GraphOp graph, NodeIndex &index);

/// Corrects the `unused` tensors, as a guess at a graph's outputs. A norm that
/// a fold has replaced is none. A graph with an optimizer leaves its loss and
/// gradients unused, so the ends of its model are taken, with a remark.
LogicalResult narrowToModelOutputs(GraphOp graph,
                                   SmallVectorImpl<Value> &unused);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_TRAINING_H
