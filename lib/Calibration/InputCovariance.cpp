#include "InputCovariance.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <Eigen/Cholesky>

using namespace mlir;
using namespace mlir::qat;

InputCovariance::InputCovariance(int64_t depth)
    : sums(Row::Zero(depth)), products(MatrixOf<float>::Zero(depth, depth)) {
  // Eigen's order of sums follows these, and results must not follow the CPU.
  Eigen::setCpuCacheSizes(32 << 10, 512 << 10, 4 << 20);
}

void InputCovariance::add(const Eigen::Ref<const MatrixOf<float>> &inputs) {
  count += inputs.rows();
  sums += inputs.cast<double>().colwise().sum();
  products.selfadjointView<Eigen::Lower>().rankUpdate(inputs.transpose());
}

std::optional<double> InputCovariance::factorize(bool aroundMeans,
                                                 double share) {
  Matrix whole = std::exchange(products, {}).cast<double>();
  whole.triangularView<Eigen::StrictlyUpper>() = whole.transpose();
  if (aroundMeans)
    whole -= sums.transpose() * sums / double(count);
  if (!whole.allFinite())
    return std::nullopt;
  llvm::append_range(order, llvm::seq<int64_t>(whole.rows()));
  llvm::sort(order, [&](int64_t i, int64_t j) {
    return std::pair(whole(i, i), i) < std::pair(whole(j, j), j);
  });
  double damping = whole.diagonal().mean() * share;
  if (damping <= 0)
    damping = 1;
  whole.diagonal().array() += damping;
  matrix = whole(order, order);
  Eigen::LLT<Eigen::Ref<Matrix>, Eigen::Upper> factors(matrix);
  matrix.triangularView<Eigen::StrictlyLower>().setZero();
  return factors.info() == Eigen::Success ? std::optional(damping)
                                          : std::nullopt;
}

Matrix InputCovariance::solve(Matrix targets) const {
  matrix.transpose().triangularView<Eigen::Lower>().solveInPlace(targets);
  matrix.triangularView<Eigen::Upper>().solveInPlace(targets);
  return targets;
}

Row InputCovariance::getVariances(const Matrix &weights) const {
  return (matrix.triangularView<Eigen::Upper>() * weights)
      .colwise()
      .squaredNorm();
}

/// Keeps `R * (weights - result)` small. Row `i` of that holds only rows from
/// `i` on, so the last goes first.
Matrix InputCovariance::round(Matrix &weights,
                              function_ref<Row(int64_t)> getSteps,
                              WeightLevels levels) const {
  double lowest = levels.lowest, highest = levels.highest;
  constexpr int64_t kRowsAtOnce = 32;
  // Adding and subtracting this rounds to an integer, with no call.
  constexpr double kRounder = 0x1.8p52;
  MatrixOf<float> errors(weights.rows(), weights.cols());
  MatrixOf<float> shares =
      (matrix.diagonal().asDiagonal().inverse() * matrix).cast<float>();
  Matrix rounded(weights.rows(), weights.cols());
  int64_t depth = weights.rows();
  for (int64_t end = depth; end > 0; end -= kRowsAtOnce) {
    int64_t first = std::max<int64_t>(end - kRowsAtOnce, 0);
    MatrixOf<float> changes =
        shares.block(first, end, end - first, depth - end) *
        errors.bottomRows(depth - end);
    for (int64_t i = end - 1; i >= first; --i) {
      for (int64_t j = i + 1; j < end; ++j)
        changes.row(i - first) += shares(i, j) * errors.row(j);
      Row steps = getSteps(order[i]);
      for (int64_t m = 0; m < steps.size(); ++m) {
        double wanted = (weights(i, m) + changes(i - first, m)) / steps[m];
        double level =
            (std::clamp(wanted, lowest, highest) + kRounder) - kRounder;
        rounded(i, m) = level * steps[m];
        errors(i, m) = float(weights(i, m) - rounded(i, m));
        // Off the ties, where the quantizer's formula might choose otherwise.
        if (wanted > lowest && wanted < highest)
          wanted = level + std::clamp(wanted - level, -0.49, 0.49);
        weights(i, m) = wanted * steps[m];
      }
    }
  }
  return rounded;
}
