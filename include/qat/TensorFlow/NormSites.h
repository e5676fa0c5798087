// The batch norms of a graph that may still be training, with their moving
// statistics and the layers before them.

#ifndef QAT_TENSORFLOW_NORMSITES_H
#define QAT_TENSORFLOW_NORMSITES_H

#include "qat/Dialect/Graph.h"

namespace mlir::qat {

struct NormStatistic {
  /// What normalizes while training; null if that is `moving`.
  Value batch;
  /// A tensor, or a variable that has yet to be read. Null if nothing averages
  /// the batches.
  Value moving;
  /// The assignment that updates the variable.
  NodeOp update;
};

struct NormSite {
  bool measuresBatch() const { return bool(mean.batch); }
  bool hasMovingStatistics() const { return mean.moving && variance.moving; }

  /// The node whose first result is the normalized tensor.
  NodeOp norm;
  Value input;
  /// Null where the norm has none.
  Value gamma, beta;
  NormStatistic mean, variance;
  float epsilon = 0;
  bool channelsFirst = false;

  /// Null unless the norm follows a layer, channel for channel.
  NodeOp layer;
  /// What may stand between the two.
  NodeOp batchToSpace;
  Value layerBias;
  /// Whether a matrix is reshaped to pass the norm, and back again. `input` is
  /// then the matrix.
  bool isReshaped = false;
};

/// Matches a fused norm, or the last node of one that is spelled out.
std::optional<NormSite> matchNorm(NodeOp node);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_NORMSITES_H
