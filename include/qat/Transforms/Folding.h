// Folding batch norms into weights, and statistics into ranges.

#ifndef QAT_TRANSFORMS_FOLDING_H
#define QAT_TRANSFORMS_FOLDING_H

#include "qat/Dialect/GraphOps.h"
#include "qat/Quantization/Statistics/Ranges.h"

namespace mlir::qat {

/// Folds every run of per-channel scales and shifts that follows a layer with
/// constant weights into those weights and one `BiasAdd`, which takes the name
/// of the run's last node.
LogicalResult foldBatchNorms(GraphOp graph);

struct RangeSources {
  /// Serve the observed tensors that they name.
  const Statistics *statistics = nullptr;
  RangeOptions choice;
  /// The prefix of a checkpoint with the observers' variables, or empty.
  std::string checkpoint;
};

/// The entry that gives the range of `quantizer`, which still has its observer:
/// that of the quantizer whose range it shares, or else its own. Null if none.
const TensorStatistics *findStatistics(const Statistics &statistics,
                                       FakeQuantOp quantizer);

/// Does what `qat-fold-min-max` does to `body`, the block of a graph or of a
/// function. A failure is reported, and changes no quantizer.
LogicalResult foldMinMax(Block &body, const RangeSources &sources);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_FOLDING_H
