// A layer's noise at the outputs is measured at one width, and taken to grow
// with the squared error of its weights. Bits then go, one layer and one bit at
// a time, where they remove the most noise per byte.

#include "Budget.h"

#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Sensitivity.h"
#include "qat/Dialect/Graph.h"
#include "qat/Numerics/Quantizers.h"
#include "qat/Placement/FullScheme.h"

using namespace mlir;
using namespace mlir::qat;

constexpr unsigned kMeasuredBits = 4;

namespace {

/// Weights whose width is open.
struct Choice {
  FakeQuantOp quantizer;
  Tensor weights;
  /// The layers that read them.
  SmallVector<std::string, 1> layers;
  /// At the outputs, by width.
  std::array<double, kMostBits + 1> noise = {};
  unsigned bits = kFewestBits;

  int64_t getBytes(unsigned width) const {
    return getPackedBytes(weights.size(), width);
  }
};

} // namespace

GraphCopy::GraphCopy(GraphOp original)
    : module(ModuleOp::create(original.getLoc())), graph(original.clone()) {
  module->push_back(graph);
}

/// Inserts quantizers, and returns those whose width follows `weightBits`.
static FailureOr<std::vector<Choice>>
placeChoices(GraphOp graph, Widths widths, SmallVector<FakeQuantOp> &others) {
  widths.weightBits = kFewestBits + 1;
  auto wider = planFullScheme(*graph.getBody(), {widths, RangeMode::Calibrate});
  if (failed(wider))
    return failure();
  DenseMap<OpOperand *, unsigned> widerBits;
  for (const PlannedQuantizer &planned : wider->quantizers)
    for (OpOperand *edge : planned.edges)
      widerBits[edge] = planned.numBits;

  widths.weightBits = kFewestBits;
  PlacementPlan plan =
      *planFullScheme(*graph.getBody(), {widths, RangeMode::Calibrate});
  std::vector<Choice> choices(plan.quantizers.size());
  for (auto [planned, choice] : llvm::zip_equal(plan.quantizers, choices))
    for (OpOperand *edge : planned.edges)
      if (widerBits[edge] != planned.numBits)
        choice.layers.emplace_back(getNodeName(edge->getOwner()));

  SmallVector<FakeQuantOp> quantizers = applyPlan(*graph.getBody(), plan);
  GraphAnalysis analysis(graph);
  for (auto [quantizer, choice] : llvm::zip_equal(quantizers, choices)) {
    choice.quantizer = quantizer;
    if (!choice.layers.empty())
      choice.weights = analysis.getConstant(quantizer.getInput());
    if (!choice.weights)
      others.push_back(quantizer);
  }
  llvm::erase_if(choices, [](const Choice &choice) { return !choice.weights; });
  return choices;
}

static LogicalResult weighChoices(GraphOp graph,
                                  MutableArrayRef<Choice> choices,
                                  ArrayRef<FakeQuantOp> others, unsigned most,
                                  const Samples &samples,
                                  const QuantizeOptions &options) {
  for (Choice &choice : choices) {
    FakeQuantSpec spec = choice.quantizer.getSpec();
    for (spec.numBits = kFewestBits; spec.numBits <= most; ++spec.numBits) {
      MinMax range =
          chooseWeightRanges(choice.weights, spec, options.ranges.method);
      Noise noise;
      noise.add(choice.weights, fakeQuantize(spec, choice.weights, range));
      choice.noise[spec.numBits] = noise.error;
      if (spec.numBits == kMeasuredBits)
        choice.quantizer.setRange(range.min, range.max);
    }
    choice.quantizer.setNumBits(kMeasuredBits);
  }
  FailureOr<SmallVector<Noise>> measured = measureSensitivity(
      graph,
      llvm::map_to_vector(choices, [](const Choice &c) { return c.quantizer; }),
      others, samples, options.progress);
  if (failed(measured))
    return failure();
  for (auto [choice, atOutputs] : llvm::zip_equal(choices, *measured)) {
    double own = choice.noise[kMeasuredBits];
    for (double &noise : choice.noise)
      noise *= own > 0 ? atOutputs.error / own : 0;
  }
  return success();
}

static void spend(MutableArrayRef<Choice> choices, int64_t bytes,
                  unsigned most) {
  while (true) {
    Choice *best = nullptr;
    double bestGain = 0;
    for (Choice &choice : choices) {
      unsigned bits = choice.bits;
      int64_t cost = choice.getBytes(bits + 1) - choice.getBytes(bits);
      if (bits == most || cost > bytes)
        continue;
      double gain = (choice.noise[bits] - choice.noise[bits + 1]) /
                    double(choice.weights.size());
      if (!best || gain > bestGain)
        best = &choice, bestGain = gain;
    }
    if (!best)
      return;
    bytes -= best->getBytes(best->bits + 1) - best->getBytes(best->bits);
    ++best->bits;
  }
}

FailureOr<Allocation> qat::allocateWidths(GraphOp graph,
                                          ArrayRef<NamedTensor> arrays,
                                          const QuantizeOptions &options) {
  GraphCopy copy(graph);
  SmallVector<FakeQuantOp> others;
  auto choices = placeChoices(copy.graph, options.widths, others);
  if (failed(choices))
    return failure();
  int64_t least = getWeightBytes(
      findLayers(copy.graph, *Dataflow::analyze(*copy.graph.getBody())));
  int64_t spare = *options.targetSize - least;
  if (spare < 0)
    return emitError(graph.getLoc(), "the target size of ")
           << *options.targetSize << " bytes is too small: the weights take "
           << least << " at the least, with the first and last at "
           << options.widths.edgeBits << " bits (--edge-bits)";

  unsigned most = std::max(options.widths.weightBits, 8U);
  FailureOr<Samples> samples = Samples::bind(copy.graph, arrays);
  if (failed(samples) || failed(weighChoices(copy.graph, *choices, others, most,
                                             *samples, options)))
    return failure();
  spend(*choices, spare, most);

  auto getRules = [&](std::optional<unsigned> bits) {
    Widths widths = options.widths;
    widths.rules.clear();
    for (const Choice &choice : *choices)
      for (const std::string &layer : choice.layers)
        widths.rules.push_back({layer, bits.value_or(choice.bits)});
    // A name also matches those in its scope, whose own rules must come later.
    llvm::sort(widths.rules, [](const WidthRule &a, const WidthRule &b) {
      return a.pattern < b.pattern;
    });
    llvm::append_range(widths.rules, options.widths.rules);
    return widths;
  };
  auto fits = [&](unsigned bits) {
    int64_t extra = 0;
    for (const Choice &choice : *choices)
      extra += choice.getBytes(bits) - choice.getBytes(kFewestBits);
    return extra <= spare;
  };
  unsigned uniform = most;
  while (!fits(uniform))
    --uniform;
  return Allocation{getRules(std::nullopt), getRules(uniform)};
}
