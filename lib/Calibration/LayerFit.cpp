#include "LayerFit.h"

#define EIGEN_NO_DEBUG
#include <Eigen/Cholesky>
#include <Eigen/Core>

using namespace mlir;
using namespace mlir::qat;

using Matrix =
    Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::RowVectorXd;

/// The sums of one group's positions, and then its normal equations.
struct LeastSquaresFit::Group {
  Group(int64_t depth, int64_t width)
      : inputSums(Row::Zero(depth)), targetSums(Row::Zero(width)),
        covariance(Matrix::Zero(depth, depth)),
        weights(Matrix::Zero(depth, width)) {}

  bool solve(const Matrix &original, double count);
  Matrix round(const Row &steps, double most);
  /// The variance of each channel, under the weights `matrix`.
  Row getVariances(const Matrix &matrix) const {
    return (covariance.triangularView<Eigen::Upper>() * matrix)
        .colwise()
        .squaredNorm();
  }

  Row inputSums, targetSums;
  /// The products of the inputs with each other, in the lower triangle. Once
  /// solved, the upper one is the `R` of `covariance = transpose(R) * R`.
  Matrix covariance;
  /// Their products with the targets, and then the solution.
  Matrix weights;
  /// Once solved, the input of each row, in ascending order of variance.
  std::vector<int64_t> order;
};

LeastSquaresFit::LeastSquaresFit(LayerGeometry geometry)
    : geometry(geometry),
      groups(geometry.groups, Group(geometry.depth, geometry.width)) {
  // Eigen's order of sums follows these, and results must not follow the CPU.
  Eigen::setCpuCacheSizes(32 << 10, 512 << 10, 4 << 20);
}

LeastSquaresFit::~LeastSquaresFit() = default;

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
  int64_t index = 0;
  for (Group &group : groups) {
    auto x = inputs.middleCols(index * geometry.depth, geometry.depth);
    auto y = targets.middleCols(index++ * geometry.width, geometry.width);
    group.inputSums += x.colwise().sum();
    group.targetSums += y.colwise().sum();
    group.covariance.selfadjointView<Eigen::Lower>().rankUpdate(x.transpose());
    group.weights.noalias() += x.transpose() * y;
  }
  pendingInputs.clear();
  pendingTargets.clear();
}

/// Whether there is a finite solution.
bool LeastSquaresFit::Group::solve(const Matrix &original, double count) {
  Matrix centered = covariance.selfadjointView<Eigen::Lower>();
  centered -= inputSums.transpose() * inputSums / count;
  if (!centered.allFinite())
    return false;
  auto depth = int64_t(centered.rows());
  llvm::append_range(order, llvm::seq(depth));
  llvm::sort(order, [&](int64_t i, int64_t j) {
    return std::pair(centered(i, i), i) < std::pair(centered(j, j), j);
  });

  // A pull towards the float weights, the stronger the fewer the positions.
  double damping =
      centered.diagonal().mean() * (0.01 + 0.5 * double(depth) / count);
  if (damping <= 0)
    damping = 1;
  centered.diagonal().array() += damping;
  weights += damping * original - inputSums.transpose() * targetSums / count;

  Eigen::LLT<Eigen::MatrixXd> factors(centered(order, order));
  covariance = factors.matrixU();
  weights = factors.solve(Eigen::MatrixXd(weights(order, Eigen::all)));
  return factors.info() == Eigen::Success && weights.allFinite();
}

