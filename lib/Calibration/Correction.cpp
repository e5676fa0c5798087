// The float and the quantized model advance side by side, one layer at a time,
// keeping only the tensors that later layers still need.

#include "qat/Calibration/Correction.h"

#include "Feedback.h"
#include "LayerFit.h"
#include "Positions.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kMostSamples = 1024;
/// For the tensors of each of the two models.
constexpr int64_t kMostKeptBytes = int64_t(1) << 26;
/// With fewer positions, a correction would fit their noise.
constexpr int64_t kFewestPositions = 32;
constexpr int64_t kMostPositions = 1 << 14;
constexpr int64_t kMostPatchLength = 1200;
constexpr int64_t kMostFitWeights = 1 << 24;
constexpr int64_t kMostFitProducts = int64_t(1) << 32;

namespace {

/// The part of the model between the kept tensors and one layer.
struct Stage {
  QuantizedLayer layer;
  SmallVector<Value> inputs;
  /// The tensors that later stages may need.
  SmallVector<Value> kept;
  /// The inputs that no later stage reads.
  SmallVector<Value> dropped;
  /// Only for a layer that is fitted by least squares.
  std::optional<LayerGeometry> geometry;
  SmallVector<int64_t, 4> weightShape;
  /// Only for a product of rows.
  SmallVector<int64_t, 2> channelShape;
};

/// One model's kept tensors, batch by batch.
using Kept = std::vector<DenseMap<Value, Tensor>>;

class Corrector {
public:
  Corrector(CalibrationModel &model, ArrayRef<FakeQuantOp> quantizers,
            const Samples &samples)
      : model(model), added(quantizers.begin(), quantizers.end()),
        floatEdits(quantizers) {
    SmallVector<Value> inputs = *samples.findInputs(model);
    Samples picked = samples.pick(kMostSamples);
    for (int64_t batch : llvm::seq(picked.getNumBatches())) {
      auto &tensors = exact.emplace_back();
      for (auto [input, data] : llvm::zip_equal(inputs, picked.getBatch(batch)))
        tensors[input] = data;
    }
    rounded = exact;
  }

  std::vector<Stage> planStages(const Dataflow &flow,
                                const Obstacles &obstacles);
  /// Whether the layer was changed.
  FailureOr<bool> correct(Stage &stage, Correction correction,
                          RangeMethod method);

private:
  using PairFn = function_ref<void(ArrayRef<float>, ArrayRef<float>)>;
  FailureOr<int64_t> compare(Stage &stage, const SliceEdits &edits,
                             int64_t mostPositions, PairFn visit);
  void apply(Stage &stage, const LayerUpdate &update);
  void setConstant(Value constant, const Tensor &value);

  CalibrationModel &model;
  DenseSet<Operation *> added;
  /// Turns the model, as corrected so far, back into the float model.
  SliceEdits floatEdits;
  Kept exact, rounded;
};

} // namespace

static bool isCorrectable(QuantizedLayer layer, const CalibrationModel &model,
                          const Dataflow &flow) {
  if (layer.isLookup || !model.takesBias(layer.op) ||
      layer.weightOperand != flow.getRole(layer.op).data[1])
    return false;
  // The path from the constant to the layer must serve nothing else.
  for (Value tensor = layer.op->getOperand(layer.weightOperand);
       tensor.hasOneUse() && !flow.isOutput(tensor);
       tensor = tensor.getDefiningOp()->getOperand(0))
    if (tensor == layer.weights.getInput())
      return model.getStored(tensor) &&
             resolveAxis(layer.weights.getAxis(),
                         model.getStored(tensor).getRank()) ==
                 model.getStored(tensor).getRank() - 1;
  return false;
}

std::vector<Stage> Corrector::planStages(const Dataflow &flow,
                                         const Obstacles &obstacles) {
  std::vector<Stage> stages;
  DenseMap<Value, size_t> lastReaders;
  for (Value input : flow.getInputs())
    lastReaders[input] = 0;
  for (const QuantizedLayer &layer : findLayers(model, flow)) {
    if (!added.contains(layer.weights) || obstacles.contains(layer.op) ||
        !isCorrectable(layer, model, flow))
      continue;
    Stage &stage = stages.emplace_back(Stage{layer});
    SetVector<Value> needed;
    needed.insert(layer.op->getResult(0));
    for (size_t next = 0; next < needed.size(); ++next) {
      Value tensor = needed[next];
      if (lastReaders.contains(tensor))
        stage.inputs.push_back(tensor);
      else
        needed.insert_range(tensor.getDefiningOp()->getOperands());
    }
    auto readsLater = [&](Operation *user) {
      return user == layer.op ||
             !llvm::all_of(user->getResults(), [&](Value v) {
               return needed.contains(v) && flow.isActivation(v);
             });
    };
    for (Value tensor : needed.getArrayRef().drop_front())
      if (!lastReaders.contains(tensor) && flow.isActivation(tensor) &&
          llvm::any_of(tensor.getUsers(), readsLater))
        stage.kept.push_back(tensor);
    for (Value tensor : llvm::concat<Value>(stage.inputs, stage.kept))
      lastReaders[tensor] = stages.size() - 1;
  }
  for (auto [tensor, reader] : lastReaders)
    if (!stages.empty())
      stages[reader].dropped.push_back(tensor);
  return stages;
}

