// Choosing a quantizer's range from what is known of its tensor.

#ifndef QAT_QUANTIZATION_STATISTICS_RANGES_H
#define QAT_QUANTIZATION_STATISTICS_RANGES_H

#include "qat/Numerics/Grid.h"
#include "qat/Quantization/Statistics/Statistics.h"

namespace mlir::qat {

enum class RangeMethod : uint8_t {
  MinMax,
  /// A moving average of the extremes of each batch.
  Average,
  Percentile,
  /// The least squared error.
  Mse
};

/// Reads `minmax`, `average`, `percentile` or `mse`.
llvm::Expected<RangeMethod> parseRangeMethod(StringRef name);
StringRef getName(RangeMethod method);

struct RangeOptions {
  RangeMethod method = RangeMethod::Mse;
  /// The percentage of the values that lie within each end of the range.
  double percentile = 99.99;
};

struct Interval {
  float min = 0;
  float max = 0;
};

/// Widens `range` to hold zero or, if `symmetric`, until zero is the middle
/// level. A range too small to divide into levels becomes a usable one.
Interval widenRange(Interval range, const FakeQuantSpec &spec, bool symmetric);

/// The range for a tensor whose statistics show its scale. Methods that need a
/// histogram fall back on the extremes without one.
Interval chooseRange(const TensorStatistics &statistics,
                     const FakeQuantSpec &spec, const RangeOptions &options);

/// The extremes times `room`, but for one that many values crowd against, as
/// they do against a bound.
Interval chooseRoomyRange(const TensorStatistics &statistics,
                          const FakeQuantSpec &spec, float room);

struct Spread {
  double variance = 1;
  double meanSquare = 1;
  /// The share of the values that are not zero.
  double active = 1;
};

/// Without a histogram, these two take the extremes for those of a bell curve.
Spread getSpread(const TensorStatistics &statistics);
/// The mean squared error of putting the tensor on `grid`.
double getRoundingError(const TensorStatistics &statistics, const Grid &grid);

/// The extreme levels of a symmetric range, counted from its zero. Unless the
/// range is narrow, there is one more below than above.
struct WeightLevels {
  explicit WeightLevels(const FakeQuantSpec &spec);

  float lowest = 0, highest;
};

/// Symmetric ranges for finite `float32` weights, per channel if `spec` has an
/// axis. Only `Mse` clips weights.
MinMax chooseWeightRanges(const Tensor &weights, const FakeQuantSpec &spec,
                          RangeMethod method);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_STATISTICS_RANGES_H
