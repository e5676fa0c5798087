#ifndef QAT_LIB_TRANSFORMS_CALIBRATION_GRAPHSLICE_H
#define QAT_LIB_TRANSFORMS_CALIBRATION_GRAPHSLICE_H

#include "qat/Transforms/GraphModel.h"

namespace mlir::qat {

/// `CalibrationModel::slice` for a graph. The function has static shapes.
Slice sliceGraph(GraphOp source, ArrayRef<Value> inputs,
                 ArrayRef<Value> outputs, const SliceEdits &edits);

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_CALIBRATION_GRAPHSLICE_H
