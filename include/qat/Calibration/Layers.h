// The quantized layers of a frozen graph.

#ifndef QAT_CALIBRATION_LAYERS_H
#define QAT_CALIBRATION_LAYERS_H

#include "qat/Dialect/GraphOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Placement/Dataflow.h"

namespace mlir::qat {

struct QuantizedLayer {
  NodeOp op;
  /// The position of the weights among the operands.
  unsigned weightOperand = 1;
  /// Any of these may be null, for a tensor that is float.
  FakeQuantOp input, weights, result;
  /// The number of weights; 0 if the layer has none, or its shape is unknown.
  int64_t numWeights = 0;
  /// The `Const` nodes that the layer's epilogue adds.
  SmallVector<NodeOp, 1> biases;

  /// 32 for float.
  unsigned getWeightBits() const;
};

/// Every layer that depends on the inputs, producers first.
SmallVector<QuantizedLayer> findLayers(GraphOp graph, const Dataflow &flow);

/// The bytes of `count` values at `bits` each.
inline int64_t getPackedBytes(int64_t count, unsigned bits) {
  return (count * bits + 7) / 8;
}

/// The bytes of the layers' weights at their widths; shared ones count once.
int64_t getWeightBytes(ArrayRef<QuantizedLayer> layers);

/// The scope, within that of a layer, of a bias that calibration has added.
inline constexpr StringLiteral kAddedBiasSuffix = "/bias_correction";

} // namespace mlir::qat

#endif // QAT_CALIBRATION_LAYERS_H
