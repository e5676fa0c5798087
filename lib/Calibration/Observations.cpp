#include "Observations.h"

#include "Candidate.h"
#include "qat/Calibration/Probe.h"
#include "qat/Calibration/ScoredTensors.h"
#include "qat/Quantization/Placement/Plan.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Runs the float model, and records the tensors that will have quantizers.
class Observer {
public:
  Observer(const Candidate &placed, const Samples &samples,
           const ProgressFn &progress);

  /// Returns the scored tensors. `statistics` may be null.
  FailureOr<SmallVector<Tensor>> run(const Samples &samples, int64_t index,
                                     Statistics *statistics);

private:
  std::vector<std::string> names;
  std::optional<Probe> probe;
  const ProgressFn &progress;
  int64_t done = 0, total;
};

} // namespace

Observer::Observer(const Candidate &placed, const Samples &samples,
                   const ProgressFn &progress)
    : progress(progress), total(samples.getNumBatches()) {
  const CalibrationModel &model = *placed.model;
  std::unique_ptr<TensorFacts> facts = model.analyze();
  SmallVector<Value> tensors;
  for (FakeQuantOp quantizer : placed.quantizers) {
    if (facts->isConstant(quantizer.getInput()))
      continue;
    tensors.push_back(quantizer.getInput());
    names.push_back(getObservedName(quantizer));
  }
  llvm::append_range(tensors, getScoredTensors(model, samples.getBatch(0)));
  probe.emplace(model, *samples.findInputs(model), tensors,
                SliceEdits(placed.quantizers));
}

FailureOr<SmallVector<Tensor>>
Observer::run(const Samples &samples, int64_t index, Statistics *statistics) {
  SmallVector<Tensor> batch = samples.getBatch(index);
  if (failed(samples.verifyFinite(index, batch)))
    return failure();
  if (statistics)
    progress("calibrating", done++, total);
  FailureOr<SmallVector<Tensor>> values = probe->run(batch);
  if (failed(values))
    return failure();
  if (statistics)
    for (auto [name, data] : llvm::zip(names, *values))
      (*statistics)[name].addBatch(data.getValues<float>());
  samples.evict(index);
  return SmallVector<Tensor>(ArrayRef(*values).drop_front(names.size()));
}

FailureOr<Observations> Observations::make(const CalibrationModel &exact,
                                           ArrayRef<NamedTensor> arrays,
                                           Statistics &statistics,
                                           const QuantizeOptions &options) {
  FailureOr<Samples> samples = Samples::bind(exact, arrays);
  if (failed(samples))
    return failure();
  Widths widths = options.widths;
  widths.blockSize = 0;
  FailureOr<Candidate> placed =
      Candidate::place(exact, {.widths = widths, .fixesRecurrence = true},
                       samples->getBatch(0), {});
  if (failed(placed))
    return failure();
  Observer observer(*placed, *samples, options.progress);
  std::optional<Samples> held = samples->holdOut();

  Statistics first, second;
  first.samples = samples->getCount();
  for (int64_t index : llvm::seq(samples->getNumBatches()))
    if (failed(observer.run(*samples, index, &first)))
      return failure();
  Samples scored = held ? *held : samples->pick(samples->getCount());
  FailureOr<Reference> reference = Reference::create(
      exact, scored, held ? Score::Basis::HeldOut : Score::Basis::Given,
      [&](int64_t index) {
        return observer.run(scored, index, held ? &second : nullptr);
      });
  if (failed(reference))
    return failure();

  statistics.merge(first);
  Observations observations{*samples, std::nullopt, std::move(*reference)};
  if (held) {
    observations.fitted = statistics;
    second.samples = held->getCount();
    statistics.merge(second);
  }
  return observations;
}
