#include "qat/Calibration/Quantize.h"

#include "Budget.h"
#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Calibration/Probe.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"
#include "qat/Placement/FullScheme.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Freeze.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kEnoughSamples = 32;
constexpr int64_t kBatchesToCompare = 16;
/// Outputs this clean gain too little from a correction to wait for it.
constexpr double kCleanDecibels = 25;

namespace {

/// Quantizes one float graph or, at other widths, copies of it.
class Calibrator {
public:
  Calibrator(ArrayRef<NamedTensor> arrays, Statistics &statistics,
             const QuantizeOptions &options)
      : arrays(arrays), statistics(statistics), options(options) {}

  FailureOr<QuantizeResult> quantize(GraphOp graph, const Widths &widths);

private:
  LogicalResult observe(GraphOp graph, ArrayRef<FakeQuantOp> quantizers);
  void warnOfPoorStatistics(GraphOp graph, ArrayRef<FakeQuantOp> quantizers);
  LogicalResult measure(GraphOp graph, const Samples &samples,
                        QuantizeResult &result);
  LogicalResult correct(GraphOp graph, ArrayRef<FakeQuantOp> quantizers,
                        QuantizeResult &result);

  ArrayRef<NamedTensor> arrays;
  Statistics &statistics;
  const QuantizeOptions &options;
  bool hasObserved = false;
  /// The float model's outputs for some of the batches.
  std::map<int64_t, SmallVector<Tensor>> exactOutputs;
};

} // namespace

/// Runs the float model on every sample, and observes what `quantizers` read.
LogicalResult Calibrator::observe(GraphOp graph,
                                  ArrayRef<FakeQuantOp> quantizers) {
  FailureOr<Samples> samples = Samples::bind(graph, arrays);
  if (failed(samples))
    return failure();
  Statistics observed;
  observed.samples = samples->getCount();
  SmallVector<Value> tensors;
  SmallVector<TensorStatistics *> entries;
  GraphAnalysis analysis(graph);
  for (FakeQuantOp quantizer : quantizers) {
    if (analysis.isConstant(quantizer.getInput()))
      continue;
    tensors.push_back(quantizer.getInput());
    entries.push_back(&observed[getObservedName(quantizer)]);
  }
  llvm::append_range(tensors, *getScoredTensors(graph));
  if (tensors.empty())
    return success();

  Probe probe(samples->getInputs(), tensors, ProbeEdits(quantizers));
  SmallVector<int64_t> compared =
      samples->pickBatches(kBatchesToCompare * samples->getBatchSize());
  for (int64_t index = 0; index < samples->getNumBatches(); ++index) {
    options.progress("calibrating", index, samples->getNumBatches());
    SmallVector<Tensor> batch = samples->getBatch(index);
    if (failed(samples->verifyFinite(index, batch)))
      return failure();
    FailureOr<SmallVector<Tensor>> values = probe.run(batch);
    if (failed(values))
      return failure();
    for (auto [entry, data] : llvm::zip(entries, *values))
      entry->addBatch(data.getValues<float>());
    if (values->size() > entries.size() && llvm::is_contained(compared, index))
      exactOutputs[index].assign(values->begin() + entries.size(),
                                 values->end());
    samples->evict(index);
  }
  statistics.merge(observed);
  return success();
}

