// Which layer hurts: a quantized model held against its float model.

#ifndef QAT_CALIBRATION_REPORT_H
#define QAT_CALIBRATION_REPORT_H

#include "qat/Calibration/Sensitivity.h"
#include "qat/Quantization/Statistics/Ranges.h"

namespace mlir::qat {

struct Report {
  /// One quantizer.
  struct Row {
    /// The layer that has these weights or this result, or else the tensor.
    std::string name;
    std::string quantizer;
    bool isWeights = false;
    unsigned bits = 0;
    /// The number of ranges, and the span of them all.
    int64_t channels = 1;
    Interval range;
    /// The share of values more than half a step outside their range.
    double clipped = 0;
    /// Of all the weights, or of the tensor for one sample.
    int64_t bytes = 0;
    /// The quantizer's result against its own input.
    Noise own;
    /// The model's outputs, when no other quantizer acts.
    Noise atOutputs;
    /// Its result against the float model's tensor, if there is one.
    std::optional<Noise> accumulated;
    /// Equal bins across `span`, without zeros. With several ranges, each value
    /// is mapped so that its own range falls on `marks`.
    std::vector<int64_t> bins;
    Interval span, marks;
  };

  int64_t samples = 0;
  /// The worst at the outputs first.
  std::vector<Row> rows;
  /// Names, and why they stay in float.
  std::vector<std::pair<std::string, std::string>> floatOps;
  Noise outputs;
  int64_t floatWeightBytes = 0, weightBytes = 0;
  /// The shares of the labels that each model gets right.
  std::optional<double> floatAccuracy, accuracy;
};

/// Both models have the same inputs and outputs. `labels` is
/// null, or has a class index or a one-hot row per sample.
FailureOr<Report> makeReport(const CalibrationModel &exact,
                             const CalibrationModel &quantized,
                             ArrayRef<NamedTensor> samples,
                             const Tensor &labels, const ProgressFn &progress);

void writeJson(const Report &report, raw_ostream &os);
/// One page that loads nothing else.
void writeHtml(const Report &report, StringRef title, raw_ostream &os);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_REPORT_H
