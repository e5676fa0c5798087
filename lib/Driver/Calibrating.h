// What `qat quantize`, `qat score` and `qat report` share.

#ifndef QAT_LIB_DRIVER_CALIBRATING_H
#define QAT_LIB_DRIVER_CALIBRATING_H

#include "ModelFlags.h"

#include "qat/Calibration/Samples.h"

namespace mlir::qat {

SmallVector<NamedTensor> getSampleArrays(const OpenedModel &model);

ProgressFn showProgress(const Console &console);

/// `--min-snr`.
void addFloorFlag(Flags &flags, std::optional<double> &target);

/// A float model and a quantized copy of it, ready to be compared.
struct ModelPair {
  static FailureOr<ModelPair> open(const ModelFlags &floatFlags,
                                   StringRef quantizedPath,
                                   const Console &console);

  OpenedModel floatFile;
  Model quantizedFile;
  std::unique_ptr<CalibrationModel> exact, quantized;
};

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_CALIBRATING_H
