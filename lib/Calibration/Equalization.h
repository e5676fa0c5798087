// Smoothing for tensors that keep a fixed range. The factors stand before the
// quantizer, where integer code has a multiplier for each channel anyway.

#ifndef QAT_LIB_CALIBRATION_EQUALIZATION_H
#define QAT_LIB_CALIBRATION_EQUALIZATION_H

#include "LayerInputs.h"
#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Placement/Plan.h"

namespace mlir::qat {

struct Equalization {
  /// What each channel is divided by, and the shape that meets the tensor.
  std::vector<float> factors;
  SmallVector<int64_t, 4> shape;
  /// The width and the range of the tensor after that.
  unsigned bits = 8;
  FixedRange range;
};

using Equalizations = DenseMap<Value, Equalization>;

/// For the tensors of `plan` that only layers read, and that gain clearly.
/// `batch` gives the shapes.
FailureOr<Equalizations> findEqualizations(PlacementPlan &plan,
                                           const CalibrationModel &model,
                                           ArrayRef<Tensor> batch,
                                           LayerInputs &inputs);

void applyEqualizations(PlacementPlan &plan, const Dataflow &flow,
                        TensorFacts &facts, const Equalizations &equalizations);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_EQUALIZATION_H
