#include "Floor.h"

#include "qat/Calibration/Layers.h"
#include "qat/Quantization/Placement/Widths.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;

double qat::getFloor(const CalibrationModel &model,
                     std::optional<double> wanted) {
  unsigned bits = kMostBits;
  for (FakeQuantOp quantizer : model.getBody().getOps<FakeQuantOp>())
    bits = std::min<unsigned>(bits, quantizer.getNumBits());
  // docs/accuracy.md has the measurements behind these.
  return wanted.value_or(bits >= 8 ? 15 : 10);
}

FailureOr<std::vector<Harm>> qat::measureHarms(const CalibrationModel &model,
                                               ArrayRef<FakeQuantOp> quantizers,
                                               SliceEdits edits,
                                               const Reference &reference,
                                               const ProgressFn &progress) {
  edits.switched = llvm::to_vector(quantizers);
  auto groups = llvm::map_to_vector(llvm::seq(quantizers.size()), [](size_t i) {
    return SmallVector<size_t>{i};
  });
  FailureOr<std::vector<Score>> scores =
      reference.scoreGroups(model, edits, groups, progress);
  if (failed(scores))
    return failure();
  std::vector<Harm> harms;
  for (auto [quantizer, score] : llvm::zip_equal(quantizers, *scores))
    harms.push_back({quantizer, score.getDecibels()});
  return harms;
}

/// A rule that gives the quantizer more bits, as a shell takes it.
static std::string suggestRule(StringRef name, bool isWeights, unsigned bits) {
  std::string width =
      bits == kMostBits
          ? "float"
          : (isWeights ? "w" : "a") + std::to_string(bits < 8 ? 8 : kMostBits);
  std::string pattern = name.str();
  llvm::replace(pattern, '\'', '?');
  return "--layer '" + pattern + "=" + width + "'";
}

LogicalResult qat::reportLowScore(const CalibrationModel &model,
                                  const Score &score, double floor,
                                  std::vector<Harm> harms) {
  constexpr size_t kMostNamed = 4;
  constexpr double kLesserHarm = 10;
  constexpr int64_t kEnoughSamples = 32;
  llvm::sort(harms, [](const Harm &a, const Harm &b) {
    return a.decibels < b.decibels;
  });
  DenseMap<Operation *, Operation *> layerOfWeights;
  Dataflow flow = *Dataflow::analyze(model.getBody());
  SmallVector<QuantizedLayer> layers = findLayers(model, flow);
  for (const QuantizedLayer &layer : layers)
    layerOfWeights.try_emplace(layer.weights, layer.op);

  SmallVector<std::string> named, rules;
  bool hasNarrowWeights = false, hasFixedRanges = false;
  for (Harm harm : ArrayRef(harms).take_front(kMostNamed)) {
    if (harm.decibels > harms.front().decibels + kLesserHarm)
      break;
    Operation *layer = layerOfWeights.lookup(harm.quantizer);
    unsigned bits = harm.quantizer.getNumBits();
    bool isScaled = flow.hasRuntimeScale(harm.quantizer);
    if (isScaled)
      layer = findReader(harm.quantizer, flow);
    std::string name = getRuleName(
        model, layer ? layer->getResult(0) : Value(harm.quantizer.getInput()));
    named.push_back(llvm::formatv("{0}'{1}' ({2:F1} dB alone)",
                                  isScaled ? "the input of "
                                  : layer  ? "the weights of "
                                           : "",
                                  name, harm.decibels));
    rules.push_back(suggestRule(name, layer, isScaled ? kMostBits : bits));
    hasNarrowWeights |= layer && !isScaled && bits < 8;
    hasFixedRanges |= !layer;
  }

  InFlightDiagnostic error = emitError(UnknownLoc::get(model.getContext()));
  error << "the quantized model scores " << score.describe()
        << ", which is below the floor of "
        << llvm::formatv("{0:F1}", floor).str() << " dB";
  if (!named.empty())
    error << "; what hurts most is " << llvm::join(named, ", ")
          << "; give those more bits, with " << llvm::join(rules, " ");
  if (hasFixedRanges)
    error << "; --activations=dynamic needs no fixed ranges";
  if (hasNarrowWeights && llvm::none_of(layers, [](auto &layer) {
        return layer.blocks.has_value();
      }))
    error << "; --block-size=32 gives the weights of matrix products finer "
             "scales";
  if (score.basis == Score::Basis::Estimated)
    error << "; with samples the score is measured, and can be corrected";
  else if (score.samples < kEnoughSamples)
    error << "; more samples may help";
  return error << "; qat_mlir.finetune trains a model at these widths, and "
                  "--min-snr=DB moves the floor";
}
