// The tensors by which a model is judged, and what its ops tell of them.

#ifndef QAT_CALIBRATION_SCOREDTENSORS_H
#define QAT_CALIBRATION_SCOREDTENSORS_H

#include "qat/Quantization/CalibrationModel.h"
#include "qat/Quantization/Placement/Dataflow.h"

namespace mlir::qat {

/// The outputs. In place of one that holds classes, or that cannot be computed,
/// the last `float32` tensors before it. `batch` may be empty.
SmallVector<Value> getScoredTensors(const CalibrationModel &model,
                                    ArrayRef<Tensor> batch = {});

/// The tensors that are joined into `tensor`, perhaps with movement and
/// pointwise functions after that. Empty if there are none.
SmallVector<Value> findJoinedParts(Value tensor, const Dataflow &flow);

/// Whether `tensor` is the result of a layer with no function after it, as
/// logits are.
bool comesStraightFromLayer(Value tensor, const Dataflow &flow);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_SCOREDTENSORS_H
