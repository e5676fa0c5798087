// The tensors whose range depends on a size that the model leaves open.

#ifndef QAT_LIB_CALIBRATION_OPENRANGES_H
#define QAT_LIB_CALIBRATION_OPENRANGES_H

#include "qat/Calibration/Samples.h"
#include "qat/Quantization/Statistics/Statistics.h"

namespace mlir::qat {

/// The samples have one size, so no range from them fits these at another.
/// Attention's weights shrink as its keys grow in number, and a sum along an
/// open axis grows with it.
///
/// The graph shows which of the tensors in `statistics` might follow a size.
/// A run on a sample that is repeated along each open axis shows which do.
/// Where there is no such run, as without `samples`, all are taken to.
DenseSet<Value> findOpenRanges(const CalibrationModel &model,
                               const Statistics &statistics,
                               const Samples *samples);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_OPENRANGES_H
