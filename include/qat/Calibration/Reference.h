// A float model's outputs on some samples, against which copies are scored.

#ifndef QAT_CALIBRATION_REFERENCE_H
#define QAT_CALIBRATION_REFERENCE_H

#include "qat/Calibration/Samples.h"
#include "qat/Calibration/Score.h"

namespace mlir::qat {

class Yardstick;

class Reference {
public:
  /// Gives the values of `getScoredTensors` for a batch.
  using RunFn = function_ref<FailureOr<SmallVector<Tensor>>(int64_t batch)>;

  /// `samples` are of one shape. `run` is called for each batch, but only as
  /// many are kept as fit a bound on memory. Without it, `model` is compiled.
  static FailureOr<Reference> create(const CalibrationModel &model,
                                     const Samples &samples, Score::Basis basis,
                                     RunFn run = nullptr);

  const Samples &getSamples() const { return samples; }

  FailureOr<Score> score(const CalibrationModel &copy,
                         const SliceEdits &edits = {}) const;

  /// A score for each group of positions in `edits.switched`, when of those
  /// only the group acts. The more groups, the fewer samples each is scored on.
  FailureOr<std::vector<Score>>
  scoreGroups(const CalibrationModel &copy, const SliceEdits &edits,
              ArrayRef<SmallVector<size_t>> groups,
              const ProgressFn &progress) const;

private:
  Reference(Samples samples, Score::Basis basis)
      : samples(std::move(samples)), basis(basis) {}

  Samples samples;
  Score::Basis basis;
  std::vector<std::shared_ptr<const Yardstick>> yardsticks;
  /// What the float model has decided in each batch, by the tensor's name.
  std::map<std::string, std::vector<Tensor>> decisions;
};

} // namespace mlir::qat

#endif // QAT_CALIBRATION_REFERENCE_H
