// Recognizes what a rewrite for training has left in a graph, whether qat or
// one of TensorFlow's two rewriters made it. Quantizers may be typed or not.

#ifndef QAT_TENSORFLOW_TRAININGNODES_H
#define QAT_TENSORFLOW_TRAININGNODES_H

#include "qat/Dialect/Graph.h"

namespace mlir::qat {

/// On a node that only training needs: the position of the input that stands
/// for the node at inference. TensorFlow keeps and ignores such attributes.
inline constexpr StringLiteral kInferenceInputAttr = "_qat_inference_input";

/// On a variable that qat made for a range: the version, so far always 1, of
/// the nodes around it.
inline constexpr StringLiteral kRangeVersionAttr = "_qat_range_version";

/// The part of a node's name before its last slash.
inline StringRef getNameScope(StringRef name) {
  return name.contains('/') ? name.rsplit('/').first : "";
}

/// `scope/name`, or `name` if the scope is empty.
inline std::string joinScope(StringRef scope, const Twine &name) {
  return scope.empty() ? name.str() : (scope + "/" + name).str();
}

/// The producer of `tensor`, if it is one of `opNames` with `operands` inputs.
NodeOp matchAny(Value tensor, ArrayRef<StringRef> opNames, unsigned operands);

/// Whether `op` rounds its first operand to levels and gives floats again.
bool isFakeQuantizer(Operation *op);

/// The quantizer whose result `tensor` is, perhaps behind a delay and a cast.
Operation *getProducingQuantizer(Value tensor);

/// What stands for the first result of `node` at inference, if the node is a
/// delay or a correction for batch statistics; otherwise null.
Value getInferenceValue(NodeOp node);

/// One end of a quantizer's range that is kept in a variable.
struct StoredBound {
  NodeOp variable;
  /// The edge that carries the variable's value, updated or not.
  OpOperand *edge = nullptr;
};

/// Follows operand 1 or 2 of a quantizer to its variable.
std::optional<StoredBound> findStoredBound(OpOperand &bound);

/// The batch and moving statistics of a fold by `tf.contrib.quantize`.
struct ContribFold {
  Value batchMean, batchVariance, movingMean, movingVariance;
  /// The folded layer's result, before and after its correction.
  Value uncorrected, corrected;
};

SmallVector<ContribFold> findContribFolds(GraphOp graph);

/// The float layers that a folded copy has replaced. They remain only to supply
/// batch statistics, and take no quantizers.
DenseSet<Operation *> findSupersededLayers(GraphOp graph);

/// Whether `node` applies a gradient to a variable.
bool isOptimizerStep(NodeOp node);

/// The nodes that compute gradients or apply them.
DenseSet<Operation *> findBackwardNodes(GraphOp graph);

/// The nodes in the frame of a v1 while loop.
DenseSet<Operation *> findLoopNodes(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_TRAININGNODES_H
