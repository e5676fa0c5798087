// The quantized layers of a model.

#ifndef QAT_CALIBRATION_LAYERS_H
#define QAT_CALIBRATION_LAYERS_H

#include "qat/Quantization/CalibrationModel.h"
#include "qat/Quantization/Placement/Blocks.h"
#include "qat/Quantization/Placement/Dataflow.h"

namespace mlir::qat {

struct QuantizedLayer {
  Operation *op = nullptr;
  /// The position of the weights among the operands.
  unsigned weightOperand = 1;
  /// Any of these may be null, for a tensor that is float.
  FakeQuantOp input, weights, result;
  /// The number of weights; 0 if the layer has none, or its shape is unknown.
  int64_t numWeights = 0;
  /// The number of its output channels, or of a table's rows; 0 if not known.
  int64_t numChannels = 0;
  /// If the weights have a range for each block.
  std::optional<Blocks> blocks;
  /// Whether the op looks up rows of a table, which stands for its weights.
  bool isLookup = false;
  /// The stored constants that the layer's epilogue adds.
  SmallVector<Value, 1> biases;

  /// 32 for float.
  unsigned getWeightBits() const;
};

/// Every layer and table lookup that depends on the inputs, producers first.
SmallVector<QuantizedLayer> findLayers(const CalibrationModel &model,
                                       const Dataflow &flow);

/// The bytes of `count` values at `bits` each.
inline int64_t getPackedBytes(int64_t count, unsigned bits) {
  return (count * bits + 7) / 8;
}

/// The bytes of the layers' weights at their widths, with the scales of blocks.
/// Shared ones count once.
int64_t getWeightBytes(ArrayRef<QuantizedLayer> layers);

/// The shape of the channels in the weights of a product of rows. Empty for any
/// other layer.
SmallVector<int64_t, 2> getChannelShape(const PlacementRole &role,
                                        TensorType weights);

/// Whether each tap of the layer's filter is a matrix, with a row for every
/// channel of the input.
bool isPlainConvolution(Operation *layer, const PlacementRole &role,
                        TensorFacts &facts);

/// The first op after `quantizer` that does more than move its values.
Operation *findReader(FakeQuantOp quantizer, const Dataflow &flow);

/// The name that a rule for widths knows the op by.
std::string getRuleName(const CalibrationModel &model, Value result);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_LAYERS_H
