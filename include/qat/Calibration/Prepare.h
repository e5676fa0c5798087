// From an imported model to the graph that calibration works on.

#ifndef QAT_CALIBRATION_PREPARE_H
#define QAT_CALIBRATION_PREPARE_H

#include "qat/Formats/Npy.h"
#include "qat/Pipelines/Inference.h"
#include "qat/Quantization/CalibrationModel.h"

namespace mlir::qat {

/// Freezes the module's graph, widens half precision and folds the norms. The
/// sizes that an input of `samples` leaves open stay open, unless a loop needs
/// those in `options` to be unrolled.
FailureOr<std::unique_ptr<CalibrationModel>>
prepareForCalibration(ModuleOp module, const InferenceOptions &options,
                      ArrayRef<NamedTensor> samples);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_PREPARE_H
