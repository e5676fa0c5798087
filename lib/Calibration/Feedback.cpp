// No layer depends on another's rounding here, so one run of the float model
// serves many of them.

#include "Feedback.h"

#include "InputCovariance.h"
#include "Positions.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kMostFeedbackPositions = 8192, kFewestFeedbackPositions = 32;
constexpr int64_t kMostFeedbackSamples = 1024;
constexpr int64_t kMostBytesAtOnce = 3 << 26;

namespace {

/// The weights of one or more layers, as a matrix with a column per channel.
/// A convolution has `depth` rows for each tap, and its taps are rounded apart.
class Weights {
public:
  Weights(const QuantizedLayer &layer, int64_t depth, int64_t taps)
      : layer(layer), depth(depth), taps(taps) {}

  int64_t countParts() const {
    return llvm::divideCeilSigned(depth, InputCovariance::kMostDepth);
  }
  int64_t countBytes() const {
    return depth * depth / countParts() * int64_t(sizeof(float));
  }
  /// Takes about `most` of the rows.
  void add(Positions rows, int64_t most, std::minstd_rand &random);
  /// Whether the weights were changed.
  bool round(CalibrationModel &model);

  SmallVector<Operation *, 1> readers;

private:
  int64_t getStart(int64_t part) const { return depth * part / countParts(); }

  QuantizedLayer layer;
  int64_t depth, taps, positions = 0;
  std::vector<InputCovariance> parts;
};

} // namespace

void Weights::add(Positions rows, int64_t most, std::minstd_rand &random) {
  for (int64_t part = std::ssize(parts); part < countParts(); ++part)
    parts.emplace_back(getStart(part + 1) - getStart(part));
  SmallVector<int64_t> picked =
      rows.pick(std::max<int64_t>(rows.size() / most, 1), random);
  MatrixOf<float> taken(picked.size(), depth);
  for (auto [row, position] : llvm::enumerate(picked))
    llvm::copy(rows[position], taken.row(int64_t(row)).data());
  positions += taken.rows();
  for (int64_t part = 0; part < countParts(); ++part)
    parts[part].add(
        taken.middleCols(getStart(part), getStart(part + 1) - getStart(part)));
}

bool Weights::round(CalibrationModel &model) {
  constexpr int64_t kColumnsAtOnce = 1024;
  std::vector<InputCovariance> covariances = std::move(parts);
  if (positions < kFewestFeedbackPositions)
    return false;
  // The fewer the positions, the less they tell of the inputs that will come.
  double damping = 0.03 + 0.2 * double(getStart(1)) / double(positions);
  for (InputCovariance &part : covariances)
    if (!part.factorize(/*aroundMeans=*/false, damping))
      return false;

  std::optional<Blocks> blocks = layer.blocks;
  Tensor stored = model.getStored(layer.weights.getInput());
  Tensor matrix =
      blocks ? blocks->toMatrix(stored)
             : Tensor::fromFloats(stored.getShape(), stored.getValues<float>());
  int64_t width = layer.numChannels;
  Tensor range = getConstantRange(layer.weights)->max;
  Eigen::Map<MatrixOf<float>> values(matrix.getMutableValues<float>().data(),
                                     taps * depth, width);
  Eigen::Map<const MatrixOf<float>> reaches(range.getValues<float>().data(),
                                            range.size() / width, width);
  WeightLevels levels(layer.weights.getSpec());

  for (int64_t run = 0; run < taps * countParts(); ++run)
    for (int64_t first = 0; first < width; first += kColumnsAtOnce) {
      int64_t part = run % countParts();
      int64_t start = run / countParts() * depth + getStart(part);
      int64_t columns = std::min(kColumnsAtOnce, width - first);
      const std::vector<int64_t> &order = covariances[part].getOrder();
      auto window = values.block(start, first, std::ssize(order), columns);
      Matrix weights = window(order, Eigen::all).cast<double>();
      auto getSteps = [&](int64_t input) -> Row {
        int64_t block = blocks ? (start + input) / blocks->size : 0;
        return reaches.block(block, first, 1, columns).cast<double>() /
               levels.highest;
      };
      covariances[part].round(weights, getSteps, levels);
      window(order, Eigen::all) = weights.cast<float>();
    }
  model.setStored(layer.weights.getInput(),
                  blocks ? blocks->arrange(matrix) : matrix);
  return true;
}

