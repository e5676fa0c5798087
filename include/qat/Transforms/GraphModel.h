// A frozen graph, as calibration sees it.

#ifndef QAT_TRANSFORMS_GRAPHMODEL_H
#define QAT_TRANSFORMS_GRAPHMODEL_H

#include "qat/Dialect/GraphOps.h"
#include "qat/Quantization/CalibrationModel.h"

namespace mlir::qat {

/// The result edits `graph` in place.
std::unique_ptr<CalibrationModel> getCalibrationModel(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_GRAPHMODEL_H
