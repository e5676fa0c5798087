// `Correction::Feedback`.

#ifndef QAT_LIB_CALIBRATION_FEEDBACK_H
#define QAT_LIB_CALIBRATION_FEEDBACK_H

#include "qat/Calibration/Samples.h"

namespace mlir::qat {

/// Takes and returns what `correctLayers` does.
FailureOr<int64_t> roundWithFeedback(CalibrationModel &model,
                                     ArrayRef<FakeQuantOp> quantizers,
                                     const Samples &samples,
                                     const ProgressFn &progress);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_FEEDBACK_H
