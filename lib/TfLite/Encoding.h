// Ranges of real numbers, and the ways in which LiteRT stores them.

#ifndef QAT_LIB_TFLITE_ENCODING_H
#define QAT_LIB_TFLITE_ENCODING_H

#include "qat/Support/Tensor.h"

#include <cmath>

namespace mlir::qat::litert {

struct Interval {
  /// The hull of the finite `values`; only zero if there is none.
  static Interval of(ArrayRef<double> values);

  bool isFinite() const { return std::isfinite(low) && std::isfinite(high); }
  double getMagnitude() const { return std::max(-low, high); }
  double getLeastMagnitude() const { return std::max({low, -high, 0.0}); }
  double clamp(double value) const {
    return std::min(std::max(value, low), high);
  }
  /// What remains of `other` when its values are clamped to this.
  Interval clamp(Interval other) const {
    return {clamp(other.low), clamp(other.high)};
  }
  Interval join(Interval other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  Interval operator+(Interval other) const {
    return {low + other.low, high + other.high};
  }
  Interval operator-(Interval other) const {
    return {low - other.high, high - other.low};
  }
  Interval operator*(Interval other) const;
  bool operator==(const Interval &) const = default;

  double low = -INFINITY;
  double high = INFINITY;
};

/// LiteRT's kernels take all their operands in one of these.
enum class Precision : uint8_t {
  /// `int8` with any zero point. Delegates have kernels only for this.
  Narrow,
  /// `int16` with the zero point 0.
  Wide,
  Float
};

struct Encoding {
  /// The finest one that holds `range`, and zero.
  static Encoding covering(Interval range, Precision precision);

  bool isQuantized() const { return scale > 0; }
  Precision getPrecision() const;
  /// The same range in `precision`, if that is higher.
  Encoding raise(Precision precision) const;

  int64_t getLowest() const { return type == ScalarType::I8 ? -128 : -32768; }
  int64_t getHighest() const { return -getLowest() - 1; }
  double getValue(int64_t level) const {
    return double(level - zeroPoint) * scale;
  }
  Interval getRange() const;
  /// The nearest level; NaN counts as zero.
  int64_t getLevel(double value) const;
  Tensor encode(ArrayRef<int64_t> shape, ArrayRef<double> values) const;
  bool operator==(const Encoding &) const = default;

  ScalarType type = ScalarType::F32;
  /// Zero for floats, and for integers that stand for themselves.
  float scale = 0;
  int64_t zeroPoint = 0;
};

/// What the reader of a tensor wants.
struct Target {
  /// For a reader that is as exact as `encoding`.
  static Target of(Encoding encoding) { return {encoding, encoding.scale}; }

  Precision getPrecision() const { return encoding.getPrecision(); }
  Target raise(Precision precision) const {
    return {encoding.raise(precision), tolerance};
  }

  Encoding encoding;
  /// A step of this size in the tensor costs about one level of the quantizer
  /// that it leads to.
  double tolerance = 0;
};

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_ENCODING_H
