// A layer's noise at the outputs is measured at one width, and taken to grow
// with the squared error of its weights. Bits then go, one layer and one bit at
// a time, where they remove the most noise per byte.

#include "Budget.h"

#include "Candidate.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Sensitivity.h"
#include "qat/Numerics/Quantizers.h"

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

/// Inserts quantizers, and returns those whose width follows `weightBits`.
static FailureOr<std::vector<Choice>>
placeChoices(const CalibrationModel &exact, Widths widths,
             const Samples &samples, Candidate &placed,
             SmallVector<FakeQuantOp> &others) {
  auto place = [&](unsigned bits) {
    widths.weightBits = bits;
    return Candidate::place(exact, {widths}, samples.getBatch(0), {});
  };
  auto listLayers = [](const Candidate &candidate) {
    return findLayers(*candidate.model,
                      *Dataflow::analyze(candidate.model->getBody()));
  };
  FailureOr<Candidate> wider = place(kFewestBits + 1);
  if (failed(wider))
    return failure();
  placed = *place(kFewestBits);

  llvm::MapVector<FakeQuantOp, Choice> open;
  std::unique_ptr<TensorFacts> facts = placed.model->analyze();
  SmallVector<QuantizedLayer> narrow = listLayers(placed),
                              wide = listLayers(*wider);
  for (auto [layer, twin] : llvm::zip_equal(narrow, wide)) {
    if (layer.getWeightBits() == twin.getWeightBits() ||
        !facts->isConstant(layer.weights.getInput()))
      continue;
    Choice &choice = open[layer.weights];
    choice.quantizer = layer.weights;
    choice.weights = facts->getConstant(layer.weights.getInput());
    choice.layers.push_back(getRuleName(*placed.model, layer.op->getResult(0)));
  }
  open.remove_if([](const auto &entry) { return !entry.second.weights; });
  others = llvm::filter_to_vector(
      placed.quantizers, [&](FakeQuantOp op) { return !open.contains(op); });
  auto choices = llvm::make_second_range(open);
  return std::vector<Choice>(choices.begin(), choices.end());
}

static LogicalResult weighChoices(const CalibrationModel &model,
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
      model,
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

FailureOr<Allocation> qat::allocateWidths(const CalibrationModel &exact,
                                          const Samples &samples,
                                          const QuantizeOptions &options) {
  Candidate placed;
  SmallVector<FakeQuantOp> others;
  auto choices = placeChoices(exact, options.widths, samples, placed, others);
  if (failed(choices))
    return failure();
  const CalibrationModel &model = *placed.model;
  int64_t least =
      getWeightBytes(findLayers(model, *Dataflow::analyze(model.getBody())));
  int64_t spare = *options.targetSize - least;
  if (spare < 0)
    return emitError(exact.getLoc(), "the target size of ")
           << *options.targetSize << " bytes is too small: the weights take "
           << least << " at the least, with the first and last at "
           << options.widths.edgeBits << " bits (--edge-bits)";

  unsigned most = std::max(options.widths.weightBits, 8U);
  if (failed(weighChoices(model, *choices, others, most, samples, options)))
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
