#include "qat/Calibration/Quantize.h"

#include "Budget.h"
#include "Estimate.h"
#include "Observations.h"
#include "qat/Calibration/ScoredTensors.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kEnoughSamples = 32;
constexpr int64_t kMostScoredSamples = 256;
/// Outputs this clean gain too little from a correction to wait for it.
constexpr double kCleanDecibels = 25;

namespace {

/// Quantizes copies of one float model, and judges them.
class Calibrator {
public:
  Calibrator(const CalibrationModel &exact, const Statistics &statistics,
             const Observations *seen, const QuantizeOptions &options)
      : exact(exact), statistics(statistics), seen(seen), options(options) {}

  FailureOr<Candidate> quantize();
  /// Fails for a score below the floor.
  LogicalResult judge(Candidate &candidate);
  void warn(const Candidate &candidate) const;
  SmallVector<Tensor> getFirstBatch() const {
    return seen ? seen->samples.getBatch(0) : SmallVector<Tensor>();
  }

private:
  FailureOr<Candidate> round(const Widths &widths);
  FailureOr<Candidate> quantize(const Widths &widths);
  LogicalResult measure(Candidate &candidate);
  Correction chooseCorrection(const Candidate &candidate) const;
  FailureOr<Candidate> correct(Candidate plain);

  const CalibrationModel &exact;
  const Statistics &statistics;
  /// Null without samples.
  const Observations *seen;
  const QuantizeOptions &options;
};

} // namespace

LogicalResult Calibrator::measure(Candidate &candidate) {
  FailureOr<Score> score =
      seen->reference.score(*candidate.model, candidate.trial);
  if (succeeded(score))
    candidate.result.score = std::move(*score);
  return score;
}

Correction Calibrator::chooseCorrection(const Candidate &candidate) const {
  if (options.correction)
    return *options.correction;
  auto isNarrow = [](FakeQuantOp op) { return op.getNumBits() < 8; };
  if (llvm::none_of(candidate.quantizers, isNarrow) &&
      candidate.result.score->getDecibels() >= kCleanDecibels)
    return Correction::None;
  // Nothing would show that a fit had only learnt the samples by heart.
  return seen->fitted ? Correction::Fit : Correction::Spread;
}

FailureOr<Candidate> Calibrator::correct(Candidate plain) {
  Correction correction = chooseCorrection(plain);
  if (correction == Correction::None)
    return plain;
  Candidate corrected = plain.clone();
  FailureOr<int64_t> layers =
      correctLayers(*corrected.model, corrected.quantizers, seen->samples,
                    correction, options.ranges.method, options.progress);
  if (failed(layers) || (*layers > 0 && failed(measure(corrected))))
    return failure();
  if (corrected.result.score->getDecibels() <
      plain.result.score->getDecibels()) {
    plain.result.rejected = correction;
    return plain;
  }
  corrected.result.correction = correction;
  corrected.result.correctedLayers = *layers;
  return corrected;
}

FailureOr<Candidate> Calibrator::round(const Widths &widths) {
  const Statistics *fitted = seen && seen->fitted ? &*seen->fitted : nullptr;
  FailureOr<Candidate> candidate =
      Candidate::place(exact, widths, getFirstBatch(), statistics);
  if (failed(candidate) ||
      failed(
          candidate->dropBlindQuantizers(statistics, !options.onlyObserves)) ||
      failed(candidate->setRanges(statistics, fitted, options.ranges)))
    return failure();
  return candidate;
}

FailureOr<Candidate> Calibrator::quantize(const Widths &widths) {
  FailureOr<Candidate> candidate = round(widths);
  if (failed(candidate) || !seen || options.onlyObserves)
    return candidate;
  if (failed(measure(*candidate)))
    return failure();
  return correct(std::move(*candidate));
}

