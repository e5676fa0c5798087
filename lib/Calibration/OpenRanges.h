// The tensors whose range depends on a size that the model leaves open.

#ifndef QAT_LIB_CALIBRATION_OPENRANGES_H
#define QAT_LIB_CALIBRATION_OPENRANGES_H

#include "qat/Quantization/CalibrationModel.h"

namespace mlir::qat {

/// The samples have one size, so no range from them fits these at another.
/// Attention's weights shrink as its keys grow in number. A sum along an open
/// axis grows with it, as do the positions along it, and what is made of those.
DenseSet<Value> findOpenRanges(const CalibrationModel &model);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_OPENRANGES_H
