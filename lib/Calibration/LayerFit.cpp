#include "LayerFit.h"

#include "InputCovariance.h"

using namespace mlir;
using namespace mlir::qat;

/// The sums of the positions of one group, or of a part of its inputs.
struct LeastSquaresFit::Group {
  Group(int64_t firstInput, int64_t firstRow, int64_t depth,
        int64_t firstChannel)
      : firstInput(firstInput), firstRow(firstRow), depth(depth),
        firstChannel(firstChannel), inputs(depth) {}

  bool solve(const Matrix &original, const Row &targetSums, double count);

  /// Where it lies in a position's inputs, and in the matrix of weights.
  int64_t firstInput, firstRow, depth, firstChannel;
  InputCovariance inputs;
  /// The products of the inputs with the targets, and then the solution. A part
  /// has no targets of its own, and so starts with none.
  Matrix weights;
};

LeastSquaresFit::LeastSquaresFit(LayerGeometry geometry)
    : geometry(geometry), targetSums(geometry.groups * geometry.width) {
  auto [numGroups, depth, width] = geometry;
  int64_t parts = llvm::divideCeilSigned(depth, InputCovariance::kMostDepth);
  for (int64_t index = 0; index < numGroups; ++index)
    for (int64_t part = 0; part < parts; ++part) {
      int64_t first = depth * part / parts, end = depth * (part + 1) / parts;
      groups.emplace_back(index * depth + first, first, end - first,
                          index * width);
      if (parts == 1)
        groups.back().weights.setZero(depth, width);
    }
}

LeastSquaresFit::~LeastSquaresFit() = default;

int64_t LeastSquaresFit::countProducts() const {
  const Group &group = groups.front();
  return geometry.depth * group.depth + group.weights.size();
}

void LeastSquaresFit::add(ArrayRef<float> inputs, ArrayRef<float> targets) {
  constexpr int64_t kPositionsAtOnce = 256;
  if (count == 0) {
    inputOrigin = inputs;
    targetOrigin = targets;
  }
  for (auto [input, origin] : llvm::zip_equal(inputs, inputOrigin))
    pendingInputs.push_back(input - origin);
  for (auto [target, origin] : llvm::zip_equal(targets, targetOrigin))
    pendingTargets.push_back(target - origin);
  if (++count % kPositionsAtOnce == 0)
    addPending();
}

void LeastSquaresFit::addPending() {
  if (pendingInputs.empty())
    return;
  auto positions = int64_t(pendingInputs.size() / inputOrigin.size());
  Eigen::Map<Matrix> inputs(pendingInputs.data(), positions,
                            std::ssize(inputOrigin));
  Eigen::Map<Matrix> targets(pendingTargets.data(), positions,
                             std::ssize(targetOrigin));
  Eigen::Map<Row>(targetSums.data(), targets.cols()) += targets.colwise().sum();
  for (Group &group : groups) {
    auto x = inputs.middleCols(group.firstInput, group.depth);
    group.inputs.add(x.cast<float>());
    if (group.weights.size() > 0)
      group.weights.noalias() +=
          x.transpose() *
          targets.middleCols(group.firstChannel, geometry.width);
  }
  pendingInputs.clear();
  pendingTargets.clear();
}

/// Whether there is a finite solution.
bool LeastSquaresFit::Group::solve(const Matrix &original,
                                   const Row &targetSums, double count) {
  // A pull towards the float weights, the stronger the fewer the positions.
  std::optional<double> damping = inputs.factorize(
      /*aroundMeans=*/true, 0.01 + 0.5 * double(depth) / count);
  if (!damping)
    return false;
  if (weights.size() == 0) {
    weights = original(inputs.getOrder(), Eigen::all);
    return true;
  }
  weights +=
      *damping * original - inputs.getSums().transpose() * targetSums / count;
  weights = inputs.solve(weights(inputs.getOrder(), Eigen::all));
  return weights.allFinite();
}

/// The factor that gives a channel the variance `target`, within reason.
static double getGain(double variance, double target) {
  return variance > 0 && target > 0
             ? std::clamp(std::sqrt(target / variance), 0.25, 4.0)
             : 1;
}

/// Multiplies each column of `tensor` by its factor.
static Tensor scaleColumns(const Tensor &tensor, ArrayRef<double> factors) {
  Tensor scaled(ScalarType::F32, tensor.getShape());
  MutableArrayRef<float> values = scaled.getMutableValues<float>();
  for (auto [i, value] : llvm::enumerate(tensor.getValues<float>()))
    values[i] = float(value * factors[i % factors.size()]);
  return scaled;
}

