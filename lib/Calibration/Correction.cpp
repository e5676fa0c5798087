// The float and the quantized model advance side by side, one layer at a time,
// keeping only the tensors that later layers still need.

#include "qat/Calibration/Correction.h"

#include "LayerFit.h"
#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kMostSamples = 1024;
/// For the tensors of each of the two models.
constexpr int64_t kMostKeptBytes = int64_t(1) << 26;
/// With fewer positions, a correction would fit their noise.
constexpr int64_t kFewestPositions = 32;
constexpr int64_t kMostPositions = 1 << 14;
/// Least squares takes time cubic in the inputs of a channel.
constexpr int64_t kMostFitDepth = 1200;
constexpr int64_t kMostFitProducts = int64_t(1) << 32;

namespace {

/// The part of the graph between the kept tensors and one layer.
struct Stage {
  QuantizedLayer layer;
  SmallVector<Value> inputs;
  /// Results of quantizers, to be kept for later stages.
  SmallVector<Value> kept;
  /// The inputs that no later stage reads.
  SmallVector<Value> dropped;
  /// Only for a layer that is fitted by least squares.
  std::optional<LayerGeometry> geometry;
  SmallVector<int64_t, 4> weightShape;
};

/// One model's kept tensors, batch by batch.
using Kept = std::vector<DenseMap<Value, Tensor>>;

/// The positions of a layer's result, each with a value per channel.
class Positions {
public:
  Positions(const Tensor &tensor, int64_t channelAxis)
      : values(tensor.getValues<float>().data()),
        row(tensor.getShape()[tensor.getRank() + channelAxis]),
        inner(ShapedType::getNumElements(
            tensor.getShape().take_back(-channelAxis - 1))),
        count(tensor.size() / std::ssize(row)) {}

  int64_t size() const { return count; }
  ArrayRef<float> operator[](int64_t position) {
    const float *first =
        values + position / inner * inner * row.size() + position % inner;
    if (inner == 1)
      return {first, row.size()};
    for (auto [channel, value] : llvm::enumerate(row))
      value = first[channel * inner];
    return row;
  }

private:
  const float *values;
  std::vector<float> row;
  int64_t inner, count;
};

class Corrector {
public:
  Corrector(GraphOp graph, ArrayRef<FakeQuantOp> quantizers,
            const Samples &samples)
      : index(graph), added(quantizers.begin(), quantizers.end()),
        floatEdits(quantizers) {
    for (int64_t batch : samples.pickBatches(kMostSamples)) {
      auto &tensors = exact.emplace_back();
      for (auto [input, data] :
           llvm::zip_equal(samples.getInputs(), samples.getBatch(batch)))
        tensors[input] = data;
    }
    rounded = exact;
  }

  std::vector<Stage> planStages(ArrayRef<QuantizedLayer> layers,
                                const Dataflow &flow);
  /// Whether the layer was changed.
  FailureOr<bool> correct(Stage &stage, Correction correction,
                          RangeMethod method);

private:
  using PairFn = function_ref<void(ArrayRef<float>, ArrayRef<float>)>;
  FailureOr<int64_t> compare(Stage &stage, const ProbeEdits &edits,
                             int64_t mostPositions, PairFn visit);
  void apply(QuantizedLayer &layer, const LayerUpdate &update);
  void setConstant(NodeOp constant, const Tensor &value);
  NodeOp addBias(NodeOp layer, int64_t channels);

  NodeIndex index;
  DenseSet<Operation *> added;
  /// Turns the graph, as corrected so far, back into the float model.
  ProbeEdits floatEdits;
  Kept exact, rounded;
};

} // namespace

static bool isCorrectable(QuantizedLayer layer, const Dataflow &flow) {
  std::optional<LayerWeights> layout = getLayerWeights(layer.op);
  if (!layout)
    return false;
  // The path from the constant to the layer must serve nothing else.
  for (Value tensor = layer.op->getOperand(layer.weightOperand);
       tensor.hasOneUse() && !flow.isOutput(tensor);
       tensor = tensor.getDefiningOp()->getOperand(0))
    if (tensor == layer.weights.getInput())
      return matchNode(tensor, "Const") && layer.weights.getAxis() &&
             layer.weightOperand == layout->operand;
  return false;
}

