#include "qat/Calibration/Quantize.h"

#include "Budget.h"
#include "Choice.h"
#include "Estimate.h"
#include "OpenRanges.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/ScoredTensors.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kEnoughSamples = 32;
constexpr int64_t kMostScoredSamples = 256;
/// Outputs this clean gain too little from a correction to wait for it.
constexpr double kCleanDecibels = 25, kSpotlessDecibels = 36;
constexpr double kPassableDecibels = 17;
constexpr double kWorthOfIntegers = 3;

namespace {

class Calibrator : public Trials {
public:
  using Trials::Trials;

  FailureOr<Candidate> quantize();
  /// Fails for a score below the floor.
  LogicalResult judge(Candidate &candidate);
  void warn(const Candidate &candidate) const;

private:
  FailureOr<Candidate> quantize(const Recipe &recipe);
  FailureOr<Candidate> fitWidths(Recipe recipe);
  FailureOr<Candidate> finish(ActivationChoice &choice, const Trial &chosen);
  FailureOr<Candidate> rescue(ActivationChoice &choice, const Recipe &recipe,
                              Candidate best, double floor);
  Correction chooseCorrection(const Candidate &candidate) const;
  FailureOr<Candidate> correct(Candidate plain);
};

} // namespace

static bool isMostlyProducts(const CalibrationModel &model) {
  Dataflow flow = *Dataflow::analyze(model.getBody());
  int64_t lead = 0;
  for (const QuantizedLayer &layer : findLayers(model, flow))
    if (!layer.isLookup)
      lead +=
          flow.getRole(layer.op).rows ? layer.numWeights : -layer.numWeights;
  return lead > 0;
}

Correction Calibrator::chooseCorrection(const Candidate &candidate) const {
  if (options.correction)
    return *options.correction;
  auto isNarrow = [](FakeQuantOp op) { return op.getNumBits() < 8; };
  bool isWide = llvm::none_of(candidate.quantizers, isNarrow);
  double decibels = candidate.result.score->getDecibels();
  // With run-time scales most noise is the weights', and this is quick.
  if (candidate.result.unroundedTensors > 0 &&
      isMostlyProducts(*candidate.model))
    return isWide && decibels >= kSpotlessDecibels ? Correction::None
                                                   : Correction::Feedback;
  if (isWide && decibels >= kCleanDecibels)
    return Correction::None;
  // A fit learns what a few samples have in common, which may well outweigh an
  // error this slight. The held-out ones are too like them to show that.
  if (isWide && decibels >= kPassableDecibels &&
      seen->samples.getCount() < kFewSamples)
    return Correction::Feedback;
  // Nothing would show that a fit had only learnt the samples by heart.
  return seen->fitted ? Correction::Fit : Correction::Spread;
}

FailureOr<Candidate> Calibrator::correct(Candidate plain) {
  Correction correction = chooseCorrection(plain);
  if (correction == Correction::None)
    return plain;
  Candidate corrected = clone(plain);
  FailureOr<int64_t> layers =
      correctLayers(*corrected.model, corrected.quantizers, seen->samples,
                    correction, options.ranges.method, options.progress);
  if (failed(layers) || (*layers > 0 && failed(score(corrected))))
    return failure();
  const Score &before = *plain.result.score, &after = *corrected.result.score;
  double floor = getFloor(*plain.model, options.leastDecibels);
  if (after.getLead(before) < 0 ||
      after.getDecibels() < std::min(floor, before.getDecibels())) {
    plain.result.rejected = correction;
    return plain;
  }
  corrected.result.correction = correction;
  corrected.result.correctedLayers = *layers;
  return corrected;
}

FailureOr<Candidate> Calibrator::quantize(const Recipe &recipe) {
  FailureOr<Candidate> candidate = round(recipe);
  if (failed(candidate) || !seen || options.onlyObserves)
    return candidate;
  if (failed(score(*candidate)))
    return failure();
  return correct(std::move(*candidate));
}

/// Follows `recipe` at the widths that the options ask for.
FailureOr<Candidate> Calibrator::fitWidths(Recipe recipe) {
  auto quantizeAt = [&](const Widths &widths) {
    recipe.widths = widths;
    return quantize(recipe);
  };
  if (!options.targetSize)
    return quantizeAt(options.widths);
  if (!seen)
    return emitError(exact.getLoc(), "a target size needs samples");

  // Widths per layer rest on an estimate, so they have to beat one width
  // throughout on the samples.
  FailureOr<Allocation> widths = allocateWidths(exact, seen->samples, options);
  if (failed(widths))
    return failure();
  FailureOr<Candidate> uniform = quantizeAt(widths->uniform);
  if (failed(uniform) || !uniform->result.score)
    return uniform;
  FailureOr<Candidate> mixed = quantizeAt(widths->mixed);
  if (succeeded(mixed) && mixed->result.score->getDecibels() <=
                              uniform->result.score->getDecibels())
    return uniform;
  return mixed;
}

FailureOr<Candidate> Calibrator::finish(ActivationChoice &choice,
                                        const Trial &chosen) {
  if (options.targetSize)
    return fitWidths(chosen.recipe);
  FailureOr<Trial> trial = ActivationChoice::isWideEnough(options.widths)
                               ? chosen
                               : choice.narrow(chosen.recipe);
  if (failed(trial))
    return failure();
  FailureOr<Candidate> candidate = round(trial->recipe);
  if (failed(candidate))
    return failure();
  candidate->result.score = trial->score;
  return correct(std::move(*candidate));
}

FailureOr<Candidate> Calibrator::quantize() {
  if (options.activations != Activations::Auto || options.onlyObserves)
    return fitWidths(
        {.isDynamic = options.activations == Activations::Dynamic,
         .fixesRecurrence = options.activations == Activations::Static});
  if (!seen)
    return fitWidths(
        {.relaxation = {.unrounded = findOpenRanges(exact, statistics,
                                                    /*samples=*/nullptr)}});
  ActivationChoice choice(*this);
  FailureOr<Trial> chosen = choice.choose();
  if (failed(chosen))
    return failure();
  FailureOr<Candidate> best = finish(choice, *chosen);
  if (failed(best))
    return failure();
  double floor = getFloor(*best->model, options.leastDecibels);
  if (best->result.score->getDecibels() >= floor ||
      !choice.blamesConvolved(floor))
    return best;
  return rescue(choice, chosen->recipe, std::move(*best), floor);
}

/// For a model that the fixed ranges before its convolutions keep below
/// `floor`.
FailureOr<Candidate> Calibrator::rescue(ActivationChoice &choice,
                                        const Recipe &recipe, Candidate best,
                                        double floor) {
  auto consider = [&](FailureOr<Trial> trial) {
    FailureOr<Candidate> other;
    if (failed(trial) || failed(other = finish(choice, *trial)))
      return failure();
    // Fixed ranges keep the model in integers, which is worth a few decibels.
    double decibels = best.result.score->getDecibels();
    if (other->result.score->getDecibels() >
        decibels + (decibels >= floor ? kWorthOfIntegers : 0))
      best = std::move(*other);
    return success();
  };
  if (options.widths.activationBits >= 8 &&
      failed(consider(choice.refine(recipe))))
    return failure();
  if (best.result.score->getDecibels() < std::max(floor, kCleanDecibels) &&
      failed(consider(choice.chooseFreely())))
    return failure();
  return best;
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
  FailureOr<Candidate> plain = round(candidate.recipe);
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
  else if (!candidate.observed.empty() && statistics.samples > 0 &&
           statistics.samples < kEnoughSamples)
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
  calibrator.sweep();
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
