// One way to quantize a model, tried on a copy of it.

#ifndef QAT_LIB_CALIBRATION_CANDIDATE_H
#define QAT_LIB_CALIBRATION_CANDIDATE_H

#include "qat/Calibration/Quantize.h"

namespace mlir::qat {

struct Candidate {
  /// Inserts quantizers that await their ranges. What follows an op that cannot
  /// run on `batch` stays in float, unless `known` has all of its ranges.
  static FailureOr<Candidate> place(const CalibrationModel &exact,
                                    const Widths &widths,
                                    ArrayRef<Tensor> batch,
                                    const Statistics &known);

  /// Takes out the quantizers whose statistics give no range. With `strict`,
  /// an input that was always zero is an error.
  LogicalResult dropBlindQuantizers(const Statistics &statistics, bool strict);

  /// `fitted`, if given, is `statistics` without the held-out samples.
  LogicalResult setRanges(const Statistics &statistics,
                          const Statistics *fitted,
                          const RangeOptions &options);

  Candidate clone() const;

  std::unique_ptr<CalibrationModel> model;
  Widths widths;
  /// Those that the float model lacks.
  SmallVector<FakeQuantOp> quantizers;
  /// Gives the model the ranges that owe nothing to the held-out samples.
  SliceEdits trial;
  /// The statistics of each quantizer's own tensor.
  DenseMap<Operation *, const TensorStatistics *> observed;
  /// The first op that keeps layers in float, since it cannot be compiled.
  std::optional<Location> obstacle;
  QuantizeResult result;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_CANDIDATE_H
