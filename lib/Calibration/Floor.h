// The least score that a quantized model may have.

#ifndef QAT_LIB_CALIBRATION_FLOOR_H
#define QAT_LIB_CALIBRATION_FLOOR_H

#include "qat/Calibration/Reference.h"

namespace mlir::qat {

/// What one quantizer alone leaves of the signal.
struct Harm {
  FakeQuantOp quantizer;
  double decibels = 0;
};

/// `wanted`, or else the default for the widths of `model`.
double getFloor(const CalibrationModel &model, std::optional<double> wanted);

/// Measures each of `quantizers`, under `edits`.
FailureOr<std::vector<Harm>> measureHarms(const CalibrationModel &model,
                                          ArrayRef<FakeQuantOp> quantizers,
                                          SliceEdits edits,
                                          const Reference &reference,
                                          const ProgressFn &progress);

/// Reports a score below the floor, with what hurts and what helps.
LogicalResult reportLowScore(const CalibrationModel &model, const Score &score,
                             double floor, std::vector<Harm> harms);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_FLOOR_H
