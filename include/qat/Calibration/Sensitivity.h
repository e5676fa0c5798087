// How much each quantizer disturbs a model's outputs.

#ifndef QAT_CALIBRATION_SENSITIVITY_H
#define QAT_CALIBRATION_SENSITIVITY_H

#include "qat/Calibration/Samples.h"
#include "qat/Dialect/QuantizerOps.h"

namespace mlir::qat {

/// The sums of squares of a signal, and of the error of a copy of it.
struct Noise {
  double signal = 0;
  double error = 0;

  /// Elements that are not finite in either tensor do not count.
  void add(const Tensor &exact, const Tensor &copy);
  /// The signal-to-noise ratio; infinite without an error.
  double getDecibels() const;
};

/// The float tensors that tell how good the outputs are: the outputs or, for
/// one that holds classes, the scores that they are picked from.
FailureOr<SmallVector<Value>> getScoredTensors(GraphOp graph);

/// For each of `quantizers`, the noise at the outputs when it alone of them
/// acts, on a few of the samples. Those in `ignored` never act.
FailureOr<SmallVector<Noise>>
measureSensitivity(GraphOp graph, ArrayRef<FakeQuantOp> quantizers,
                   ArrayRef<FakeQuantOp> ignored, const Samples &samples,
                   const ProgressFn &progress);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_SENSITIVITY_H
