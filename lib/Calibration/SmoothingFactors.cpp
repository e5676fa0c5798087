// The candidates are powers of each channel's size over powers of its weights'
// (Xiao et al., "SmoothQuant"; Lin et al., "AWQ"). Rounding errors are taken to
// be independent, and spread evenly over a step.

#include "SmoothingFactors.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

namespace {

/// The size of each channel of some rows.
struct Sizes {
  Sizes(ArrayRef<float> rows, size_t width) : greatest(width), power(width) {
    auto count = double(rows.size()) / double(width);
    for (size_t first = 0; first < rows.size(); first += width)
      for (size_t j = 0; j < width; ++j) {
        double value = rows[first + j];
        greatest[j] = std::max(greatest[j], std::fabs(value));
        power[j] += value * value / count;
      }
  }

  std::vector<double> greatest, power;
};

} // namespace

static double getMedian(std::vector<double> values) {
  llvm::erase_if(values, [](double value) { return !std::isnormal(value); });
  if (values.empty())
    return 0;
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

/// A channel that was nearly silent on the samples may not be on others, so
/// none counts as less than a fraction of the usual one.
constexpr double kLeastShare = 0.05;

static LogicalResult raiseSmallChannels(std::vector<double> &inputs,
                                        std::vector<double> &weights) {
  std::vector<double> shares;
  for (auto [input, weight] : llvm::zip_equal(inputs, weights))
    shares.push_back(input * weight);
  double least = kLeastShare * getMedian(shares), usual = getMedian(inputs);
  if (least == 0)
    return failure();
  for (auto [input, weight] : llvm::zip_equal(inputs, weights)) {
    if (input * weight >= least)
      continue;
    if (input < usual)
      input = weight * usual > least ? least / weight : usual;
    weight = least / input;
  }
  return success();
}

/// The greatest `|row[j] * factors[j]|` of each row, from `first` to `end`.
static std::vector<float> findPeaks(ArrayRef<float> rows,
                                    ArrayRef<float> factors, size_t first,
                                    size_t end) {
  std::vector<float> peaks;
  for (size_t row = 0; row < rows.size(); row += factors.size()) {
    float peak = 0;
    for (size_t j = first; j < end; ++j)
      peak = std::max(peak, std::fabs(rows[row + j] * factors[j]));
    peaks.push_back(peak);
  }
  return peaks;
}

static double getMeanSquare(ArrayRef<float> values, float least = 0) {
  double sum = 0;
  for (float value : values)
    sum += std::pow(double(std::max(value, least)), 2);
  return sum / double(values.size());
}

/// Chooses the range of the inputs, and returns the mean square of its step.
static double chooseInputRange(const SmoothingProblem &problem,
                               ArrayRef<float> inverses, Smoothing &smoothing) {
  const InputProfile &profile = problem.inputs;
  std::vector<float> peaks =
      findPeaks(problem.scalesEachRow ? profile.rows : profile.greatest,
                inverses, 0, inverses.size());
  double best = getMeanSquare(peaks);
  if (problem.lowerBound) {
    // Any channel may come to reach the bound.
    float reach = -*problem.lowerBound * *llvm::max_element(inverses);
    auto steps = float(2 * problem.inputLevel + 1);
    for (float part : {4.0F, 8.0F, 16.0F}) {
      float below = std::ceil(steps / part), share = below / (steps - below);
      double power =
          getMeanSquare(peaks, reach / share) * std::pow((1.0 + share) / 2, 2);
      if (power < best)
        std::tie(best, smoothing.negativeShare, smoothing.leastScale) =
            std::tuple(power, share, reach / share);
    }
  }
  return best / (problem.inputLevel * problem.inputLevel);
}

/// The power of the error of an output channel, times 12. Completes
/// `smoothing`, which has its factors.
static double predictError(const SmoothingProblem &problem, const Sizes &inputs,
                           const Sizes &weights, Smoothing &smoothing) {
  constexpr double kLeftByFeedback = 0.5;
  ArrayRef<float> factors = smoothing.factors;
  size_t depth = factors.size();
  std::vector<float> inverses;
  double gain = 0;
  for (auto [factor, power] : llvm::zip_equal(factors, weights.power)) {
    inverses.push_back(1 / factor);
    gain += power * factor * factor;
  }
  double error = gain * chooseInputRange(problem, inverses, smoothing);
  size_t block = problem.blockSize > 0 ? problem.blockSize : depth;
  for (size_t first = 0; first < depth; first += block) {
    size_t end = std::min(first + block, depth);
    double power = 0;
    for (size_t j = first; j < end; ++j)
      power += inputs.power[j] * inverses[j] * inverses[j];
    error += kLeftByFeedback * power /
             (problem.weightLevel * problem.weightLevel) *
             getMeanSquare(findPeaks(problem.columns, factors, first, end));
  }
  return error;
}

static std::vector<float> normalize(const std::vector<double> &factors) {
  constexpr double kMostFactor = 1e9;
  double median = getMedian(factors);
  std::vector<float> result;
  for (double factor : factors)
    result.push_back(
        float(std::clamp(factor / median, 1 / kMostFactor, kMostFactor)));
  return result;
}

Smoothing qat::findSmoothing(const SmoothingProblem &problem) {
  size_t depth = problem.inputs.greatest.size();
  if (problem.inputs.rows.empty() || problem.columns.empty())
    return {};
  Sizes inputs(problem.inputs.rows, depth), weights(problem.columns, depth);
  Smoothing best{std::vector<float>(depth, 1)};
  double least =
      predictError(problem, inputs, weights, best) / problem.leastGain;
  best.factors.clear();
  for (bool byExtremes : {true, false}) {
    std::vector<double> a, w, factors(depth);
    for (size_t j = 0; j < depth; ++j) {
      // A few rows may have missed a channel that seldom fires.
      double greatest = problem.inputs.greatest[j];
      a.push_back(byExtremes
                      ? greatest
                      : std::max(std::sqrt(inputs.power[j]), greatest / 32));
      w.push_back(byExtremes ? weights.greatest[j]
                             : std::sqrt(weights.power[j]));
    }
    if (failed(raiseSmallChannels(a, w)))
      continue;
    for (auto [up, down] : {std::pair(0.25, 0.25),
                            {0.25, 0.75},
                            {0.5, 0.25},
                            {0.5, 0.5},
                            {0.75, 0.25},
                            {0.75, 0.75},
                            {1, 0.25}}) {
      for (size_t j = 0; j < depth; ++j)
        factors[j] = std::pow(a[j], up) / std::pow(w[j], down);
      Smoothing candidate{normalize(factors)};
      if (double error = predictError(problem, inputs, weights, candidate);
          error < least)
        least = error, best = std::move(candidate);
    }
  }
  return best;
}

void qat::allowForSilentChannels(SmoothingProblem &problem) {
  std::vector<float> &sizes = problem.inputs.greatest;
  Sizes weights(problem.columns, sizes.size());
  // So many positions have shown nearly every feature.
  constexpr int64_t kManyPositions = 1 << 15;
  double share = problem.inputs.positions < kManyPositions ? 0.5 : 0.1;
  double most = 0, greatest = *llvm::max_element(sizes);
  for (auto [size, power] : llvm::zip_equal(sizes, weights.power))
    most = std::max(most, size * std::sqrt(power));
  for (auto [size, power] : llvm::zip_equal(sizes, weights.power))
    if (power > 0)
      size = std::max(
          size, float(std::min(most * share / std::sqrt(power), greatest)));
}

std::vector<float> qat::findEqualizingFactors(const InputProfile &inputs) {
  std::vector<double> sizes(inputs.greatest.begin(), inputs.greatest.end());
  double least = kLeastShare * getMedian(sizes);
  if (least == 0 ||
      !llvm::all_of(sizes, [](double size) { return std::isfinite(size); }))
    return {};
  for (double &size : sizes)
    size = std::max(size, least);
  return normalize(sizes);
}
