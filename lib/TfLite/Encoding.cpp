#include "Encoding.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

Interval Interval::of(ArrayRef<double> values) {
  Interval hull = {INFINITY, -INFINITY};
  for (double value : values)
    if (std::isfinite(value))
      hull = hull.join({value, value});
  return hull.low <= hull.high ? hull : Interval{0, 0};
}

Interval Interval::operator*(Interval other) const {
  Interval hull = {INFINITY, -INFINITY};
  for (double lhs : {low, high})
    for (double rhs : {other.low, other.high}) {
      double product = lhs == 0 || rhs == 0 ? 0 : lhs * rhs;
      hull = hull.join({product, product});
    }
  return hull;
}

Encoding Encoding::covering(Interval range, Precision precision) {
  // The products of two scales must stay normal floats.
  constexpr double kLeastScale = 1e-30;
  if (precision == Precision::Float)
    return {};
  range = range.join({0, 0});
  if (precision == Precision::Wide)
    return {ScalarType::I16,
            float(std::max(range.getMagnitude() / 32767, kLeastScale))};
  double scale = std::max((range.high - range.low) / 255, kLeastScale);
  return {ScalarType::I8, float(scale), -128 - std::lround(range.low / scale)};
}

Precision Encoding::getPrecision() const {
  if (!isQuantized())
    return Precision::Float;
  return type == ScalarType::I8 ? Precision::Narrow : Precision::Wide;
}

Encoding Encoding::raise(Precision precision) const {
  if (precision <= getPrecision())
    return *this;
  // Every narrow level is a wide one too.
  return precision == Precision::Wide ? Encoding{ScalarType::I16, scale / 128}
                                      : Encoding();
}

Interval Encoding::getRange() const {
  if (!isQuantized())
    return {};
  return {getValue(getLowest()), getValue(getHighest())};
}

int64_t Encoding::getLevel(double value) const {
  if (std::isnan(value))
    return zeroPoint;
  return zeroPoint + int64_t(std::floor(getRange().clamp(value) / scale + 0.5));
}

Tensor Encoding::encode(ArrayRef<int64_t> shape,
                        ArrayRef<double> values) const {
  Tensor result(type, shape);
  for (auto [index, value] : llvm::enumerate(values))
    if (isQuantized())
      result.setInt(int64_t(index), getLevel(value));
    else
      result.setFloat(int64_t(index), value);
  return result;
}
