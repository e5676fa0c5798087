// Makes up for rounding by adjusting weights and biases, with no training.

#ifndef QAT_CALIBRATION_CORRECTION_H
#define QAT_CALIBRATION_CORRECTION_H

#include "qat/Calibration/Samples.h"
#include "qat/Quantization/Statistics/Ranges.h"

namespace mlir::qat {

enum class Correction : uint8_t {
  None,
  /// Gives each channel of a layer's result the float model's mean.
  Bias,
  /// Gives it the mean and the standard deviation.
  Spread,
  /// Refits the weights by least squares, and rounds them so that their errors
  /// cancel. Layers that are too deep for that get `Spread`.
  Fit,
  /// Only rounds so, and on the inputs that the float model gives each layer.
  Feedback
};

/// Corrects the layers in order, each on the results of the corrected ones
/// before it. `quantizers` are those that the float model lacks; they have
/// constant ranges, and those of weights read stored constants. Returns the
/// number of corrected layers. Memory is bounded, by using only some of the
/// samples.
FailureOr<int64_t> correctLayers(CalibrationModel &model,
                                 ArrayRef<FakeQuantOp> quantizers,
                                 const Samples &samples, Correction correction,
                                 RangeMethod method,
                                 const ProgressFn &progress);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_CORRECTION_H
