// Post-training quantization of a frozen graph, on our own compiled code.

#ifndef QAT_CALIBRATION_QUANTIZE_H
#define QAT_CALIBRATION_QUANTIZE_H

#include "qat/Calibration/Correction.h"
#include "qat/Calibration/Sensitivity.h"
#include "qat/Placement/Widths.h"

namespace mlir::qat {

struct QuantizeOptions {
  Widths widths = {.edgeBits = 8};
  RangeOptions ranges;
  /// By default `Fit`, unless all widths are 8 bits or more and the outputs
  /// are close to the float ones without it.
  std::optional<Correction> correction;
  /// The most bytes of weights. Each layer's width is then chosen to fit.
  std::optional<int64_t> targetSize;
  ProgressFn progress = [](StringRef, int64_t, int64_t) {};
};

struct QuantizeResult {
  /// The names of the nodes that stay in float, and the reasons.
  std::vector<std::pair<std::string, std::string>> floatOps;
  /// The rules in force, with those that `targetSize` led to.
  std::vector<WidthRule> rules;
  Correction correction = Correction::None;
  int64_t correctedLayers = 0;
  /// Against the float model's, on some of the samples.
  std::optional<Noise> outputs;
};

/// Quantizes `graph`, which is frozen and has its batch norms folded, under
/// scheme `full`. What `samples` show is merged into `statistics`, which then
/// give the ranges. Without samples there is no correction. After a failure,
/// which is reported, the graph is of no further use.
FailureOr<QuantizeResult> quantizeGraph(GraphOp graph,
                                        ArrayRef<NamedTensor> samples,
                                        Statistics &statistics,
                                        const QuantizeOptions &options);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_QUANTIZE_H
