#include "Equalization.h"

#include "Positions.h"
#include "SmoothingFactors.h"
#include "WeightView.h"
#include "qat/Calibration/Probe.h"
#include "qat/Quantization/Statistics/Ranges.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

namespace {

struct Reader {
  Operation *layer;
  PlannedQuantizer *weights;
  WeightView view;
};

/// A tensor with a fixed range, and all that read it.
struct Site {
  PlannedQuantizer *quantizer;
  SmallVector<Reader, 2> readers;
  /// Of the tensor's channels, from the end.
  int64_t axis = -1;

  int64_t getDepth() const { return readers.front().view.depth; }
};

} // namespace

/// Fails unless all uses reach layers with weights of their own, through data
/// movement alone.
static LogicalResult
findReaders(Site &site, const Dataflow &flow, TensorFacts &facts,
            const DenseMap<Operation *, PlannedQuantizer *> &weightsOf) {
  SmallVector<Value> pending = {site.quantizer->tensor};
  while (!pending.empty()) {
    Value tensor = pending.pop_back_val();
    if (flow.isOutput(tensor) || flow.isInput(tensor))
      return failure();
    for (OpOperand *use : flow.getFlowingUses(tensor)) {
      Operation *op = use->getOwner();
      const PlacementRole &role = flow.getRole(op);
      if (role.data.empty() || use->getOperandNumber() != role.data.front())
        return failure();
      if (role.kind == Kind::Movement &&
          llvm::count_if(op->getOperands(),
                         [&](Value v) { return flow.isActivation(v); }) == 1) {
        llvm::append_range(pending, op->getResults());
        continue;
      }
      PlannedQuantizer *weights = weightsOf.lookup(op);
      std::optional<WeightView> view =
          weights ? viewWeights(*weights, flow, facts) : std::nullopt;
      if (!view || (role.rows && role.rows->depthAxes > 1) ||
          (!site.readers.empty() && view->depth != site.getDepth()))
        return failure();
      site.readers.push_back({op, weights, *view});
    }
  }
  return success(!site.readers.empty());
}

static SmallVector<Site, 0> findSites(PlacementPlan &plan, const Dataflow &flow,
                                      TensorFacts &facts) {
  DenseMap<Operation *, PlannedQuantizer *> weightsOf;
  for (PlannedQuantizer &planned : plan.quantizers)
    if (planned.channels && planned.edges.size() == 1 &&
        planned.tableEdges.empty())
      weightsOf[planned.edges.front()->getOwner()] = &planned;
  SmallVector<Site, 0> sites;
  for (PlannedQuantizer &planned : plan.quantizers) {
    Site site{&planned};
    if (flow.isActivation(planned.tensor) && planned.scaleAxes.empty() &&
        succeeded(findReaders(site, flow, facts, weightsOf)))
      sites.push_back(std::move(site));
  }
  return sites;
}

/// Guesses the channel axis, and returns a tensor in which each value is the
/// number of its channel, from 1. Null if no axis fits.
static Tensor labelChannels(Site &site, TensorType type, const Dataflow &flow) {
  if (!type.hasStaticShape())
    return {};
  ArrayRef<int64_t> shape = type.getShape();
  auto fits = [&](int64_t axis) {
    return -axis <= type.getRank() &&
           shape[type.getRank() + axis] == site.getDepth();
  };
  site.axis = flow.getRole(site.readers.front().layer).resultAxis;
  for (int64_t axis = -1; !fits(site.axis) && -axis <= type.getRank(); --axis)
    site.axis = axis;
  if (!fits(site.axis))
    return {};
  Tensor labels(ScalarType::F32, shape);
  int64_t inner = llvm::product_of(shape.take_back(-site.axis - 1));
  for (auto [at, value] : llvm::enumerate(labels.getMutableValues<float>()))
    value = float(int64_t(at) / inner % site.getDepth() + 1);
  return labels;
}

static bool hasOwnLabels(Positions positions) {
  for (int64_t at = 0; at < positions.size(); ++at)
    for (auto [channel, label] : llvm::enumerate(positions[at]))
      if (label != 0 && label != float(channel + 1))
        return false;
  return true;
}

/// Keeps the sites whose channels reach each layer as its channels, which a run
/// of the data movement shows.
static LogicalResult traceChannels(SmallVector<Site, 0> &sites,
                                   const CalibrationModel &model,
                                   const Dataflow &flow, TensorFacts &facts,
                                   ArrayRef<Tensor> batch) {
  SmallVector<Value> inputs = model.getInputs(), operands;
  SmallVector<Tensor> data(batch);
  llvm::erase_if(sites, [&](Site &site) {
    Tensor labels =
        labelChannels(site, facts.getType(site.quantizer->tensor), flow);
    if (!labels)
      return true;
    inputs.push_back(site.quantizer->tensor);
    data.push_back(labels);
    for (const Reader &reader : site.readers)
      operands.push_back(
          reader.layer->getOperand(flow.getRole(reader.layer).data[0]));
    return false;
  });
  FailureOr<SmallVector<Tensor>> moved =
      Probe(model, inputs, operands).run(data);
  if (failed(moved))
    return failure();
  const Tensor *next = moved->begin();
  llvm::erase_if(sites, [&](const Site &site) {
    bool arrives = true;
    for (const Reader &reader : site.readers)
      arrives &= hasOwnLabels(
          Positions(*next++, flow.getRole(reader.layer).resultAxis));
    return !arrives;
  });
  return success();
}

