// Fresh rounding errors are independent, so a layer scales their power by that
// of its weights, whatever it does to the signal. That shows where a layer
// needs what a range is too coarse for. Older errors resemble the signal, and
// keep their ratio to it.

#include "Estimate.h"

#include "qat/Calibration/Layers.h"
#include "qat/Calibration/ScoredTensors.h"
#include "qat/Calibration/Sensitivity.h"
#include "qat/Numerics/Quantizers.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

namespace {

struct TensorNoise {
  /// Observed at a quantizer, and otherwise predicted.
  Spread spread;
  /// The ratio of older errors to the variance.
  double carried = 0;
  /// The power of the fresh errors, by the quantizer that made them.
  SmallVector<std::pair<FakeQuantOp, double>, 2> fresh;

  void scaleFresh(double factor) {
    for (auto &entry : fresh)
      entry.second *= factor;
  }
};

class Estimator {
public:
  explicit Estimator(const Candidate &candidate)
      : candidate(candidate), model(*candidate.model),
        flow(*Dataflow::analyze(model.getBody())), facts(model.analyze()) {
    for (const QuantizedLayer &layer : findLayers(model, flow))
      layers[layer.op] = layer;
  }

  Estimate run();

private:
  TensorNoise visit(Operation *op);
  TensorNoise visitQuantizer(FakeQuantOp quantizer, TensorNoise noise);
  TensorNoise visitLayer(QuantizedLayer layer, TensorNoise noise);
  TensorNoise visitAverage(Operation *op, Value input);
  TensorNoise mix(ArrayRef<Value> operands, double weight);
  double settle(TensorNoise &noise);

  const Candidate &candidate;
  const CalibrationModel &model;
  Dataflow flow;
  std::unique_ptr<TensorFacts> facts;
  DenseMap<Operation *, QuantizedLayer> layers;
  DenseMap<Value, TensorNoise> tensors;
  /// The highest ratio of noise to signal that each quantizer has caused.
  llvm::MapVector<FakeQuantOp, double> ratios;
};

} // namespace

/// Makes the fresh errors old ones, and returns the ratio of them all.
double Estimator::settle(TensorNoise &noise) {
  auto [variance, meanSquare, active] = noise.spread;
  double signal = variance > 0 ? variance : meanSquare;
  for (auto [quantizer, power] : noise.fresh) {
    double ratio = signal > 0 ? power / signal : 0;
    ratios[quantizer] = std::max(ratios[quantizer], ratio);
    noise.carried += ratio;
  }
  noise.fresh.clear();
  return noise.carried;
}

TensorNoise Estimator::visitQuantizer(FakeQuantOp quantizer,
                                      TensorNoise noise) {
  const TensorStatistics *entry = candidate.observed.lookup(quantizer);
  SmallVector<std::optional<Grid>> grids = getGrids(quantizer);
  if (entry && grids.size() == 1 && grids.front()) {
    noise.spread = getSpread(*entry);
    // A clamp has removed the errors of the values that it made zero.
    noise.scaleFresh(noise.spread.active);
    settle(noise);
    noise.fresh.push_back(
        {quantizer, getRoundingError(*entry, *grids.front())});
  }
  return noise;
}

TensorNoise Estimator::visitLayer(QuantizedLayer layer, TensorNoise noise) {
  Tensor weights = facts->getConstant(
      layer.weights ? layer.weights.getInput()
                    : layer.op->getOperand(layer.weightOperand));
  std::optional<MinMax> range =
      layer.weights ? getConstantRange(layer.weights) : std::nullopt;
  if (!weights || weights.getType() != ScalarType::F32 || !range)
    return {{}, settle(noise)};
  Noise rounding;
  rounding.add(weights, fakeQuantize(layer.weights.getSpec(), weights, *range));
  if (layer.isLookup)
    return {{}, rounding.signal > 0 ? rounding.error / rounding.signal : 0};
  auto channels = double(layer.numChannels);
  double gain = rounding.signal / channels;
  noise.scaleFresh(gain);
  noise.fresh.push_back(
      {layer.weights, noise.spread.meanSquare * rounding.error / channels});
  noise.spread = {noise.spread.variance * gain, noise.spread.meanSquare * gain};
  return noise;
}

