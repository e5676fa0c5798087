#include "qat/Calibration/Quantize.h"

#include "Budget.h"
#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Calibration/Probe.h"
#include "qat/Calibration/Sensitivity.h"
#include "qat/Dialect/Graph.h"
#include "qat/Placement/FullScheme.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Freeze.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kEnoughSamples = 32;
constexpr int64_t kSamplesToCompare = 512;

/// Runs the float model on every sample, and observes what `quantizers` read.
static FailureOr<Statistics> observe(GraphOp graph,
                                     ArrayRef<FakeQuantOp> quantizers,
                                     const Samples &samples,
                                     const ProgressFn &progress) {
  Statistics statistics;
  statistics.samples = samples.getCount();
  SmallVector<Value> tensors;
  SmallVector<TensorStatistics *> entries;
  GraphAnalysis analysis(graph);
  for (FakeQuantOp quantizer : quantizers) {
    if (analysis.isConstant(quantizer.getInput()))
      continue;
    tensors.push_back(quantizer.getInput());
    entries.push_back(&statistics[getObservedName(quantizer)]);
  }
  if (tensors.empty())
    return statistics;

  Probe probe(samples.getInputs(), tensors, ProbeEdits(quantizers));
  for (int64_t index = 0; index < samples.getNumBatches(); ++index) {
    progress("calibrating", index, samples.getNumBatches());
    SmallVector<Tensor> batch = samples.getBatch(index);
    if (failed(samples.verifyFinite(index, batch)))
      return failure();
    FailureOr<SmallVector<Tensor>> values = probe.run(batch);
    if (failed(values))
      return failure();
    for (auto [entry, data] : llvm::zip_equal(entries, *values))
      entry->addBatch(data.getValues<float>());
    samples.evict(index);
  }
  return statistics;
}

static void warnOfPoorStatistics(GraphOp graph,
                                 ArrayRef<FakeQuantOp> quantizers,
                                 const Statistics &statistics) {
  if (statistics.samples > 0 && statistics.samples < kEnoughSamples)
    emitWarning(UnknownLoc::get(graph.getContext()), "only ")
        << statistics.samples << " calibration sample"
        << (statistics.samples == 1 ? "" : "s")
        << "; a few hundred give more reliable ranges";
  for (FakeQuantOp quantizer : quantizers) {
    std::string name = getObservedName(quantizer);
    const TensorStatistics *entry = statistics.lookup(name);
    Location loc = getNodeLoc(graph.getContext(), name);
    if (entry && entry->nonFinite > 0)
      emitWarning(loc) << entry->nonFinite
                       << " values are NaN or infinite; the range ignores them";
    else if (entry && entry->min == 0 && entry->max == 0)
      emitWarning(loc, "is zero on every sample, so its range is a guess");
  }
}

/// Folds the constants before the quantizers. Those that are left are returned.
static FailureOr<SmallVector<FakeQuantOp>>
tidy(GraphOp graph, ArrayRef<FakeQuantOp> quantizers) {
  llvm::StringSet<> names;
  for (FakeQuantOp quantizer : quantizers)
    names.insert(getNodeName(quantizer));
  if (failed(freezeGraph(graph, {})))
    return failure();
  return llvm::filter_to_vector(graph.getOps<FakeQuantOp>(), [&](auto op) {
    return names.contains(getNodeName(op));
  });
}