void Calibrator::warnOfPoorStatistics(GraphOp graph,
                                      ArrayRef<FakeQuantOp> quantizers) {
  Location nowhere = UnknownLoc::get(graph.getContext());
  if (quantizers.empty())
    emitWarning(nowhere, "found nothing to quantize");
  else if (statistics.samples > 0 && statistics.samples < kEnoughSamples)
    emitWarning(nowhere, "only ")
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

LogicalResult Calibrator::measure(GraphOp graph, const Samples &samples,
                                  QuantizeResult &result) {
  if (exactOutputs.empty())
    return success();
  Probe probe(samples.getInputs(), *getScoredTensors(graph));
  result.outputs.emplace();
  for (const auto &[batch, exact] : exactOutputs) {
    FailureOr<SmallVector<Tensor>> outputs = probe.run(samples.getBatch(batch));
    if (failed(outputs))
      return failure();
    for (auto [a, b] : llvm::zip(exact, *outputs))
      if (a.getShape() == b.getShape())
        result.outputs->add(a, b);
  }
  return success();
}

LogicalResult Calibrator::correct(GraphOp graph,
                                  ArrayRef<FakeQuantOp> quantizers,
                                  QuantizeResult &result) {
  Samples samples = *Samples::bind(graph, arrays);
  auto isNarrow = [](FakeQuantOp op) { return op.getNumBits() < 8; };
  bool isOptional = !options.correction && llvm::none_of(quantizers, isNarrow);
  if (isOptional && failed(measure(graph, samples, result)))
    return failure();
  if (isOptional &&
      (!result.outputs || result.outputs->getDecibels() >= kCleanDecibels))
    return success();

  result.correction = options.correction.value_or(Correction::Fit);
  FailureOr<int64_t> corrected =
      correctLayers(graph, quantizers, samples, result.correction,
                    options.ranges.method, options.progress);
  if (failed(corrected))
    return failure();
  result.correctedLayers = *corrected;
  return isOptional && *corrected == 0 ? success()
                                       : measure(graph, samples, result);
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

/// A model with float layers must not pass for quantized without a quantizer.
static LogicalResult verifyQuantizes(GraphOp graph, const PlacementPlan &plan) {
  if (!plan.quantizers.empty() || !graph.getOps<FakeQuantOp>().empty())
    return success();
  GraphAnalysis analysis(graph);
  for (NodeOp op : graph.getOps<NodeOp>()) {
    if (op.getNumResults() == 0 || !getLayerWeights(op))
      continue;
    Type type = analysis.getType(op.getResult(0)).getElementType();
    if (!isa<FloatType>(type))
      continue;
    InFlightDiagnostic error =
        emitError(op.getLoc(), "nothing can be quantized; this layer ");
    if (!type.isF32())
      return error << "computes in " << getDTypeName(type)
                   << ", and quantizers need float32";
    error << "stays in float";
    for (const FloatOp &entry : plan.floatOps)
      if (entry.op == op)
        return error << ", since " << entry.reason;
    return error;
  }
  return success();
}

FailureOr<QuantizeResult> Calibrator::quantize(GraphOp graph,
                                               const Widths &widths) {
  FailureOr<PlacementPlan> plan =
      planFullScheme(*graph.getBody(), {widths, RangeMode::Calibrate});
  if (failed(plan) || failed(verifyQuantizes(graph, *plan)))
    return failure();
  QuantizeResult result{.rules = widths.rules};
  for (const FloatOp &entry : plan->floatOps)
    result.floatOps.emplace_back(getNodeName(entry.op), entry.reason);
  SmallVector<FakeQuantOp> placed = applyPlan(*graph.getBody(), *plan);

  if (!std::exchange(hasObserved, true)) {
    if (!arrays.empty() && failed(observe(graph, placed)))
      return failure();
    warnOfPoorStatistics(graph, placed);
  }
  if (failed(foldMinMax(*graph.getBody(), {&statistics, options.ranges})))
    return failure();
  FailureOr<SmallVector<FakeQuantOp>> quantizers = tidy(graph, placed);
  if (failed(quantizers) ||
      (!arrays.empty() && failed(correct(graph, *quantizers, result))))
    return failure();
  return result;
}

FailureOr<QuantizeResult> qat::quantizeGraph(GraphOp graph,
                                             ArrayRef<NamedTensor> samples,
                                             Statistics &statistics,
                                             const QuantizeOptions &options) {
  Calibrator calibrator(samples, statistics, options);
  if (!options.targetSize)
    return calibrator.quantize(graph, options.widths);
  if (samples.empty())
    return emitError(graph.getLoc(), "a target size needs samples");

  // Widths per layer rest on an estimate, so they have to beat one width
  // throughout on the samples.
  FailureOr<Allocation> widths = allocateWidths(graph, samples, options);
  if (failed(widths))
    return failure();
  GraphCopy copy(graph);
  FailureOr<QuantizeResult> uniform =
      calibrator.quantize(graph, widths->uniform);
  if (failed(uniform) || !uniform->outputs)
    return uniform;
  FailureOr<QuantizeResult> mixed =
      calibrator.quantize(copy.graph, widths->mixed);
  if (succeeded(mixed) && mixed->outputs->error >= uniform->outputs->error)
    return uniform;
  graph.getBodyRegion().takeBody(copy.graph.getBodyRegion());
  return mixed;
}