static FixedRange chooseWholeRange(const InputProfile &inputs,
                                   ArrayRef<float> factors) {
  // Many channels now come near the end of the range, and on few samples.
  constexpr float kRoom = 1.25;
  float reach = 0;
  for (auto [greatest, factor] : llvm::zip_equal(inputs.greatest, factors))
    reach = std::max(reach, kRoom * greatest / factor);
  return {inputs.getLowest() < 0 ? -reach : 0, reach};
}

/// Few levels cannot afford to reach the extremes.
static FixedRange chooseClippedRange(const InputProfile &inputs,
                                     ArrayRef<float> factors, unsigned bits) {
  std::vector<float> values = inputs.rows;
  for (auto [at, value] : llvm::enumerate(values))
    value /= factors[at % factors.size()];
  TensorStatistics statistics;
  statistics.addBatch(values);
  if (!statistics.showsScale())
    return {};
  Interval range = chooseRange(statistics, {FakeQuantFormula::Vars, bits}, {});
  return {range.min, range.max};
}

static std::optional<Equalization>
equalize(const Site &site, TensorFacts &facts, const LayerInputs &inputs) {
  unsigned bits = site.quantizer->numBits;
  bool isNarrow = bits < 8;
  SmoothingProblem problem{.scalesEachRow = false,
                           .leastGain = isNarrow ? 1.2 : 3};
  bool isDepthwise = true;
  for (const Reader &reader : site.readers) {
    Tensor weights = facts.getConstant(reader.weights->tensor);
    if (!weights)
      return std::nullopt;
    reader.view.sampleColumns(weights, problem.columns);
    problem.inputs.merge(inputs.get(reader.layer));
    isDepthwise &= reader.view.isDepthwise;
  }
  allowForSilentChannels(problem);
  bool isSigned = problem.inputs.getLowest() < 0;
  problem.inputLevel = std::ldexp(1.0, int(bits) - isSigned);
  problem.weightLevel =
      std::ldexp(1.0, int(site.readers.front().weights->numBits) - 1);
  Equalization result{isDepthwise ? findEqualizingFactors(problem.inputs)
                                  : findSmoothing(problem).factors,
                      {site.getDepth()},
                      bits};
  if (result.factors.empty())
    return std::nullopt;
  result.shape.resize(-site.axis, 1);
  result.range = isNarrow
                     ? chooseClippedRange(problem.inputs, result.factors, bits)
                     : chooseWholeRange(problem.inputs, result.factors);
  if (!std::isnormal(result.range.max - result.range.min))
    return std::nullopt;
  // Levels above a bound, such as a Relu6's, would be wasted, and integer code
  // would have to clamp each channel apart.
  float greatest = *llvm::max_element(problem.inputs.greatest);
  if (!isSigned &&
      (isNarrow || llvm::count(problem.inputs.greatest, greatest) > 1))
    for (float &factor : result.factors)
      factor = std::min(factor, greatest / result.range.max);
  return result;
}

FailureOr<Equalizations> qat::findEqualizations(PlacementPlan &plan,
                                                const CalibrationModel &model,
                                                ArrayRef<Tensor> batch,
                                                LayerInputs &inputs) {
  Dataflow flow = *Dataflow::analyze(model.getBody());
  std::unique_ptr<TensorFacts> facts = model.analyze(batch);
  SmallVector<Site, 0> sites = findSites(plan, flow, *facts);
  if (failed(traceChannels(sites, model, flow, *facts, batch)))
    return failure();
  SmallVector<Operation *> layers;
  for (const Site &site : sites)
    for (const Reader &reader : site.readers)
      layers.push_back(reader.layer);
  if (failed(inputs.collect(layers)))
    return failure();
  Equalizations found;
  for (const Site &site : sites)
    if (std::optional<Equalization> result = equalize(site, *facts, inputs))
      found[site.quantizer->tensor] = std::move(*result);
  return found;
}

void qat::applyEqualizations(PlacementPlan &plan, const Dataflow &flow,
                             TensorFacts &facts,
                             const Equalizations &equalizations) {
  if (equalizations.empty())
    return;
  for (Site &site : findSites(plan, flow, facts)) {
    auto found = equalizations.find(site.quantizer->tensor);
    if (found == equalizations.end())
      continue;
    const auto &[factors, shape, bits, range] = found->second;
    // Below 8 bits, each width has a range of its own.
    if (std::min(bits, 8U) != std::min(site.quantizer->numBits, 8U))
      continue;
    site.quantizer->factors = invert(factors, shape);
    site.quantizer->range = range;
    for (const Reader &reader : site.readers)
      reader.weights->values =
          reader.view.scale(facts.getConstant(reader.weights->tensor), factors);
  }
}
