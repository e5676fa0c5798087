// Quantizers between their three spellings: TensorFlow's nodes, the typed ops,
// and primitive arithmetic.

#ifndef QAT_TRANSFORMS_QUANTIZERS_H
#define QAT_TRANSFORMS_QUANTIZERS_H

#include "qat/Dialect/Graph.h"
#include "qat/Dialect/QuantizerOps.h"

namespace mlir::qat {

/// Replaces TensorFlow's quantization nodes by typed ops of the same names.
/// `fused` matches the builds of TensorFlow that fuse multiply-adds.
LogicalResult raiseQuantizers(GraphOp graph, bool fused = false);

/// Replaces an op for which `isQuantizer` holds by TensorFlow's node of the
/// same name. A static range becomes the `Const` nodes `<name>/min` and
/// `<name>/max`. What TensorFlow has no op for is reported, and left unchanged.
FailureOr<NodeOp> spellQuantizerAsNode(Operation *quantizer, NodeIndex &index);

/// Rewrites the ranked quantizers under `root` into arithmetic on their ranges,
/// folded where those are constant, and a pointwise chain on the data. What
/// TensorFlow rejects is an error if it is constant, and a `qat.check` if not.
LogicalResult expandQuantizers(Operation *root);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_QUANTIZERS_H