/// Scaling the range along with the weights keeps their levels.
static LayerUpdate makeUpdate(const Tensor &weights, const MinMax &range,
                              ArrayRef<double> gains,
                              std::vector<double> shift) {
  return {scaleColumns(weights, gains),
          {scaleColumns(range.min, gains), scaleColumns(range.max, gains)},
          std::move(shift)};
}

std::optional<LayerUpdate> LeastSquaresFit::solve(const Tensor &weights,
                                                  std::optional<Blocks> blocks,
                                                  const FakeQuantSpec &spec,
                                                  RangeMethod method) {
  addPending();
  int64_t depth = geometry.depth, width = geometry.width;
  int64_t channels = geometry.groups * width;
  using Floats = MatrixOf<float>;
  Tensor given = blocks ? blocks->toMatrix(weights) : weights;
  Tensor fitted(ScalarType::F32, given.getShape());
  Eigen::Map<const Floats> original(given.getValues<float>().data(), depth,
                                    channels);
  Eigen::Map<Floats> values(fitted.getMutableValues<float>().data(), depth,
                            channels);
  auto store = [&](const Group &group) {
    for (auto [row, input] : llvm::enumerate(group.inputs.getOrder()))
      values.row(group.firstRow + input).segment(group.firstChannel, width) =
          group.weights.row(int64_t(row)).cast<float>();
  };
  auto getStored = [&] { return blocks ? blocks->arrange(fitted) : fitted; };
  Eigen::Map<Row> sums(targetSums.data(), channels);
  for (Group &group : groups) {
    auto part =
        original.block(group.firstRow, group.firstChannel, group.depth, width);
    if (!group.solve(part.cast<double>(),
                     sums.segment(group.firstChannel, width), double(count)))
      return std::nullopt;
    store(group);
  }

  MinMax range = chooseWeightRanges(getStored(), spec, method);
  WeightLevels levels(spec);
  Eigen::Map<const Floats> reaches(range.max.getValues<float>().data(),
                                   range.max.size() / channels, channels);
  Row before = Row::Zero(channels), after = before, results = before;
  for (Group &group : groups) {
    auto ofGroup = [&](auto &&row) {
      return row.segment(group.firstChannel, width);
    };
    Row means(group.depth);
    for (auto [row, input] : llvm::enumerate(group.inputs.getOrder()))
      means[int64_t(row)] = inputOrigin[group.firstInput + input] +
                            group.inputs.getSums()[input] / double(count);
    ofGroup(before) += group.inputs.getVariances(group.weights);
    Matrix rounded = group.inputs.round(
        group.weights,
        [&](int64_t input) -> Row {
          int64_t block = blocks ? (group.firstRow + input) / blocks->size : 0;
          return reaches.block(block, group.firstChannel, 1, width)
                     .cast<double>() /
                 levels.highest;
        },
        levels);
    ofGroup(after) += group.inputs.getVariances(rounded);
    ofGroup(results) += means * rounded;
    store(group);
  }

  std::vector<double> gains, shift;
  for (int64_t channel = 0; channel < channels; ++channel) {
    // Few levels lose some of the signal, which would fade layer by layer.
    gains.push_back(getGain(after[channel], before[channel]));
    shift.push_back(targetOrigin[channel] + sums[channel] / double(count) -
                    gains.back() * results[channel]);
  }
  return makeUpdate(getStored(), range, gains, std::move(shift));
}

void MomentFit::add(ArrayRef<float> results, ArrayRef<float> targets) {
  ++count;
  for (size_t channel = 0; channel < moments.size(); ++channel) {
    double result = results[channel], target = targets[channel];
    Sums &sums = moments[channel];
    sums.result += result;
    sums.resultSquares += result * result;
    sums.target += target;
    sums.targetSquares += target * target;
  }
}

std::optional<LayerUpdate> MomentFit::solve(const Tensor &weights,
                                            const MinMax &range,
                                            bool matchSpread) const {
  std::vector<double> factors, shift;
  for (const Sums &sums : moments) {
    auto n = double(count);
    double result = sums.resultSquares - sums.result * sums.result / n;
    double target = sums.targetSquares - sums.target * sums.target / n;
    // A channel that hardly varies has no spread to match.
    bool varies = result > 1e-9 * sums.resultSquares;
    factors.push_back(matchSpread && varies ? getGain(result, target) : 1);
    shift.push_back((sums.target - factors.back() * sums.result) / n);
  }
  if (!llvm::all_of(shift, [](double value) { return std::isfinite(value); }))
    return std::nullopt;
  return makeUpdate(weights, range, factors, std::move(shift));
}
