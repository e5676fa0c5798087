#include "qat/Calibration/Report.h"

#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"
#include "qat/Calibration/ScoredTensors.h"
#include "qat/Numerics/Quantizers.h"
#include "qat/Quantization/Placement/FullScheme.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Gathers what passes through one quantizer.
class Meter {
public:
  Meter(FakeQuantOp quantizer, const CalibrationModel &model);

  void add(const Tensor &input, const Tensor &result);
  Report::Row finish();

  FakeQuantOp quantizer;
  Report::Row row;
  /// The float model's tensor of the same name, or null.
  Value counterpart;

private:
  /// Without a constant range these are empty.
  SmallVector<Interval> ranges;
  TensorStatistics values;
  int64_t count = 0, clipped = 0;
};

/// Counts the samples whose highest score is their label's.
class Scorer {
public:
  explicit Scorer(const Tensor &labels) : labels(labels) {}

  LogicalResult add(const Tensor &scores, int64_t rows, Location loc);
  double getAccuracy() const { return double(right) / double(seen); }

private:
  Tensor labels;
  int64_t seen = 0, right = 0;
};

} // namespace

Meter::Meter(FakeQuantOp quantizer, const CalibrationModel &model)
    : quantizer(quantizer) {
  std::string tensor = model.getName(quantizer.getInput());
  StringRef name = tensor;
  name.consume_back(":0");
  row.name = name;
  row.quantizer = getDisplayName(quantizer);
  row.bits = quantizer.getNumBits();
  for (std::optional<Grid> grid : getGrids(quantizer)) {
    Interval &range = ranges.emplace_back();
    if (grid)
      range = {grid->getValue(grid->lowest), grid->getValue(grid->highest)};
    row.range = {std::min(row.range.min, range.min),
                 std::max(row.range.max, range.max)};
  }
  row.channels = std::max<int64_t>(std::ssize(ranges), 1);
  row.marks = ranges.size() > 1 ? Interval{-1, 1} : row.range;
}

void Meter::add(const Tensor &input, const Tensor &result) {
  row.own.add(input, result);
  ArrayRef<float> data = input.getValues<float>();
  count += input.size();
  if (ranges.empty())
    return values.addBatch(data);

  FakeQuantSpec spec = quantizer.getSpec();
  std::optional<int64_t> axis = resolveAxis(spec.getAxis(), input.getRank());
  int64_t inner = ShapedType::getNumElements(
      input.getShape().drop_front(axis ? *axis + 1 : 0));
  auto steps = float(spec.getHighestLevel() - spec.getLowestLevel());
  std::vector<float> mapped;
  for (int64_t first = 0; first < input.size(); first += inner) {
    auto [min, max] = ranges[first / inner % ranges.size()];
    float slack = (max - min) / steps / 2;
    for (float value : data.slice(first, inner)) {
      clipped += value < min - slack || value > max + slack;
      if (ranges.size() > 1 && max > min)
        mapped.push_back((2 * value - min - max) / (max - min));
    }
  }
  values.addBatch(ranges.size() > 1 ? ArrayRef(mapped) : data);
}

Report::Row Meter::finish() {
  constexpr int kBins = 48;
  row.clipped = count > 0 ? double(clipped) / double(count) : 0;
  row.bins.resize(kBins);
  if (values.empty())
    return row;
  if (ranges.empty())
    row.marks = row.range = {values.min, values.max};
  row.span = {std::min(values.min, row.marks.min),
              std::max(values.max, row.marks.max)};
  double width = (double(row.span.max) - row.span.min) / kBins;
  for (auto [bin, number] : llvm::enumerate(values.histogram.getCounts()))
    if (number > 0)
      row.bins[int(std::clamp(
          (values.histogram.getEdge(int64_t(bin)) - row.span.min) / width, 0.0,
          kBins - 1.0))] += number;
  return row;
}

/// The position of the first highest of `length` values from `first` on.
static int64_t findHighest(const Tensor &tensor, int64_t first,
                           int64_t length) {
  int64_t best = 0;
  for (int64_t i = 1; i < length; ++i)
    if (tensor.getFloat(first + i) > tensor.getFloat(first + best))
      best = i;
  return best;
}

