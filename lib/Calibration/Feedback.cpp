// No layer depends on another's rounding here, so one run of the float model
// serves many of them.

#include "Feedback.h"

#include "InputCovariance.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kMostPositions = 4096, kFewestPositions = 32;
constexpr int64_t kMostSamples = 1024;
constexpr int64_t kMostBytesAtOnce = 1 << 28;
constexpr double kDamping = 0.05;

namespace {

/// The weights of one or more products of rows.
class Weights {
public:
  Weights(const QuantizedLayer &layer, int64_t depth)
      : layer(layer), depth(depth) {}

  int64_t countParts() const {
    return llvm::divideCeilSigned(depth, InputCovariance::kMostDepth);
  }
  int64_t countBytes() const {
    return depth * depth / countParts() * int64_t(sizeof(double));
  }
  /// Takes at most about `most` of the rows.
  void add(const Tensor &rows, int64_t most);
  /// Whether the weights were changed.
  bool round(CalibrationModel &model);

  SmallVector<Value, 1> inputs;

private:
  int64_t getStart(int64_t part) const { return depth * part / countParts(); }

  QuantizedLayer layer;
  int64_t depth, positions = 0;
  std::vector<InputCovariance> parts;
};

} // namespace

void Weights::add(const Tensor &rows, int64_t most) {
  for (int64_t part = std::ssize(parts); part < countParts(); ++part)
    parts.emplace_back(getStart(part + 1) - getStart(part));
  Eigen::Map<const MatrixOf<float>> all(rows.getValues<float>().data(),
                                        rows.size() / depth, depth);
  // An odd stride does not keep to one position of each sample.
  int64_t stride = llvm::divideCeilSigned(all.rows(), most) | 1;
  Matrix taken =
      all(Eigen::seq(0, Eigen::last, stride), Eigen::all).cast<double>();
  positions += taken.rows();
  for (int64_t part = 0; part < countParts(); ++part)
    parts[part].add(
        taken.middleCols(getStart(part), getStart(part + 1) - getStart(part)));
}

bool Weights::round(CalibrationModel &model) {
  constexpr int64_t kColumnsAtOnce = 1024;
  std::vector<InputCovariance> covariances = std::move(parts);
  if (positions < kFewestPositions ||
      !llvm::all_of(
          covariances,
          [](InputCovariance &part) {
            return part.factorize(/*aroundMeans=*/false, kDamping);
          }))
    return false;

  std::optional<Blocks> blocks = layer.blocks;
  Tensor stored = model.getStored(layer.weights.getInput());
  Tensor matrix =
      blocks ? blocks->toMatrix(stored)
             : Tensor::fromFloats(stored.getShape(), stored.getValues<float>());
  int64_t width = layer.numChannels;
  Tensor range = getConstantRange(layer.weights)->max;
  Eigen::Map<MatrixOf<float>> values(matrix.getMutableValues<float>().data(),
                                     depth, width);
  Eigen::Map<const MatrixOf<float>> reaches(range.getValues<float>().data(),
                                            range.size() / width, width);
  FakeQuantSpec spec = layer.weights.getSpec();
  auto most = double((spec.getHighestLevel() - spec.getLowestLevel()) >> 1);

  for (int64_t part = 0; part < countParts(); ++part)
    for (int64_t first = 0; first < width; first += kColumnsAtOnce) {
      int64_t start = getStart(part),
              columns = std::min(kColumnsAtOnce, width - first);
      const std::vector<int64_t> &order = covariances[part].getOrder();
      auto window = values.block(start, first, std::ssize(order), columns);
      Matrix weights = window(order, Eigen::all).cast<double>();
      auto getSteps = [&](int64_t input) -> Row {
        int64_t block = blocks ? (start + input) / blocks->size : 0;
        return reaches.block(block, first, 1, columns).cast<double>() / most;
      };
      covariances[part].round(weights, getSteps, most);
      window(order, Eigen::all) = weights.cast<float>();
    }
  model.setStored(layer.weights.getInput(),
                  blocks ? blocks->arrange(matrix) : matrix);
  return true;
}

/// The weights that only products of rows read, all in one way.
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
    if (!stored || obstacles.contains(layer.op) ||
        layer.weightOperand != role.data[1] ||
        getChannelShape(role, type).empty() || layer.numChannels == 0 ||
        resolveAxis(layer.weights.getAxis(), stored.getRank()) !=
            stored.getRank() - 1) {
      open.erase(layer.weights);
      continue;
    }
    found
        .try_emplace(layer.weights, layer,
                     type.getNumElements() / layer.numChannels)
        .first->second.inputs.push_back(layer.op->getOperand(role.data[0]));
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
    llvm::append_range(tensors, weights.inputs);
  Probe probe(model, *samples.findInputs(model), tensors, edits);
  int64_t batches = samples.getNumBatches();
  for (int64_t index : llvm::seq(batches)) {
    progress("correcting", index, batches);
    FailureOr<SmallVector<Tensor>> values = probe.run(samples.getBatch(index));
    if (failed(values))
      return failure();
    const Tensor *next = values->begin();
    for (Weights &weights : some)
      for (size_t input = 0; input < weights.inputs.size(); ++input)
        weights.add(*next++, llvm::divideCeilSigned(kMostPositions, batches));
  }
  return success();
}

FailureOr<int64_t> qat::roundWithFeedback(CalibrationModel &model,
                                          ArrayRef<FakeQuantOp> quantizers,
                                          const Samples &samples,
                                          const ProgressFn &progress) {
  constexpr int64_t kMostBatches = 64;
  Samples picked = samples.pick(
      std::min(kMostSamples, kMostBatches * samples.getBatchSize()));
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
      corrected += weights.round(model) ? std::ssize(weights.inputs) : 0;
    }
    rest = rest.drop_front(count);
  }
  return corrected;
}
