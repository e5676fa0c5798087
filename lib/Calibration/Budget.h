// Spending a number of bytes on the widths of weights.

#ifndef QAT_LIB_CALIBRATION_BUDGET_H
#define QAT_LIB_CALIBRATION_BUDGET_H

#include "qat/Calibration/Quantize.h"

namespace mlir::qat {

struct Allocation {
  /// Widths per layer, from measured sensitivity.
  Widths mixed;
  /// The one width throughout that fits.
  Widths uniform;
};

/// Two ways for a float model to meet `options.targetSize`.
FailureOr<Allocation> allocateWidths(const CalibrationModel &exact,
                                     const Samples &samples,
                                     const QuantizeOptions &options);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_BUDGET_H