LogicalResult Scorer::add(const Tensor &scores, int64_t rows, Location loc) {
  int64_t total = labels.getShape().front(), width = labels.size() / total;
  int64_t classes = scores.size() / rows;
  if (classes < 2 || scores.getShape().back() != classes ||
      (width != 1 && width != classes))
    return emitError(loc, "labels need one row of scores per sample, and "
                          "one-hot labels as many classes; the output is ")
           << scores.getTensorType(loc.getContext());
  for (int64_t row = 0; row < rows && seen < total; ++row, ++seen) {
    double label = width == 1
                       ? labels.getFloat(seen)
                       : double(findHighest(labels, seen * width, width));
    if (!(label >= 0 && label < double(classes)) || label != std::floor(label))
      return emitError(loc, "label ")
             << seen << " is not one of the " << classes << " classes";
    right += double(findHighest(scores, row * classes, classes)) == label;
  }
  return success();
}

namespace {

class Reporter {
public:
  Reporter(const CalibrationModel &floatModel, const CalibrationModel &model,
           const Dataflow &flow, const Samples &samples)
      : floatModel(floatModel), model(model), flow(flow), samples(samples),
        layers(findLayers(model, flow)) {}

  void addMeters();
  LogicalResult runSamples(const Tensor &labels, const ProgressFn &progress);
  LogicalResult rank(const ProgressFn &progress);
  LogicalResult findFloatOps();

  Report report;

private:
  const CalibrationModel &floatModel, &model;
  const Dataflow &flow;
  const Samples &samples;
  SmallVector<QuantizedLayer> layers;
  std::vector<Meter> weights, activations;
};

} // namespace

void Reporter::addMeters() {
  DenseMap<Operation *, std::string> layerNames;
  for (QuantizedLayer layer : llvm::reverse(layers))
    layerNames[layer.weights] = layerNames[layer.result] =
        getRuleName(model, layer.op->getResult(0));

  Dataflow floatFlow = *Dataflow::analyze(floatModel.getBody());
  llvm::StringMap<Value> floatTensors;
  for (Operation *op : floatFlow.getOps())
    for (Value tensor : op->getResults())
      floatTensors[floatModel.getName(tensor)] = tensor;

  std::unique_ptr<TensorFacts> facts = model.analyze();
  Obstacles obstacles = model.findObstacles(samples.getBatch(0));
  for (Operation *op : flow.getOps()) {
    auto quantizer = dyn_cast<FakeQuantOp>(op);
    if (!quantizer || !quantizer.getType().getElementType().isF32() ||
        obstacles.contains(op))
      continue;
    Meter meter(quantizer, model);
    meter.counterpart =
        floatTensors.lookup(model.getName(quantizer.getInput()));
    if (auto name = layerNames.find(op); name != layerNames.end())
      meter.row.name = name->second;
    if (flow.hasRuntimeScale(op))
      meter.row.name =
          "the input of " +
          getRuleName(model, findReader(quantizer, flow)->getResult(0)) +
          ", scaled at run time";
    Tensor constant = facts->getConstant(quantizer.getInput());
    std::optional<MinMax> range = getConstantRange(quantizer);
    if (!constant || !range) {
      activations.push_back(std::move(meter));
      continue;
    }
    meter.add(constant, fakeQuantize(quantizer.getSpec(), constant, *range));
    meter.row.isWeights = true;
    meter.row.bytes = getPackedBytes(constant.size(), meter.row.bits);
    weights.push_back(std::move(meter));
  }
  report.weightBytes = getWeightBytes(layers);
  report.floatWeightBytes = getWeightBytes(findLayers(floatModel, floatFlow));
}