std::vector<Stage> Corrector::planStages(ArrayRef<QuantizedLayer> layers,
                                         const Dataflow &flow) {
  std::vector<Stage> stages;
  DenseMap<Value, size_t> lastReaders;
  for (Value input : flow.getInputs())
    lastReaders[input] = 0;
  for (const QuantizedLayer &layer : layers) {
    if (!added.contains(layer.weights) || !isCorrectable(layer, flow))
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
    for (Value tensor : needed)
      if (!lastReaders.contains(tensor) && flow.isActivation(tensor) &&
          added.contains(tensor.getDefiningOp()))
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
/// positions. Returns the number of these.
FailureOr<int64_t> Corrector::compare(Stage &stage, const ProbeEdits &edits,
                                      int64_t mostPositions, PairFn visit) {
  SmallVector<Value> outputs = stage.kept;
  outputs.push_back(stage.layer.op->getResult(0));
  Probe floatProbe(stage.inputs, outputs, floatEdits);
  Probe probe(stage.inputs, outputs, edits);
  int64_t axis = getPlacementRole(stage.layer.op).resultAxis;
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

    // One position at random from each of equal runs.
    Positions results(*result, axis), targets(*target, axis);
    int64_t run = targets.size() * std::ssize(exact) / mostPositions + 1;
    for (int64_t at = 0; at + run <= targets.size(); at += run, ++visited) {
      int64_t position = at + int64_t(random() % run);
      visit(results[position], targets[position]);
    }
  }
  return visited;
}

/// Weights that make a layer give its inputs, as the columns of a matrix
/// product see them.
static Tensor makeIdentity(ArrayRef<int64_t> weightShape,
                           LayerGeometry geometry) {
  auto shape = llvm::to_vector(weightShape);
  if (shape.size() == 2)
    shape.front() = geometry.depth;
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
  Tensor weights = *readConst(layer.weights.getInput());
  std::optional<LayerUpdate> update;
  FailureOr<int64_t> count = failure();
  if (std::optional<LayerGeometry> geometry = stage.geometry) {
    ProbeEdits edits;
    edits.constants[layer.op->getOperand(layer.weightOperand)] =
        makeIdentity(stage.weightShape, *geometry);
    LeastSquaresFit fit(*geometry);
    int64_t products = geometry->depth * (geometry->depth + geometry->width);
    count = compare(
        stage, edits, std::min(kMostPositions, kMostFitProducts / products),
        [&](auto inputs, auto targets) { fit.add(inputs, targets); });
    if (count.value_or(0) >= kFewestPositions)
      update = fit.solve(weights, layer.weights.getSpec(), method);
  } else {
    MomentFit fit(weights.getShape().back());
    count =
        compare(stage, ProbeEdits(), kMostPositions,
                [&](auto results, auto targets) { fit.add(results, targets); });
    if (count.value_or(0) >= kFewestPositions)
      update = fit.solve(weights, *getConstantRange(layer.weights),
                         correction >= Correction::Spread);
  }
  if (failed(count))
    return failure();
  if (update)
    apply(layer, *update);
  return update.has_value();
}

void Corrector::setConstant(NodeOp constant, const Tensor &value) {
  floatEdits.constants.try_emplace(constant->getResult(0),
                                   *readConst(constant->getResult(0)));
  constant.assign("value", value.toAttr(constant.getContext()));
}

/// The constant of a bias that only `layer` has, with a value per channel.
static NodeOp findOwnBias(NodeOp layer, int64_t channels) {
  Value result = layer->getResult(0);
  auto user =
      result.hasOneUse() ? dyn_cast<NodeOp>(*result.user_begin()) : NodeOp();
  if (!user ||
      !(getRole(user) == OpRole::Bias || user.is("Add") || user.is("AddV2")) ||
      isChannelsFirst(user) != isChannelsFirst(layer))
    return nullptr;
  NodeOp bias =
      matchNode(user->getOperand(user->getOperand(0) == result), "Const");
  if (!bias || !bias->hasOneUse())
    return nullptr;
  RankedTensorType type = getTensorType(bias.lookup("value"));
  return type && type.getRank() > 0 && type.getNumElements() == channels &&
                 type.getShape().back() == channels
             ? bias
             : nullptr;
}

NodeOp Corrector::addBias(NodeOp layer, int64_t channels) {
  OpBuilder builder(layer.getContext());
  builder.setInsertionPointAfter(layer);
  std::string name = (layer.getNodeName() + kAddedBiasSuffix).str();
  NodeOp bias = index.createConst(builder, name + "/bias",
                                  Tensor(ScalarType::F32, channels));
  Type dtype = builder.getF32Type();
  NodeOp sum = index.createNode(builder, name, "BiasAdd",
                                {layer->getResult(0), bias->getResult(0)},
                                dtype, {{"T", TypeAttr::get(dtype)}});
  if (isChannelsFirst(layer))
    sum.assign("data_format", builder.getStringAttr("NCHW"));
  layer->getResult(0).replaceAllUsesExcept(sum->getResult(0), sum);
  return bias;
}

void Corrector::apply(QuantizedLayer &layer, const LayerUpdate &update) {
  setConstant(layer.weights.getInput().getDefiningOp<NodeOp>(), update.weights);
  layer.weights.setRange(update.range.min, update.range.max);
  int64_t channels = std::ssize(update.shift);
  NodeOp constant = findOwnBias(layer.op, channels);
  if (!constant)
    constant = addBias(layer.op, channels);
  Tensor old = *readConst(constant->getResult(0));
  Tensor bias(ScalarType::F32, old.getShape());
  for (int64_t channel = 0; channel < channels; ++channel)
    bias.setFloat(channel, old.getFloat(channel) + update.shift[channel]);
  setConstant(constant, bias);
}

/// Nothing for a layer that is no plain matrix product of its inputs' patches,
/// or is too deep a one.
static std::optional<LayerGeometry> getGeometry(QuantizedLayer layer,
                                                GraphAnalysis &analysis) {
  TensorType type = analysis.getType(layer.op->getOperand(1));
  int64_t channels = layer.weights.getStaticMinAttr().getNumElements();
  LayerGeometry geometry{1, layer.numWeights / channels, channels};
  if (!type.hasStaticShape() || geometry.depth > kMostFitDepth)
    return std::nullopt;
  if (layer.op.getOpName().contains("MatMul") && type.getRank() == 2)
    return geometry;
  if (type.getRank() != 4)
    return std::nullopt;
  if (layer.op.is("DepthwiseConv2dNative"))
    return LayerGeometry{type.getDimSize(2), geometry.depth,
                         type.getDimSize(3)};
  TensorType image = analysis.getType(layer.op->getOperand(0));
  bool isUngrouped =
      layer.op.is("Conv2D") && image.hasRank() && image.getRank() == 4 &&
      image.getDimSize(isChannelsFirst(layer.op) ? 1 : 3) == type.getDimSize(2);
  return isUngrouped ? std::optional(geometry) : std::nullopt;
}

FailureOr<int64_t> qat::correctLayers(GraphOp graph,
                                      ArrayRef<FakeQuantOp> quantizers,
                                      const Samples &samples,
                                      Correction correction, RangeMethod method,
                                      const ProgressFn &progress) {
  if (correction == Correction::None)
    return 0;
  FailureOr<Dataflow> flow = Dataflow::analyze(*graph.getBody());
  if (failed(flow))
    return failure();
  Corrector corrector(graph, quantizers, samples);
  std::vector<Stage> stages =
      corrector.planStages(findLayers(graph, *flow), *flow);
  if (correction == Correction::Fit) {
    GraphAnalysis analysis(graph);
    for (auto [input, data] :
         llvm::zip_equal(samples.getInputs(), samples.getBatch(0)))
      analysis.assumeType(input, data.getTensorType(graph.getContext()));
    for (Stage &stage : stages)
      if ((stage.geometry = getGeometry(stage.layer, analysis)))
        llvm::append_range(
            stage.weightShape,
            analysis.getType(stage.layer.op->getOperand(1)).getShape());
  }

  int64_t corrected = 0;
  for (auto [done, stage] : llvm::enumerate(stages)) {
    progress("correcting", int64_t(done), std::ssize(stages));
    FailureOr<bool> changed = corrector.correct(stage, correction, method);
    if (failed(changed))
      return failure();
    corrected += *changed;
  }
  return corrected;
}