/// The weights that only products of rows or plain convolutions read, all in
/// one way.
static std::vector<Weights> findWeights(const CalibrationModel &model,
                                        ArrayRef<FakeQuantOp> quantizers,
                                        ArrayRef<Tensor> batch) {
  Dataflow flow = *Dataflow::analyze(model.getBody());
  Obstacles obstacles = model.findObstacles(batch);
  std::unique_ptr<TensorFacts> facts = model.analyze(batch);
  DenseSet<Operation *> open(quantizers.begin(), quantizers.end());
  llvm::MapVector<Operation *, Weights> found;
  for (QuantizedLayer layer : findLayers(model, flow)) {
    if (!open.contains(layer.weights) || layer.isLookup)
      continue;
    const PlacementRole &role = flow.getRole(layer.op);
    TensorType type = facts->getType(layer.op->getOperand(layer.weightOperand));
    Value constant = layer.weights.getInput();
    Tensor stored = constant.hasOneUse() ? model.getStored(constant) : Tensor();
    bool convolves = isPlainConvolution(layer.op, role, *facts);
    if (!stored || obstacles.contains(layer.op) ||
        layer.weightOperand != role.data[1] ||
        (!convolves && getChannelShape(role, type).empty()) ||
        layer.numChannels == 0 ||
        resolveAxis(layer.weights.getAxis(), stored.getRank()) !=
            stored.getRank() - 1) {
      open.erase(layer.weights);
      continue;
    }
    int64_t taps = convolves ? type.getDimSize(0) * type.getDimSize(1) : 1;
    int64_t depth = type.getNumElements() / layer.numChannels / taps;
    found.try_emplace(layer.weights, layer, depth, taps)
        .first->second.readers.push_back(layer.op);
  }
  std::vector<Weights> weights;
  for (auto &[quantizer, entry] : found)
    if (open.contains(quantizer))
      weights.push_back(std::move(entry));
  return weights;
}

static LogicalResult observe(MutableArrayRef<Weights> some,
                             const CalibrationModel &model,
                             const SliceEdits &edits, const Samples &samples,
                             const ProgressFn &progress) {
  SmallVector<Value> tensors;
  for (const Weights &weights : some)
    for (Operation *reader : weights.readers)
      tensors.push_back(reader->getOperand(getPlacementRole(reader).data[0]));
  std::minstd_rand random;
  Probe probe(model, *samples.findInputs(model), tensors, edits);
  int64_t batches = samples.getNumBatches();
  for (int64_t index : llvm::seq(batches)) {
    progress("correcting", index, batches);
    FailureOr<SmallVector<Tensor>> values = probe.run(samples.getBatch(index));
    if (failed(values))
      return failure();
    const Tensor *next = values->begin();
    for (Weights &weights : some)
      for (Operation *reader : weights.readers)
        weights.add(Positions(*next++, getPlacementRole(reader)),
                    llvm::divideCeilSigned(kMostFeedbackPositions, batches),
                    random);
  }
  return success();
}

FailureOr<int64_t> qat::roundWithFeedback(CalibrationModel &model,
                                          ArrayRef<FakeQuantOp> quantizers,
                                          const Samples &samples,
                                          const ProgressFn &progress) {
  constexpr int64_t kMostBatches = 64;
  Samples picked = samples.pick(
      std::min(kMostFeedbackSamples, kMostBatches * samples.getBatchSize()));
  std::vector<Weights> all = findWeights(model, quantizers, picked.getBatch(0));
  int64_t corrected = 0;
  for (MutableArrayRef<Weights> rest = all; !rest.empty();) {
    size_t count = 1;
    for (int64_t bytes = rest.front().countBytes();
         count < rest.size() &&
         (bytes += rest[count].countBytes()) <= kMostBytesAtOnce;)
      ++count;
    if (failed(observe(rest.take_front(count), model, SliceEdits(quantizers),
                       picked, progress)))
      return failure();
    for (auto [done, weights] : llvm::enumerate(rest.take_front(count))) {
      progress("rounding", int64_t(done), int64_t(count));
      corrected += weights.round(model) ? std::ssize(weights.readers) : 0;
    }
    rest = rest.drop_front(count);
  }
  return corrected;
}
