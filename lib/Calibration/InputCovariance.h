// How the inputs of a layer vary together, and the rounding of weights that
// uses this: one input's weights at a time, with the inputs still to come
// making up for the error (Frantar et al., "GPTQ").

#ifndef QAT_LIB_CALIBRATION_INPUTCOVARIANCE_H
#define QAT_LIB_CALIBRATION_INPUTCOVARIANCE_H

#include "qat/Quantization/Statistics/Ranges.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#define EIGEN_NO_DEBUG
#include <Eigen/Core>
#include <optional>
#include <vector>

namespace mlir::qat {

template <typename Scalar>
using MatrixOf =
    Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Matrix = MatrixOf<double>;
using Row = Eigen::RowVectorXd;

class InputCovariance {
public:
  /// The time is cubic in the depth, so a deeper layer is taken in parts.
  static constexpr int64_t kMostDepth = 1600;

  explicit InputCovariance(int64_t depth);

  /// Takes a row for each position.
  void add(const Eigen::Ref<const MatrixOf<float>> &inputs);
  const Row &getSums() const { return sums; }

  /// Ends the adding. Returns the damping, which is `share` of the mean
  /// variance, or nothing if the sums are not finite.
  std::optional<double> factorize(bool aroundMeans, double share);

  /// From here on, a matrix has a row for each of these inputs in turn.
  const std::vector<int64_t> &getOrder() const { return order; }
  /// The weights whose results have these products with the inputs.
  Matrix solve(Matrix targets) const;
  /// The variance of each channel's result.
  Row getVariances(const Matrix &weights) const;
  /// Returns multiples of each input's steps, within `levels`. `weights`
  /// become values whose nearest multiples are those.
  Matrix round(Matrix &weights, function_ref<Row(int64_t input)> getSteps,
               WeightLevels levels) const;

private:
  int64_t count = 0;
  Row sums;
  /// Of the inputs with each other, in the lower triangle, until factorized.
  MatrixOf<float> products;
  /// The `R` of `covariance = transpose(R) * R`.
  Matrix matrix;
  std::vector<int64_t> order;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_INPUTCOVARIANCE_H