FailureOr<Candidate> Calibrator::quantize() {
  if (!options.targetSize)
    return quantize(options.widths);
  if (!seen)
    return emitError(exact.getLoc(), "a target size needs samples");

  // Widths per layer rest on an estimate, so they have to beat one width
  // throughout on the samples.
  FailureOr<Allocation> widths = allocateWidths(exact, seen->samples, options);
  if (failed(widths))
    return failure();
  FailureOr<Candidate> uniform = quantize(widths->uniform);
  if (failed(uniform) || !uniform->result.score)
    return uniform;
  FailureOr<Candidate> mixed = quantize(widths->mixed);
  if (succeeded(mixed) && mixed->result.score->getDecibels() <=
                              uniform->result.score->getDecibels())
    return uniform;
  return mixed;
}

LogicalResult Calibrator::judge(Candidate &candidate) {
  const CalibrationModel &model = *candidate.model;
  FailureOr<std::vector<Harm>> harms;
  if (!seen) {
    Estimate estimate = estimateScore(candidate);
    candidate.result.score = std::move(estimate.score);
    harms = std::move(estimate.harms);
  }
  double floor = getFloor(model, options.leastDecibels);
  if (candidate.result.score->getDecibels() >= floor)
    return success();
  if (!seen)
    return reportLowScore(model, *candidate.result.score, floor, *harms);
  // Corrected layers make up for each other, so that none can be judged alone.
  FailureOr<Candidate> plain = round(candidate.widths);
  if (failed(plain) ||
      failed(harms =
                 measureHarms(*plain->model, plain->quantizers, plain->trial,
                              seen->reference, options.progress)))
    return failure();
  return reportLowScore(*plain->model, *candidate.result.score, floor, *harms);
}

void Calibrator::warn(const Candidate &candidate) const {
  Location nowhere = UnknownLoc::get(exact.getContext());
  if (candidate.obstacle)
    emitWarning(*candidate.obstacle,
                "cannot be compiled, so the layers after it stay in float");
  if (candidate.quantizers.empty())
    emitWarning(nowhere, "found nothing to quantize");
  else if (statistics.samples > 0 && statistics.samples < kEnoughSamples)
    emitWarning(nowhere, "only ")
        << statistics.samples << " calibration sample"
        << (statistics.samples == 1 ? "" : "s")
        << "; a few hundred give more reliable ranges";
}

FailureOr<QuantizeResult> qat::quantizeModel(CalibrationModel &model,
                                             ArrayRef<NamedTensor> samples,
                                             Statistics &statistics,
                                             const QuantizeOptions &options) {
  FailureOr<Observations> seen;
  if (!samples.empty() &&
      failed(seen = Observations::make(model, samples, statistics, options)))
    return failure();
  Calibrator calibrator(model, statistics, samples.empty() ? nullptr : &*seen,
                        options);
  FailureOr<Candidate> candidate = calibrator.quantize();
  if (failed(candidate) ||
      (!options.onlyObserves && failed(calibrator.judge(*candidate))))
    return failure();
  calibrator.warn(*candidate);
  SmallVector<Tensor> batch = calibrator.getFirstBatch();
  for (Value tensor : getScoredTensors(model, batch))
    candidate->result.floatScored.push_back(model.getName(tensor));
  model.take(*candidate->model);
  candidate->result.scored = getScoredTensors(model, batch);
  return std::move(candidate->result);
}

FailureOr<Score> qat::scoreModel(const CalibrationModel &exact,
                                 const CalibrationModel &quantized,
                                 ArrayRef<NamedTensor> arrays,
                                 Score::Basis basis,
                                 std::optional<double> leastDecibels,
                                 const ProgressFn &progress) {
  FailureOr<Samples> samples = Samples::bind(exact, arrays);
  if (failed(samples))
    return failure();
  FailureOr<Reference> reference =
      Reference::create(exact, samples->pick(kMostScoredSamples), basis);
  if (failed(reference))
    return failure();
  FailureOr<Score> score = reference->score(quantized);
  double floor = getFloor(quantized, leastDecibels);
  if (failed(score) || score->getDecibels() >= floor)
    return score;
  auto quantizers = llvm::to_vector(quantized.getBody().getOps<FakeQuantOp>());
  FailureOr<std::vector<Harm>> harms =
      measureHarms(quantized, quantizers, SliceEdits(), *reference, progress);
  if (failed(harms))
    return failure();
  return reportLowScore(quantized, *score, floor, *harms);
}