/// Rounds to multiples of each column's step, keeping `R * (weights - result)`
/// small. Row `i` of that holds only rows from `i` on, so the last goes first.
/// `weights` become values whose nearest multiples are the result.
Matrix LeastSquaresFit::Group::round(const Row &steps, double most) {
  constexpr int64_t kRowsAtOnce = 32;
  Matrix errors = weights, rounded = weights;
  Matrix shares = covariance.diagonal().asDiagonal().inverse() * covariance;
  int64_t depth = weights.rows();
  for (int64_t end = depth; end > 0; end -= kRowsAtOnce) {
    int64_t first = std::max<int64_t>(end - kRowsAtOnce, 0);
    weights.middleRows(first, end - first).noalias() +=
        shares.block(first, end, end - first, depth - end) *
        errors.bottomRows(depth - end);
    for (int64_t i = end - 1; i >= first; --i) {
      for (int64_t j = i + 1; j < end; ++j)
        weights.row(i) += shares(i, j) * errors.row(j);
      for (int64_t m = 0; m < steps.size(); ++m) {
        double wanted = weights(i, m) / steps[m];
        double level = std::clamp(std::round(wanted), -most, most);
        rounded(i, m) = level * steps[m];
        // Off the ties, where the quantizer's formula might choose otherwise.
        if (wanted * level < most * most)
          weights(i, m) =
              (level + std::clamp(wanted - level, -0.49, 0.49)) * steps[m];
      }
      errors.row(i) -= rounded.row(i);
    }
  }
  return rounded;
}

/// The factor that gives a channel the variance `target`, within reason.
static double getGain(double variance, double target) {
  return variance > 0 && target > 0
             ? std::clamp(std::sqrt(target / variance), 0.25, 4.0)
             : 1;
}

std::optional<LayerUpdate> LeastSquaresFit::solve(const Tensor &weights,
                                                  const FakeQuantSpec &spec,
                                                  RangeMethod method) {
  addPending();
  int64_t depth = geometry.depth, width = geometry.width;
  LayerUpdate update{Tensor(ScalarType::F32, weights.getShape())};
  using Floats =
      Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Eigen::Map<const Floats> original(weights.getValues<float>().data(), depth,
                                    geometry.groups * width);
  Eigen::Map<Floats> values(update.weights.getMutableValues<float>().data(),
                            depth, geometry.groups * width);
  auto store = [&](const Group &group, int64_t first) {
    for (auto [row, input] : llvm::enumerate(group.order))
      values.row(input).segment(first, width) =
          group.weights.row(int64_t(row)).cast<float>();
  };
  for (auto [index, group] : llvm::enumerate(groups)) {
    auto first = int64_t(index) * width;
    if (!group.solve(original.middleCols(first, width).cast<double>(),
                     double(count)))
      return std::nullopt;
    store(group, first);
  }

  update.range = chooseWeightRanges(update.weights, spec, method);
  auto most = double((spec.getHighestLevel() - spec.getLowestLevel()) >> 1);
  for (auto [index, group] : llvm::enumerate(groups)) {
    auto first = int64_t(index) * width;
    Row steps(width), gains(width), means(depth);
    for (int64_t m = 0; m < width; ++m)
      steps[m] = update.range.max.getFloat(first + m) / most;
    for (auto [row, input] : llvm::enumerate(group.order))
      means[int64_t(row)] = inputOrigin[index * depth + input] +
                            group.inputSums[input] / double(count);
    Row before = group.getVariances(group.weights);
    Matrix rounded = group.round(steps, most);
    Row after = group.getVariances(rounded), results = means * rounded;

    for (int64_t m = 0, channel = first; m < width; ++m, ++channel) {
      // Few levels lose some of the signal, which would fade layer by layer.
      gains[m] = getGain(after[m], before[m]);
      update.range.max.setFloat(channel, gains[m] * steps[m] * most);
      update.range.min.setFloat(channel, -gains[m] * steps[m] * most);
      update.shift.push_back(targetOrigin[channel] +
                             group.targetSums[m] / double(count) -
                             gains[m] * results[m]);
    }
    group.weights *= gains.asDiagonal();
    store(group, first);
  }
  return update;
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
  // Scaling the range along with the weights keeps their levels.
  auto scale = [&](const Tensor &tensor) {
    Tensor scaled(ScalarType::F32, tensor.getShape());
    MutableArrayRef<float> values = scaled.getMutableValues<float>();
    for (auto [i, value] : llvm::enumerate(tensor.getValues<float>()))
      values[i] = float(value * factors[i % factors.size()]);
    return scaled;
  };
  return LayerUpdate{
      scale(weights), {scale(range.min), scale(range.max)}, shift};
}
