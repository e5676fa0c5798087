// The tensors whose range depends on a size that the model leaves open.

#ifndef QAT_LIB_CALIBRATION_OPENSUMS_H
#define QAT_LIB_CALIBRATION_OPENSUMS_H

#include "qat/Quantization/CalibrationModel.h"

namespace mlir::qat {

/// The left operand and the result of each product that sums along an open
/// axis. Attention's weights shrink as its keys grow in number, and so does
/// their mean of the values, so no range from samples of one length fits
/// others.
DenseSet<Value> findOpenSums(const CalibrationModel &model);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_OPENSUMS_H
