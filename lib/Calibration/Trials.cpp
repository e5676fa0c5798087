#include "Trials.h"

#include "qat/Quantization/Placement/FullScheme.h"

using namespace mlir;
using namespace mlir::qat;

Trials::Trials(const CalibrationModel &exact, const Statistics &statistics,
               const Observations *seen, const QuantizeOptions &options)
    : exact(exact), statistics(statistics), seen(seen), options(options) {
  if (seen)
    inputs.emplace(exact, seen->samples, options.progress);
}

SmallVector<Tensor> Trials::getFirstBatch() const {
  return seen ? seen->samples.getBatch(0) : SmallVector<Tensor>();
}

void Trials::sweep() {
  SmallVector<Operation *> roots;
  for (const auto &weak : models)
    if (std::shared_ptr<CalibrationModel> model = weak.lock())
      roots.push_back(model->getOp());
  resources.releaseAllBut(roots);
}

Candidate Trials::clone(const Candidate &candidate) {
  Candidate copy = candidate.clone();
  models.push_back(copy.model);
  return copy;
}

FailureOr<Candidate> Trials::round(const Recipe &recipe) {
  sweep();
  const Statistics *fitted = seen && seen->fitted ? &*seen->fitted : nullptr;
  FailureOr<Candidate> candidate = Candidate::place(
      exact, recipe, getFirstBatch(), statistics, inputs ? &*inputs : nullptr);
  if (failed(candidate) ||
      failed(
          candidate->dropBlindQuantizers(statistics, !options.onlyObserves)) ||
      failed(candidate->setRanges(statistics, fitted, options.ranges)))
    return failure();
  models.push_back(candidate->model);
  sweep();
  return candidate;
}

LogicalResult Trials::score(Candidate &candidate) const {
  FailureOr<Score> score =
      seen->reference.score(*candidate.model, candidate.trial);
  if (succeeded(score))
    candidate.result.score = std::move(*score);
  return score;
}

FailureOr<Trial> Trials::attempt(const Recipe &recipe) {
  FailureOr<Candidate> candidate = round(recipe);
  if (failed(candidate) || failed(score(*candidate)))
    return failure();
  return Trial{recipe, std::move(*candidate->result.score),
               !candidate->observed.empty()};
}

FailureOr<Equalizations> Trials::equalize(const Recipe &recipe) {
  FailureOr<PlacementPlan> plan =
      planFullScheme(exact.getBody(), {recipe.widths, RangeMode::Calibrate});
  if (failed(plan))
    return failure();
  Obstacles obstacles = exact.findObstacles(getFirstBatch());
  Dataflow flow = *Dataflow::analyze(exact.getBody());
  llvm::erase_if(plan->quantizers, [&](const PlannedQuantizer &planned) {
    return recipe.relaxation.unrounded.contains(planned.tensor) ||
           llvm::any_of(planned.edges, [&](OpOperand *edge) {
             return obstacles.contains(edge->getOwner()) ||
                    flow.isNested(edge->get()) || flow.recurs(edge->get());
           });
  });
  return findEqualizations(*plan, exact, getFirstBatch(), *inputs);
}

FailureOr<SmallVector<double>>
Trials::weigh(const Candidate &candidate,
              ArrayRef<SmallVector<FakeQuantOp>> groups) const {
  SliceEdits edits(candidate.quantizers);
  edits.ranges = candidate.trial.ranges;
  SmallVector<SmallVector<size_t>> positions;
  for (ArrayRef<FakeQuantOp> group : groups) {
    positions.emplace_back();
    for (FakeQuantOp quantizer : group) {
      positions.back().push_back(edits.switched.size());
      edits.switched.push_back(quantizer);
      edits.bypassed.erase(quantizer);
    }
  }
  FailureOr<std::vector<Score>> scores = seen->reference.scoreGroups(
      *candidate.model, edits, positions, options.progress);
  if (failed(scores))
    return failure();
  return llvm::map_to_vector(
      *scores, [](const Score &score) { return score.getNoise(); });
}