/// With `observes`, the samples add to the statistics.
static FailureOr<QuantizeResult> quantizeAt(GraphOp graph, const Widths &widths,
                                            ArrayRef<NamedTensor> arrays,
                                            bool observes,
                                            Statistics &statistics,
                                            const QuantizeOptions &options) {
  FailureOr<PlacementPlan> plan =
      planFullScheme(*graph.getBody(), {widths, RangeMode::Calibrate});
  if (failed(plan))
    return failure();
  QuantizeResult result{.rules = widths.rules};
  SmallVector<FakeQuantOp> placed = applyPlan(*graph.getBody(), *plan);
  for (const FloatOp &entry : plan->floatOps)
    result.floatOps.emplace_back(getNodeName(entry.op), entry.reason);

  if (observes && !arrays.empty()) {
    FailureOr<Samples> samples = Samples::bind(graph, arrays);
    if (failed(samples))
      return failure();
    auto observed = observe(graph, placed, *samples, options.progress);
    if (failed(observed))
      return failure();
    statistics.merge(*observed);
  }
  if (observes)
    warnOfPoorStatistics(graph, placed, statistics);
  if (failed(foldMinMax(*graph.getBody(), {&statistics, options.ranges})))
    return failure();
  FailureOr<SmallVector<FakeQuantOp>> quantizers = tidy(graph, placed);
  if (failed(quantizers))
    return failure();
  if (arrays.empty())
    return result;

  bool isNarrow = llvm::any_of(
      *quantizers, [](FakeQuantOp op) { return op.getNumBits() < 8; });
  result.correction = options.correction.value_or(isNarrow ? Correction::Fit
                                                           : Correction::None);
  FailureOr<int64_t> corrected =
      correctLayers(graph, *quantizers, *Samples::bind(graph, arrays),
                    result.correction, options.ranges.method, options.progress);
  if (failed(corrected))
    return failure();
  result.correctedLayers = *corrected;
  return result;
}

/// The squared error of the outputs of each of `graphs` against the first.
static FailureOr<SmallVector<Noise>> compare(ArrayRef<GraphOp> graphs,
                                             ArrayRef<NamedTensor> arrays) {
  SmallVector<Noise> noises(graphs.size());
  SmallVector<Probe, 3> probes;
  for (GraphOp graph : graphs) {
    SmallVector<Value> scored = *getScoredTensors(graph);
    if (scored.empty())
      return noises;
    probes.emplace_back(Samples::bind(graph, arrays)->getInputs(), scored);
  }
  Samples samples = *Samples::bind(graphs.front(), arrays);
  for (int64_t batch : samples.pickBatches(kSamplesToCompare)) {
    SmallVector<Tensor> exact;
    for (auto [probe, noise] : llvm::zip_equal(probes, noises)) {
      FailureOr<SmallVector<Tensor>> results =
          probe.run(samples.getBatch(batch));
      if (failed(results))
        return failure();
      if (exact.empty())
        exact = *results;
      for (auto [a, b] : llvm::zip_equal(exact, *results))
        noise.add(a, b);
    }
  }
  return noises;
}

/// Widths per layer rest on an estimate, so they have to beat one width
/// throughout on the samples.
static FailureOr<QuantizeResult>
quantizeToSize(GraphOp graph, ArrayRef<NamedTensor> arrays,
               Statistics &statistics, const QuantizeOptions &options) {
  if (arrays.empty())
    return emitError(graph.getLoc(), "a target size needs samples");
  FailureOr<Allocation> widths = allocateWidths(graph, arrays, options);
  if (failed(widths))
    return failure();
  GraphCopy mixed(graph), uniform(graph);
  FailureOr<QuantizeResult> ofMixed =
      quantizeAt(mixed.graph, widths->mixed, arrays, /*observes=*/true,
                 statistics, options);
  if (failed(ofMixed))
    return failure();
  FailureOr<QuantizeResult> ofUniform =
      quantizeAt(uniform.graph, widths->uniform, arrays, /*observes=*/false,
                 statistics, options);
  if (failed(ofUniform))
    return failure();
  auto noises = compare({graph, mixed.graph, uniform.graph}, arrays);
  if (failed(noises))
    return failure();
  bool mixes = (*noises)[1].error < (*noises)[2].error;
  graph.getBodyRegion().takeBody(
      (mixes ? mixed.graph : uniform.graph).getBodyRegion());
  return mixes ? ofMixed : ofUniform;
}

FailureOr<QuantizeResult> qat::quantizeGraph(GraphOp graph,
                                             ArrayRef<NamedTensor> samples,
                                             Statistics &statistics,
                                             const QuantizeOptions &options) {
  if (options.targetSize)
    return quantizeToSize(graph, samples, statistics, options);
  return quantizeAt(graph, options.widths, samples, /*observes=*/true,
                    statistics, options);
}
