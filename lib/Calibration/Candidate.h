// One way to quantize a model, tried on a copy of it.

#ifndef QAT_LIB_CALIBRATION_CANDIDATE_H
#define QAT_LIB_CALIBRATION_CANDIDATE_H

#include "Equalization.h"
#include "qat/Calibration/Quantize.h"
#include "qat/Quantization/Placement/RuntimeScales.h"

namespace mlir::qat {

/// Its tensors and edges are those of the float model.
struct Recipe {
  Widths widths;
  Relaxation relaxation;
  Equalizations equalizations = Equalizations();
  /// Whether no activation has a fixed range.
  bool isDynamic = false;
  /// If above 1, the fixed ranges reach so many times as far as the samples
  /// did.
  float room = 1;
  /// Whether the layers in loops and on state have fixed ranges too. Those hold
  /// only for as many steps as the samples took.
  bool fixesRecurrence = false;
};

struct Candidate {
  /// What a quantizer stands for in the float model.
  struct Origin {
    Value tensor;
    OpOperand *firstEdge = nullptr;
    bool hasRuntimeScale = false;
  };

  /// Inserts quantizers that await their ranges. What follows an op that cannot
  /// run on `batch` stays in float, unless `known` has all of its ranges.
  /// With `inputs`, layers are smoothed.
  static FailureOr<Candidate> place(const CalibrationModel &exact,
                                    const Recipe &recipe,
                                    ArrayRef<Tensor> batch,
                                    const Statistics &known,
                                    LayerInputs *inputs = nullptr);

  /// Takes out the quantizers whose statistics give no range. With `strict`,
  /// an input that was always zero is an error.
  LogicalResult dropBlindQuantizers(const Statistics &statistics, bool strict);

  /// `fitted`, if given, is `statistics` without the held-out samples.
  LogicalResult setRanges(const Statistics &statistics,
                          const Statistics *fitted,
                          const RangeOptions &options);

  Candidate clone() const;

  std::shared_ptr<CalibrationModel> model;
  Recipe recipe;
  /// Those that the float model lacks.
  SmallVector<FakeQuantOp> quantizers;
  /// Gives the model the ranges that owe nothing to the held-out samples.
  SliceEdits trial;
  /// The statistics of each quantizer's own tensor.
  DenseMap<Operation *, const TensorStatistics *> observed;
  DenseMap<Operation *, Origin> origins;
  /// The first op that keeps layers in float, since it cannot be compiled.
  std::optional<Location> obstacle;
  QuantizeResult result;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_CANDIDATE_H
