// What one run of the float model over all the samples shows.

#ifndef QAT_LIB_CALIBRATION_OBSERVATIONS_H
#define QAT_LIB_CALIBRATION_OBSERVATIONS_H

#include "qat/Calibration/Quantize.h"
#include "qat/Calibration/Reference.h"

namespace mlir::qat {

struct Observations {
  /// Observes the tensors that `options` give quantizers, and merges what they
  /// show into `statistics`.
  static FailureOr<Observations> make(const CalibrationModel &exact,
                                      ArrayRef<NamedTensor> arrays,
                                      Statistics &statistics,
                                      const QuantizeOptions &options);

  /// The samples that choices may be fitted to.
  Samples samples;
  /// `statistics` without the held-out samples, if there are any.
  std::optional<Statistics> fitted;
  Reference reference;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_OBSERVATIONS_H
