// Quantizers between their two spellings: TensorFlow's nodes and the typed ops.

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

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_QUANTIZERS_H
