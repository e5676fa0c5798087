// Quantizes copies of one float model, and scores them.

#ifndef QAT_LIB_CALIBRATION_TRIALS_H
#define QAT_LIB_CALIBRATION_TRIALS_H

#include "Candidate.h"
#include "Observations.h"

namespace mlir::qat {

/// Fewer samples than this show little of what others will be like.
constexpr int64_t kFewSamples = 64;

/// A recipe, and how it did.
struct Trial {
  Recipe recipe;
  Score score;
  bool hasFixedRanges = false;

  double getDecibels() const { return score.getDecibels(); }
};

class Trials {
public:
  Trials(const CalibrationModel &exact, const Statistics &statistics,
         const Observations *seen, const QuantizeOptions &options);

  /// With its ranges, and no correction.
  FailureOr<Candidate> round(const Recipe &recipe);
  /// These need samples.
  LogicalResult score(Candidate &candidate) const;
  FailureOr<Trial> attempt(const Recipe &recipe);
  /// The ratio of noise to signal when only one group of quantizers acts.
  FailureOr<SmallVector<double>>
  weigh(const Candidate &candidate,
        ArrayRef<SmallVector<FakeQuantOp>> groups) const;

  /// For the tensors that keep their fixed ranges under `recipe`.
  FailureOr<Equalizations> equalize(const Recipe &recipe);

  Candidate clone(const Candidate &candidate);
  /// Frees the weights of the candidates that are gone.
  void sweep();

  SmallVector<Tensor> getFirstBatch() const;

  const CalibrationModel &exact;
  const Statistics &statistics;
  /// Null without samples.
  const Observations *const seen;
  const QuantizeOptions &options;

private:
  std::optional<LayerInputs> inputs;
  PrivateResources resources;
  std::vector<std::weak_ptr<CalibrationModel>> models;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_TRIALS_H
