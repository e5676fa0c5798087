// The layers that tf.contrib.quantize sees in a graph.

#ifndef QAT_LIB_TRANSFORMS_TRAINING_LAYERMATCHES_H
#define QAT_LIB_TRANSFORMS_TRAINING_LAYERMATCHES_H

#include "CompatibleSchemes.h"

namespace mlir::qat {

struct LayerMatch {
  NodeOp layer;
  Value weights;
  /// Null if the layer has none.
  NodeOp bias;
  /// A sum of the bias and anything, ahead of the activation.
  NodeOp bypass;
  /// The last node: an activation, or else the bias or the layer.
  NodeOp activation;
  /// A sum of the activation and anything.
  NodeOp laterSum;
};

/// In the order in which the original finds them, which decides their names.
SmallVector<LayerMatch> matchLayers(const TrainingGraph &model);

/// Whether `op` is a node of one of `opNames`, with operands and results.
bool isNodeOf(Operation *op, ArrayRef<StringRef> opNames);

inline bool isSum(Operation *op) { return isNodeOf(op, {"Add", "AddV2"}); }
inline bool isRelu(Operation *op) { return isNodeOf(op, {"Relu", "Relu6"}); }

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_TRAINING_LAYERMATCHES_H
