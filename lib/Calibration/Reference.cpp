#include "qat/Calibration/Reference.h"

#include "Decisions.h"
#include "Yardstick.h"
#include "qat/Calibration/ScoredTensors.h"
#include "qat/Calibration/Sensitivity.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kMostReferenceBytes = int64_t(1) << 27;
constexpr size_t kMostParts = 256;
/// Runs of the model, over all the groups that are scored at once.
constexpr int64_t kMostGroupRuns = 48;

/// Zeros in the shapes that `tensors` have for `batch`.
static FailureOr<SmallVector<Tensor>>
makeZerosLike(ArrayRef<Value> tensors, const CalibrationModel &model,
              ArrayRef<Value> inputs, ArrayRef<Tensor> batch) {
  std::unique_ptr<TensorFacts> facts = model.analyze(batch);
  SmallVector<Tensor> zeros;
  for (Value tensor : tensors)
    if (TensorType type = facts->getType(tensor); type.hasStaticShape())
      zeros.emplace_back(ScalarType::F32, type.getShape());
  if (zeros.size() == tensors.size())
    return zeros;
  FailureOr<SmallVector<Tensor>> values =
      Probe(model, inputs, tensors).run(batch);
  if (failed(values))
    return failure();
  return llvm::map_to_vector(*values, [](const Tensor &value) {
    return Tensor(ScalarType::F32, value.getShape());
  });
}

/// Finds where each part lands in `output`, by changing one at a time.
static FailureOr<JoinedParts> traceParts(Value output,
                                         const CalibrationModel &model,
                                         const Dataflow &flow,
                                         const Samples &samples) {
  JoinedParts joined;
  SmallVector<Value> parts = findJoinedParts(output, flow);
  if (parts.empty() || parts.size() > kMostParts ||
      llvm::any_of(parts, [&](Value part) { return flow.isNested(part); }))
    return joined;
  SmallVector<Value> fed = *samples.findInputs(model), inputs(parts);
  SmallVector<Tensor> batch = samples.getBatch(0);
  FailureOr<SmallVector<Tensor>> data = makeZerosLike(parts, model, fed, batch);
  if (failed(data))
    return failure();
  for (auto [input, tensor] : llvm::zip_equal(fed, batch))
    if (!llvm::is_contained(parts, input))
      inputs.push_back(input), data->push_back(tensor);

  Probe probe(model, inputs, output);
  FailureOr<SmallVector<Tensor>> base = probe.run(*data);
  if (failed(base))
    return failure();
  ArrayRef<float> before = base->front().getValues<float>();
  joined.owners.assign(before.size(), -1);
  for (auto [position, part] : llvm::enumerate(parts)) {
    joined.names.push_back(model.getName(flow.skipMovement(part)));
    MutableArrayRef<float> values = (*data)[position].getMutableValues<float>();
    llvm::fill(values, 1.0F);
    FailureOr<SmallVector<Tensor>> changed = probe.run(*data);
    if (failed(changed))
      return failure();
    llvm::fill(values, 0.0F);
    for (auto [owner, a, b] : llvm::zip_equal(
             joined.owners, before, changed->front().getValues<float>()))
      if (a < b || a > b)
        owner = int16_t(position);
  }
  return joined;
}

/// The length of a row. A vector has one value for each sample, or is one row.
static int64_t countColumns(const Tensor &output, int64_t batchSize) {
  if (output.getRank() == 0 || output.size() == 0 ||
      (output.getRank() == 1 && output.size() == batchSize))
    return 1;
  return output.getShape().back();
}

/// Gives all as many rows, so that one compiled probe takes them.
static std::vector<Tensor> padRows(ArrayRef<Tensor> batches) {
  SmallVector<int64_t> shape(batches.front().getShape());
  for (const Tensor &batch : batches)
    shape.front() =
        std::max({shape.front(), batch.getShape().front(), int64_t(1)});
  std::vector<Tensor> padded;
  for (const Tensor &batch : batches)
    llvm::copy(
        batch.getBytes(),
        padded.emplace_back(batch.getType(), shape).getMutableBytes().begin());
  return padded;
}