static double countElements(TensorType type) {
  double count = 1;
  for (int64_t side : type.hasRank() ? type.getShape() : ArrayRef<int64_t>())
    count *= double(std::max<int64_t>(side, 1));
  return count;
}

/// An average of `n` values cancels errors, though neighbours' are alike.
TensorNoise Estimator::visitAverage(Operation *op, Value input) {
  TensorNoise noise = tensors.lookup(input);
  double n = countElements(facts->getType(input)) /
             countElements(facts->getType(op->getResult(0)));
  return {noise.spread, settle(noise) / std::sqrt(std::max(n, 1.0))};
}

/// A sum of the operands or, with a `weight` of one in their number, a join.
TensorNoise Estimator::mix(ArrayRef<Value> operands, double weight) {
  TensorNoise result{{0, 0}};
  for (Value operand : operands) {
    TensorNoise noise = tensors.lookup(operand);
    result.carried += settle(noise) * noise.spread.variance * weight;
    result.spread.variance += noise.spread.variance * weight;
    result.spread.meanSquare += noise.spread.meanSquare * weight;
  }
  if (result.spread.variance > 0)
    result.carried /= result.spread.variance;
  return result;
}

TensorNoise Estimator::visit(Operation *op) {
  SmallVector<Value, 2> operands = flow.getActivationOperands(op);
  Kind kind = flow.getKind(op);
  if (auto layer = layers.find(op);
      layer != layers.end() && layer->second.isLookup)
    return visitLayer(layer->second, {});
  if (operands.size() == 1) {
    TensorNoise noise = tensors.lookup(operands.front());
    if (auto quantizer = dyn_cast<FakeQuantOp>(op))
      return visitQuantizer(quantizer, noise);
    if (auto layer = layers.find(op); layer != layers.end())
      return visitLayer(layer->second, noise);
    if (kind == Kind::Average)
      return visitAverage(op, operands.front());
    if (kind == Kind::Movement || kind == Kind::Clamp || model.isSum(op))
      return noise;
  }
  if (!operands.empty() && (kind == Kind::Join || model.isSum(op)))
    return mix(operands, kind == Kind::Join ? 1 / double(operands.size()) : 1);
  TensorNoise result;
  for (Value operand : operands) {
    TensorNoise noise = tensors.lookup(operand);
    result.carried = std::max(result.carried, settle(noise));
  }
  return result;
}

Estimate Estimator::run() {
  for (Operation *op : flow.getOps())
    for (OpResult result : op->getResults()) {
      if (!flow.isActivation(result) || flow.isInput(result))
        continue;
      TensorNoise noise = flow.getRole(op).portwise
                              ? tensors.lookup(flow.getMovedOperand(result))
                              : visit(op);
      tensors[result] = std::move(noise);
    }

  Estimate estimate{{Score::Basis::Estimated}};
  auto getDecibels = [&](Value tensor) {
    TensorNoise noise = tensors.lookup(tensor);
    return -10 * std::log10(settle(noise));
  };
  for (Value tensor : getScoredTensors(model)) {
    std::string name = model.getName(tensor);
    estimate.score.parts.push_back({name, "", getDecibels(tensor)});
    for (Value part : findJoinedParts(tensor, flow)) {
      auto quantizer = part.getDefiningOp<FakeQuantOp>();
      std::string source =
          model.getName(quantizer ? quantizer.getInput() : part);
      estimate.score.parts.push_back(
          {name, "part '" + source + "'", getDecibels(part)});
    }
  }
  for (auto [quantizer, ratio] : ratios)
    estimate.harms.push_back({quantizer, -10 * std::log10(ratio)});
  return estimate;
}

Estimate qat::estimateScore(const Candidate &candidate) {
  return Estimator(candidate).run();
}
