#include "LayerFit.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::qat;

static bool isFinite(ArrayRef<double> values) {
  return llvm::all_of(values, [](double v) { return std::isfinite(v); });
}

static void addScaled(double *to, const double *from, double factor,
                      int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    to[i] += factor * from[i];
}

namespace {

class Matrix {
public:
  Matrix(int64_t rows, int64_t columns)
      : rows(rows), columns(columns), values(rows * columns) {}

  double *operator[](int64_t row) { return values.data() + row * columns; }
  const double *operator[](int64_t row) const {
    return values.data() + row * columns;
  }

  int64_t rows, columns;
  std::vector<double> values;
};

} // namespace

/// Replaces the upper triangle of a positive definite `matrix` by the `R` of
/// `matrix = transpose(R) * R`.
static void factorize(Matrix &matrix) {
  for (int64_t k = 0; k < matrix.rows; ++k) {
    double *pivot = matrix[k];
    double root = std::sqrt(pivot[k]);
    for (int64_t j = k; j < matrix.rows; ++j)
      pivot[j] /= root;
    for (int64_t i = k + 1; i < matrix.rows; ++i)
      addScaled(matrix[i] + i, pivot + i, -pivot[i], matrix.rows - i);
  }
}

/// Replaces `b` by the `x` of `transpose(R) * R * x = b`.
static void substitute(const Matrix &r, Matrix &b) {
  auto divide = [&](int64_t k) {
    for (int64_t j = 0; j < b.columns; ++j)
      b[k][j] /= r[k][k];
  };
  for (int64_t k = 0; k < r.rows; divide(k++))
    for (int64_t i = 0; i < k; ++i)
      addScaled(b[k], b[i], -r[i][k], b.columns);
  for (int64_t k = r.rows - 1; k >= 0; divide(k--))
    for (int64_t i = k + 1; i < r.rows; ++i)
      addScaled(b[k], b[i], -r[k][i], b.columns);
}

LeastSquaresFit::LeastSquaresFit(LayerGeometry geometry)
    : geometry(geometry), inputSums(geometry.groups * geometry.depth),
      targetSums(geometry.groups * geometry.width),
      products(inputSums.size() * (geometry.depth + geometry.width)) {}

void LeastSquaresFit::add(ArrayRef<float> inputs, ArrayRef<float> targets) {
  if (count++ == 0) {
    inputOrigin = inputs;
    targetOrigin = targets;
  }
  auto [groups, depth, width] = geometry;
  // A group's targets, then its inputs: each product row is a prefix of this.
  std::vector<double> buffer(width + depth);
  double *row = buffer.data(), *sums = products.data();
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t m = 0, at = group * width; m < width; ++m, ++at)
      targetSums[at] += row[m] = targets[at] - targetOrigin[at];
    for (int64_t k = 0, at = group * depth; k < depth; ++k, ++at) {
      double input = row[width + k] = inputs[at] - inputOrigin[at];
      inputSums[at] += input;
      if (input != 0)
        addScaled(sums, row, input, width + k + 1);
      sums += width + depth;
    }
  }
}

/// The normal equations of a group, with its inputs in ascending order of
/// variance. Rounding starts from the last.
struct LeastSquaresFit::Group {
  SmallVector<int64_t> order;
  Matrix covariance, weights;
};

LeastSquaresFit::Group LeastSquaresFit::center(int64_t group,
                                               const Tensor &weights) const {
  auto [groups, depth, width] = geometry;
  const double *x = &inputSums[group * depth], *y = &targetSums[group * width];
  auto getRow = [&](int64_t k) {
    return &products[(group * depth + k) * (width + depth)];
  };
  auto getCovariance = [&](int64_t i, int64_t j) {
    return getRow(std::max(i, j))[width + std::min(i, j)] -
           x[i] * x[j] / double(count);
  };
  Group system{
      llvm::to_vector(llvm::seq(depth)), {depth, depth}, {depth, width}};
  llvm::sort(system.order, [&](int64_t i, int64_t j) {
    return std::pair(getCovariance(i, i), i) <
           std::pair(getCovariance(j, j), j);
  });

  // A pull towards the float weights, the stronger the fewer the positions.
  double damping = 0;
  for (int64_t k = 0; k < depth; ++k)
    damping += getCovariance(k, k) / double(depth);
  damping *= 0.01 + 0.5 * double(depth) / double(count);
  if (damping <= 0)
    damping = 1;

  ArrayRef<float> original = weights.getValues<float>();
  for (auto [i, k] : llvm::enumerate(system.order)) {
    for (int64_t j = 0; j < depth; ++j)
      system.covariance[i][j] = getCovariance(k, system.order[j]);
    system.covariance[i][i] += damping;
    for (int64_t m = 0; m < width; ++m)
      system.weights[i][m] =
          getRow(k)[m] - x[k] * y[m] / double(count) +
          damping * original[(k * groups + group) * width + m];
  }
  return system;
}