FailureOr<Reference> Reference::create(const CalibrationModel &model,
                                       const Samples &samples,
                                       Score::Basis basis, RunFn run) {
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return failure();
  SmallVector<Value> tensors = getScoredTensors(model, samples.getBatch(0));
  SmallVector<Value> decided = findDecisions(
      *flow, llvm::any_of(tensors, [&](Value v) { return flow->isNested(v); }));
  Obstacles obstacles =
      decided.empty() ? Obstacles() : model.findObstacles(samples.getBatch(0));
  llvm::erase_if(
      decided, [&](Value v) { return obstacles.contains(v.getDefiningOp()); });
  // A copy starts from the first state, so the reference must too.
  std::optional<Probe> probe;
  if (!run || !decided.empty() || flow->getRecurrence().hasState)
    probe.emplace(model, *samples.findInputs(model),
                  llvm::to_vector(llvm::concat<Value>(tensors, decided)));
  std::vector<std::vector<Tensor>> exact(tensors.size() + decided.size());
  int64_t kept = 0, bytes = 0;
  for (int64_t index : llvm::seq(samples.getNumBatches())) {
    SmallVector<Tensor> batch = samples.getBatch(index);
    if (failed(samples.verifyFinite(index, batch)))
      return failure();
    FailureOr<SmallVector<Tensor>> outputs;
    if ((run && failed(outputs = run(index))) ||
        (probe && failed(outputs = probe->run(batch))))
      return failure();
    if (bytes >= kMostReferenceBytes)
      continue;
    ++kept;
    for (auto [batches, output] : llvm::zip_equal(exact, *outputs)) {
      batches.push_back(output);
      bytes += std::ssize(output.getBytes());
    }
  }

  Reference reference(samples.takeFront(kept), basis);
  for (auto [tensor, batches] :
       llvm::zip_equal(decided, ArrayRef(exact).take_back(decided.size())))
    reference.decisions[model.getName(tensor)] =
        flow->isNested(tensor) ? padRows(batches) : batches;
  for (auto [tensor, batches] : llvm::zip(tensors, exact)) {
    bool isEven = !flow->isNested(tensor) &&
                  llvm::all_equal(
                      llvm::map_range(batches, std::mem_fn(&Tensor::getShape)));
    FailureOr<JoinedParts> joined =
        isEven ? traceParts(tensor, model, *flow, samples) : JoinedParts();
    if (failed(joined))
      return failure();
    int64_t columns = countColumns(batches.front(), samples.getBatchSize());
    if (llvm::any_of(batches, [&](const Tensor &batch) {
          return countColumns(batch, samples.getBatchSize()) != columns &&
                 batch.size() > 0;
        }))
      columns = 1;
    // So few values to a position are colours or coordinates.
    bool isImage = batches.front().getRank() > 2 && columns <= 4;
    reference.yardsticks.push_back(std::make_shared<Yardstick>(
        model.getName(tensor), std::move(batches), columns,
        !isImage && comesStraightFromLayer(tensor, *flow), std::move(*joined)));
  }
  return reference;
}

FailureOr<std::vector<Score>>
Reference::scoreGroups(const CalibrationModel &copy, const SliceEdits &edits,
                       ArrayRef<SmallVector<size_t>> groups,
                       const ProgressFn &progress) const {
  SmallVector<Value> given;
  if (!decisions.empty())
    given =
        findDecisions(*Dataflow::analyze(copy.getBody()), /*ofBranches=*/true);
  llvm::erase_if(given,
                 [&](Value v) { return !decisions.contains(copy.getName(v)); });
  FailureOr<SwitchedProbe> probe =
      SwitchedProbe::create(copy, samples, edits, given);
  if (failed(probe))
    return failure();
  Samples used = samples;
  if (groups.size() > 1)
    used = samples.takeFront(
        std::max<int64_t>(kMostGroupRuns / std::ssize(groups), 1));

  std::vector<Score> scores;
  for (ArrayRef<size_t> group : groups) {
    progress("weighing", std::ssize(scores), std::ssize(groups));
    std::vector<Yardstick::Tally> tallies(yardsticks.size());
    for (int64_t index : llvm::seq(used.getNumBatches())) {
      SmallVector<Tensor> batch = used.getBatch(index);
      for (Value tensor : given)
        batch.push_back(decisions.at(copy.getName(tensor))[index]);
      FailureOr<SmallVector<Tensor>> outputs = probe->run(batch, group);
      if (failed(outputs))
        return failure();
      if (!llvm::equal(*outputs, yardsticks,
                       [&](auto &output, auto &yardstick) {
                         return output.getShape() ==
                                yardstick->getExact(index).getShape();
                       }))
        return emitError(copy.getLoc(), "the two models differ in the number "
                                        "or the shapes of their outputs");
      for (auto [yardstick, output, tally] :
           llvm::zip_equal(yardsticks, *outputs, tallies))
        yardstick->addErrors(index, output, tally);
    }
    Score &score = scores.emplace_back(Score{basis, used.getCount()});
    for (auto [yardstick, tally] : llvm::zip_equal(yardsticks, tallies))
      yardstick->appendScores(tally, score.parts);
  }
  return scores;
}

FailureOr<Score> Reference::score(const CalibrationModel &copy,
                                  const SliceEdits &edits) const {
  FailureOr<std::vector<Score>> scores = scoreGroups(
      copy, edits, SmallVector<size_t>(), [](StringRef, int64_t, int64_t) {});
  if (failed(scores))
    return failure();
  return scores->front();
}
