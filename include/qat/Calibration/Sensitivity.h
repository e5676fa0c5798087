// How much each quantizer disturbs a model's outputs.

#ifndef QAT_CALIBRATION_SENSITIVITY_H
#define QAT_CALIBRATION_SENSITIVITY_H

#include "qat/Calibration/Probe.h"
#include "qat/Calibration/Samples.h"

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

/// Computes a model's scored tensors, with only chosen quantizers acting.
class SwitchedProbe {
public:
  /// The choice is among `edits.switched`.
  static FailureOr<SwitchedProbe> create(const CalibrationModel &model,
                                         const Samples &samples,
                                         const SliceEdits &edits,
                                         ArrayRef<Value> given = {});

  /// `acting` has positions in `edits.switched`.
  FailureOr<SmallVector<Tensor>> run(ArrayRef<Tensor> batch,
                                     ArrayRef<size_t> acting);

private:
  SwitchedProbe(Probe probe, size_t numSwitches)
      : probe(std::move(probe)), numSwitches(numSwitches) {}

  Probe probe;
  size_t numSwitches;
};

/// For each of `quantizers`, the noise at the outputs when it alone of them
/// acts, on a few of the samples. Those in `ignored` never act.
FailureOr<SmallVector<Noise>>
measureSensitivity(const CalibrationModel &model,
                   ArrayRef<FakeQuantOp> quantizers,
                   ArrayRef<FakeQuantOp> ignored, const Samples &samples,
                   const ProgressFn &progress);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_SENSITIVITY_H