/// For each column `x` of `weights`, the squared norm of `R * x`: the variance
/// of that channel.
static std::vector<double> getVariances(const Matrix &r,
                                        const Matrix &weights) {
  std::vector<double> variances(weights.columns), row;
  for (int64_t i = 0; i < r.rows; ++i) {
    row.assign(weights.columns, 0);
    for (int64_t j = i; j < r.rows; ++j)
      addScaled(row.data(), weights[j], r[i][j], weights.columns);
    for (auto [variance, value] : llvm::zip_equal(variances, row))
      variance += value * value;
  }
  return variances;
}

/// Rounds to multiples of each column's step, keeping `R * (weights - result)`
/// small. Row `i` of that holds only rows from `i` on, so the last goes first.
/// `weights` become values whose nearest multiples are the result.
static Matrix roundRows(const Matrix &r, Matrix &weights,
                        ArrayRef<double> steps, double most) {
  Matrix errors = weights, rounded = weights;
  for (int64_t i = r.rows - 1; i >= 0; --i) {
    for (int64_t j = i + 1; j < r.rows; ++j)
      addScaled(weights[i], errors[j], r[i][j] / r[i][i], weights.columns);
    for (auto [m, step] : llvm::enumerate(steps)) {
      double wanted = weights[i][m] / step;
      double level = std::clamp(std::round(wanted), -most, most);
      rounded[i][m] = level * step;
      errors[i][m] -= level * step;
      // Off the ties, where the quantizer's formula might choose otherwise.
      if (wanted * level < most * most)
        weights[i][m] =
            (level + std::clamp(wanted - level, -0.49, 0.49)) * step;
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
                                                  RangeMethod method) const {
  if (!isFinite(products))
    return std::nullopt;
  auto [groups, depth, width] = geometry;
  LayerUpdate update{Tensor(ScalarType::F32, weights.getShape())};
  float *values = update.weights.getMutableValues<float>().data();
  std::vector<Group> systems;
  for (int64_t group = 0; group < groups; ++group) {
    Group &system = systems.emplace_back(center(group, weights));
    factorize(system.covariance);
    substitute(system.covariance, system.weights);
    if (!isFinite(system.weights.values))
      return std::nullopt;
    for (auto [i, k] : llvm::enumerate(system.order))
      std::copy_n(system.weights[i], width,
                  values + (k * groups + group) * width);
  }

  update.range = chooseWeightRanges(update.weights, spec, method);
  auto most = double((spec.getHighestLevel() - spec.getLowestLevel()) >> 1);
  for (auto [group, system] : llvm::enumerate(systems)) {
    std::vector<double> steps;
    for (int64_t m = 0; m < width; ++m)
      steps.push_back(update.range.max.getFloat(group * width + m) / most);
    const Matrix &r = system.covariance;
    std::vector<double> before = getVariances(r, system.weights);
    Matrix rounded = roundRows(r, system.weights, steps, most);
    std::vector<double> after = getVariances(r, rounded);

    for (int64_t m = 0, channel = group * width; m < width; ++m, ++channel) {
      // Few levels lose some of the signal, which would fade layer by layer.
      double gain = getGain(after[m], before[m]);
      update.range.max.setFloat(channel, gain * steps[m] * most);
      update.range.min.setFloat(channel, -gain * steps[m] * most);
      double shift =
          targetOrigin[channel] + targetSums[channel] / double(count);
      for (auto [i, k] : llvm::enumerate(system.order)) {
        int64_t input = group * depth + k;
        values[k * groups * width + channel] =
            float(gain * system.weights[i][m]);
        shift -= gain * rounded[i][m] *
                 (inputOrigin[input] + inputSums[input] / double(count));
      }
      update.shift.push_back(shift);
    }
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
  if (!isFinite(shift))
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
