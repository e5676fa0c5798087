// A layer's weights, by the channels of its input.

#ifndef QAT_LIB_CALIBRATION_WEIGHTVIEW_H
#define QAT_LIB_CALIBRATION_WEIGHTVIEW_H

#include "qat/Quantization/CalibrationModel.h"
#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Placement/Plan.h"

namespace mlir::qat {

/// Weights as `[outer, depth, inner]`, where `depth` runs over the channels of
/// the input.
struct WeightView {
  int64_t outer = 1, depth = 1, inner = 1;
  /// The shape in which a factor for each input channel meets the input.
  SmallVector<int64_t, 4> factorShape;
  bool isMatrix = false, isDepthwise = false;

  /// Appends some of the columns, each with a weight for every input channel.
  void sampleColumns(const Tensor &weights, std::vector<float> &columns) const;
  /// The weights with those of each input channel times its factor.
  Tensor scale(const Tensor &weights, ArrayRef<float> factors) const;

  bool operator==(const WeightView &) const = default;
};

/// The one way in which all the edges of the quantizer see constant weights.
std::optional<WeightView> viewWeights(const PlannedQuantizer &planned,
                                      const Dataflow &flow, TensorFacts &facts);

/// One over each of `factors`.
Tensor invert(ArrayRef<float> factors, ArrayRef<int64_t> shape);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_WEIGHTVIEW_H