/// Runs a stage on one batch, and returns the layer's result.
static FailureOr<Tensor> advance(Probe &probe, const Stage &stage,
                                 DenseMap<Value, Tensor> &tensors) {
  FailureOr<SmallVector<Tensor>> results = probe.run(llvm::map_to_vector(
      stage.inputs, [&](Value input) { return tensors[input]; }));
  if (failed(results))
    return failure();
  for (auto [tensor, data] : llvm::zip(stage.kept, *results))
    tensors[tensor] = data;
  for (Value tensor : stage.dropped)
    tensors.erase(tensor);
  return results->back();
}

/// Advances both models, and visits the layer's results in each at the same
/// positions. Returns the number of these. A product that is fitted gives its
/// input rows in place of the rounded results.
FailureOr<int64_t> Corrector::compare(Stage &stage, const SliceEdits &edits,
                                      int64_t mostPositions, PairFn visit) {
  SmallVector<Value> outputs = stage.kept;
  outputs.push_back(stage.layer.op->getResult(0));
  Probe floatProbe(model, stage.inputs, outputs, floatEdits);
  PlacementRole role = getPlacementRole(stage.layer.op);
  int64_t axis = role.resultAxis;
  int64_t targetAxes = std::max<int64_t>(std::ssize(stage.channelShape), 1);
  int64_t resultAxes = targetAxes;
  if (stage.geometry && !stage.channelShape.empty()) {
    outputs.back() = stage.layer.op->getOperand(role.data[0]);
    resultAxes = role.rows->depthAxes;
  }
  Probe probe(model, stage.inputs, outputs, edits);
  int64_t visited = 0, keptBytes = 0;
  std::minstd_rand random;
  for (size_t batch = 0; batch < exact.size(); ++batch) {
    FailureOr<Tensor> target = advance(floatProbe, stage, exact[batch]);
    if (failed(target))
      return failure();
    FailureOr<Tensor> result = advance(probe, stage, rounded[batch]);
    if (failed(result))
      return failure();
    if (batch == 0) {
      for (const auto &entry : exact.front())
        keptBytes += std::ssize(entry.second.getBytes());
      size_t affordable = kMostKeptBytes / (keptBytes + 1) + 1;
      exact.resize(std::min(exact.size(), affordable));
      rounded.resize(exact.size());
    }

    Positions results(*result, axis, resultAxes),
        targets(*target, axis, targetAxes);
    int64_t run = targets.size() * std::ssize(exact) / mostPositions + 1;
    for (int64_t position : targets.pick(run, random)) {
      visit(results[position], targets[position]);
      ++visited;
    }
  }
  return visited;
}

/// Filters that make a convolution give the patches of its input.
static Tensor makeIdentity(ArrayRef<int64_t> weightShape,
                           LayerGeometry geometry) {
  auto shape = llvm::to_vector(weightShape);
  shape.back() = geometry.depth;
  Tensor identity(ScalarType::F32, shape);
  for (int64_t k = 0; k < geometry.depth; ++k)
    for (int64_t group = 0; group < geometry.groups; ++group)
      identity.setFloat((k * geometry.groups + group) * geometry.depth + k, 1);
  return identity;
}

FailureOr<bool> Corrector::correct(Stage &stage, Correction correction,
                                   RangeMethod method) {
  QuantizedLayer &layer = stage.layer;
  Tensor weights = model.getStored(layer.weights.getInput());
  std::optional<LayerUpdate> update;
  FailureOr<int64_t> count = failure();
  if (std::optional<LayerGeometry> geometry = stage.geometry) {
    SliceEdits edits;
    if (stage.channelShape.empty())
      edits.constants[layer.op->getOperand(layer.weightOperand)] =
          makeIdentity(stage.weightShape, *geometry);
    LeastSquaresFit fit(*geometry);
    int64_t products = fit.countProducts();
    count = compare(
        stage, edits, std::min(kMostPositions, kMostFitProducts / products),
        [&](auto inputs, auto targets) { fit.add(inputs, targets); });
    if (count.value_or(0) >= kFewestPositions)
      update =
          fit.solve(weights, layer.blocks, layer.weights.getSpec(), method);
  } else {
    MomentFit fit(layer.numChannels);
    count =
        compare(stage, SliceEdits(), kMostPositions,
                [&](auto results, auto targets) { fit.add(results, targets); });
    if (count.value_or(0) >= kFewestPositions)
      update = fit.solve(weights, *getConstantRange(layer.weights),
                         correction >= Correction::Spread);
  }
  if (failed(count))
    return failure();
  if (update)
    apply(stage, *update);
  return update.has_value();
}

