// Samples of what the layers of a float model read.

#ifndef QAT_LIB_CALIBRATION_LAYERINPUTS_H
#define QAT_LIB_CALIBRATION_LAYERINPUTS_H

#include "qat/Calibration/Samples.h"

namespace mlir::qat {

struct InputProfile {
  /// For each channel: the greatest magnitude, and the lowest value or 0.
  std::vector<float> greatest, lowest;
  /// Some of the positions, one after the other.
  std::vector<float> rows;
  int64_t positions = 0;

  void merge(const InputProfile &other);
  float getLowest() const;
  /// A negative value that many channels reach and none passes, as after a GELU
  /// or a swish.
  std::optional<float> findLowerBound() const;
};

/// Runs the model only for the layers that it is asked about.
class LayerInputs {
public:
  LayerInputs(const CalibrationModel &model, const Samples &samples,
              const ProgressFn &progress);

  LogicalResult collect(ArrayRef<Operation *> layers);
  const InputProfile &get(Operation *layer) const { return profiles.at(layer); }

private:
  const CalibrationModel &model;
  Samples samples;
  const ProgressFn &progress;
  DenseMap<Operation *, InputProfile> profiles;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_LAYERINPUTS_H