LogicalResult Reporter::runSamples(const Tensor &labels,
                                   const ProgressFn &progress) {
  SmallVector<Value> exactTensors =
      getScoredTensors(floatModel, samples.getBatch(0));
  SmallVector<Value> tensors = getScoredTensors(model, samples.getBatch(0));
  size_t numOutputs = tensors.size();
  if (numOutputs == 0 || exactTensors.size() != numOutputs)
    return emitError(model.getLoc(), "the two models have no float32 outputs "
                                     "in common");
  for (Meter &meter : activations) {
    tensors.append({meter.quantizer.getInput(), meter.quantizer});
    if (meter.counterpart)
      exactTensors.push_back(meter.counterpart);
  }
  Probe floatProbe(floatModel, *samples.findInputs(floatModel), exactTensors);
  Probe probe(model, *samples.findInputs(model), tensors);
  Scorer floatScorer(labels), scorer(labels);
  auto areAlike = [](const Tensor &a, const Tensor &b) {
    return a.getType() == b.getType() && a.getShape() == b.getShape();
  };

  for (int64_t index = 0; index < samples.getNumBatches(); ++index) {
    progress("comparing", index, samples.getNumBatches());
    SmallVector<Tensor> batch = samples.getBatch(index);
    if (failed(samples.verifyFinite(index, batch)))
      return failure();
    auto exact = floatProbe.run(batch);
    if (failed(exact))
      return failure();
    auto results = probe.run(batch);
    if (failed(results))
      return failure();
    for (size_t i = 0; i < numOutputs; ++i) {
      if (flow.getRecurrence().fedBack.empty() && !flow.isNested(tensors[i]) &&
          !areAlike((*exact)[i], (*results)[i]))
        return emitError(tensors[i].getLoc(),
                         "has another shape in the float model");
      report.outputs.add((*exact)[i], (*results)[i]);
    }
    int64_t rows = samples.getRows(index);
    Location loc = tensors.front().getLoc();
    if (labels && (failed(floatScorer.add(exact->front(), rows, loc)) ||
                   failed(scorer.add(results->front(), rows, loc))))
      return failure();

    const Tensor *other = exact->begin() + numOutputs;
    const Tensor *pair = results->begin() + numOutputs;
    for (Meter &meter : activations) {
      Report::Row &row = meter.row;
      meter.add(pair[0], pair[1]);
      row.bytes = getPackedBytes(pair[0].size() / rows, row.bits);
      if (meter.counterpart && areAlike(*other, pair[1]))
        (row.accumulated ? *row.accumulated : row.accumulated.emplace())
            .add(*other, pair[1]);
      other += bool(meter.counterpart);
      pair += 2;
    }
    samples.evict(index);
  }
  if (labels) {
    report.floatAccuracy = floatScorer.getAccuracy();
    report.accuracy = scorer.getAccuracy();
  }
  return success();
}

LogicalResult Reporter::rank(const ProgressFn &progress) {
  SmallVector<FakeQuantOp> quantizers;
  for (Meter &meter : llvm::concat<Meter>(weights, activations)) {
    quantizers.push_back(meter.quantizer);
    report.rows.push_back(meter.finish());
  }
  auto noises = measureSensitivity(model, quantizers, {}, samples, progress);
  if (failed(noises))
    return failure();
  for (auto [row, noise] : llvm::zip_equal(report.rows, *noises))
    row.atOutputs = noise;
  llvm::sort(report.rows, [](const Report::Row &a, const Report::Row &b) {
    return std::tie(b.atOutputs.error, a.quantizer) <
           std::tie(a.atOutputs.error, b.quantizer);
  });
  return success();
}

LogicalResult Reporter::findFloatOps() {
  FailureOr<PlacementPlan> plan =
      planFullScheme(model.getBody(), {.mode = RangeMode::Calibrate});
  if (failed(plan))
    return failure();
  llvm::MapVector<Operation *, std::string> reasons;
  for (const FloatOp &entry : plan->floatOps)
    reasons.try_emplace(entry.op, entry.reason);
  for (QuantizedLayer layer : layers) {
    if (!layer.weights && layer.numWeights > 0)
      reasons.try_emplace(layer.op, "its weights have no quantizer");
    if (!layer.input && !layer.isLookup)
      reasons.try_emplace(layer.op, "its input has no quantizer");
  }
  for (const auto &[op, reason] : reasons)
    report.floatOps.emplace_back(getDisplayName(op), reason);
  return success();
}

FailureOr<Report> qat::makeReport(const CalibrationModel &exact,
                                  const CalibrationModel &model,
                                  ArrayRef<NamedTensor> arrays,
                                  const Tensor &labels,
                                  const ProgressFn &progress) {
  if (model.getBody().getOps<FakeQuantOp>().empty())
    return emitError(model.getLoc(), "the second model has no quantizers");
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return failure();
  FailureOr<Samples> samples = Samples::bind(exact, arrays);
  if (failed(samples) || failed(samples->findInputs(model)))
    return failure();
  if (labels && (labels.getRank() == 0 || labels.size() == 0 ||
                 labels.getShape().front() != samples->getCount()))
    return emitError(UnknownLoc::get(model.getContext()), "expected ")
           << samples->getCount() << " labels, one for each sample, got "
           << labels.getTensorType(model.getContext());

  Reporter reporter(exact, model, *flow, *samples);
  reporter.report.samples = samples->getCount();
  reporter.addMeters();
  if (failed(reporter.runSamples(labels, progress)) ||
      failed(reporter.rank(progress)) || failed(reporter.findFloatOps()))
    return failure();
  return std::move(reporter.report);
}