void Corrector::setConstant(Value constant, const Tensor &value) {
  floatEdits.constants.try_emplace(constant, model.getStored(constant));
  model.setStored(constant, value);
}

void Corrector::apply(Stage &stage, const LayerUpdate &update) {
  QuantizedLayer &layer = stage.layer;
  setConstant(layer.weights.getInput(), update.weights);
  layer.weights.setRange(update.range.min, update.range.max);
  int64_t channels = std::ssize(update.shift);
  Value constant = model.getOwnBias(layer.op, stage.channelShape.empty()
                                                  ? ArrayRef(channels)
                                                  : stage.channelShape);
  Tensor old = model.getStored(constant);
  Tensor bias(ScalarType::F32, old.getShape());
  for (int64_t channel = 0; channel < channels; ++channel)
    bias.setFloat(channel, old.getFloat(channel) + update.shift[channel]);
  setConstant(constant, bias);
}

/// Nothing for a layer that is no plain matrix product of its inputs' patches,
/// or is too large a one.
static std::optional<LayerGeometry> getGeometry(QuantizedLayer layer,
                                                const PlacementRole &role,
                                                TensorFacts &facts) {
  TensorType type = facts.getType(layer.op->getOperand(layer.weightOperand));
  if (!type.hasStaticShape() || !role.channels[1] || layer.numChannels == 0 ||
      layer.numWeights > kMostFitWeights)
    return std::nullopt;
  LayerGeometry geometry{1, type.getNumElements() / layer.numChannels,
                         layer.numChannels};
  if (!getChannelShape(role, type).empty())
    return geometry;
  if (type.getRank() != 4 || role.isMatrixProduct() ||
      geometry.depth > kMostPatchLength)
    return std::nullopt;
  if (role.channels[1]->count == 2)
    return LayerGeometry{type.getDimSize(2), geometry.depth,
                         type.getDimSize(3)};
  return isPlainConvolution(layer.op, role, facts) ? std::optional(geometry)
                                                   : std::nullopt;
}

FailureOr<int64_t> qat::correctLayers(CalibrationModel &model,
                                      ArrayRef<FakeQuantOp> quantizers,
                                      const Samples &samples,
                                      Correction correction, RangeMethod method,
                                      const ProgressFn &progress) {
  if (correction == Correction::None)
    return 0;
  if (correction == Correction::Feedback)
    return roundWithFeedback(model, quantizers, samples, progress);
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow) || failed(samples.findInputs(model)))
    return failure();
  Corrector corrector(model, quantizers, samples);
  // The two models cannot advance layer by layer through a loop or a branch.
  Obstacles obstacles = model.findObstacles(samples.getBatch(0));
  DenseSet<Operation *> later;
  for (Operation *op : flow->getOps())
    if (flow->isRecurrent(op) || llvm::any_of(op->getOperands(), [&](Value v) {
          return flow->isNested(v) || later.contains(v.getDefiningOp());
        })) {
      later.insert(op);
      obstacles.try_emplace(op, op);
    }
  SmallVector<FakeQuantOp> laterWeights;
  for (const QuantizedLayer &layer :
       later.empty() ? SmallVector<QuantizedLayer>() : findLayers(model, *flow))
    if (later.contains(layer.op) &&
        llvm::is_contained(quantizers, layer.weights))
      laterWeights.push_back(layer.weights);
  std::vector<Stage> stages = corrector.planStages(*flow, obstacles);
  std::unique_ptr<TensorFacts> facts = model.analyze(samples.getBatch(0));
  for (Stage &stage : stages) {
    const PlacementRole &role = flow->getRole(stage.layer.op);
    TensorType type =
        facts->getType(stage.layer.op->getOperand(stage.layer.weightOperand));
    stage.channelShape = getChannelShape(role, type);
    if (correction == Correction::Fit)
      stage.geometry = getGeometry(stage.layer, role, *facts);
    if (stage.geometry)
      llvm::append_range(stage.weightShape, type.getShape());
  }
  facts.reset();

  int64_t corrected = 0;
  for (auto [done, stage] : llvm::enumerate(stages)) {
    progress("correcting", int64_t(done), std::ssize(stages));
    FailureOr<bool> changed = corrector.correct(stage, correction, method);
    if (failed(changed))
      return failure();
    corrected += *changed;
  }
  if (laterWeights.empty())
    return corrected;
  FailureOr<int64_t> more =
      roundWithFeedback(model, laterWeights, samples, progress);
  return failed(more) ? more : corrected + *more;
}
