// Post-training quantization of a model, on our own compiled code.

#ifndef QAT_CALIBRATION_QUANTIZE_H
#define QAT_CALIBRATION_QUANTIZE_H

#include "qat/Calibration/Correction.h"
#include "qat/Calibration/Score.h"
#include "qat/Quantization/Placement/Widths.h"

namespace mlir::qat {

enum class Activations : uint8_t {
  /// `Static`, but for the tensors where the samples show that to hurt.
  Auto,
  /// A fixed range for every tensor.
  Static,
  /// Only the operands of layers are rounded, by scales found at run time.
  Dynamic
};

struct QuantizeOptions {
  Widths widths = {.edgeBits = 8};
  RangeOptions ranges;
  Activations activations = Activations::Auto;
  /// By default it follows the widths, the score and the number of samples.
  std::optional<Correction> correction;
  /// The most bytes of weights. Each layer's width is then chosen to fit.
  std::optional<int64_t> targetSize;
  /// A lower score is a failure. The default follows the widths.
  std::optional<double> leastDecibels;
  /// Only the statistics are wanted, so nothing is corrected or judged.
  bool onlyObserves = false;
  ProgressFn progress = [](StringRef, int64_t, int64_t) {};
};

struct QuantizeResult {
  /// The names of the ops that stay in float, and the reasons.
  std::vector<std::pair<std::string, std::string>> floatOps;
  /// The rules in force, with those that `targetSize` led to.
  std::vector<WidthRule> rules;
  /// The activations that `Activations::Static` would round and these do not,
  /// and the names of the inputs and outputs among them.
  int64_t unroundedTensors = 0;
  std::vector<std::string> unroundedEdges;
  int64_t smoothedInputs = 0;
  /// How many times as far as the samples the fixed ranges reach, if further.
  float room = 1;
  Correction correction = Correction::None;
  int64_t correctedLayers = 0;
  /// A correction that was tried, and did worse than none.
  Correction rejected = Correction::None;
  std::optional<Score> score;
  /// The tensors that are scored, and their names in the float model.
  SmallVector<Value> scored;
  std::vector<std::string> floatScored;
};

/// Quantizes `model` under scheme `full`. What `samples` show is merged into
/// `statistics`, which then give the ranges. Without samples there is no
/// correction, and the score is an estimate. A failure, such as a score below
/// the floor, is reported and leaves the model as it was.
FailureOr<QuantizeResult> quantizeModel(CalibrationModel &model,
                                        ArrayRef<NamedTensor> samples,
                                        Statistics &statistics,
                                        const QuantizeOptions &options);

/// Scores a quantized copy of `exact` on some of the samples. Below the floor
/// it fails as `quantizeModel` does.
FailureOr<Score> scoreModel(const CalibrationModel &exact,
                            const CalibrationModel &quantized,
                            ArrayRef<NamedTensor> samples, Score::Basis basis,
                            std::optional<double> leastDecibels,
                            const ProgressFn &progress);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_QUANTIZE_H
