// The arithmetic of TensorFlow's quantization ops on one value. Each operation
// rounds once, in the order written; docs/numerics.md has the same formulas.

#ifndef QAT_LIB_NUMERICS_FORMULAS_H
#define QAT_LIB_NUMERICS_FORMULAS_H

#include "qat/Dialect/QuantizerSpecs.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace mlir::qat::formulas {

/// One of the sites that some builds of TensorFlow fuse.
template <typename T>
T multiplyAdd(T a, T b, T c, bool fused) {
  return fused ? std::fma(a, b, c) : a * b + c;
}

/// NaN passes, a zero keeps its sign, and `low` wins if the bounds cross.
template <typename T>
T clamp(T value, T low, T high) {
  return std::max(std::min(value, high), low);
}

/// The steps from zero to the level of a value that lies `distance` above the
/// low end of a nudged range.
inline float roundNudged(float distance, float step, float inverse,
                         float stepsToZero, bool divides, bool fused) {
  float level = divides ? distance / step - stepsToZero
                        : multiplyAdd(distance, inverse, -stepsToZero, fused);
  return std::floor(level + 0.5f);
}

/// The level that `QuantizeAndDequantize` gives to a value within its range.
template <typename T>
T roundScaled(T value, T scale, bool tiesUp, bool fused) {
  return tiesUp ? std::floor(multiplyAdd(value, scale, T(0.5), fused))
                : std::nearbyint(value * scale);
}

/// A range of the `FakeQuantWithMinMax` ops, moved so that zero is a level.
struct NudgedRange {
  NudgedRange(const FakeQuantSpec &spec, float min, float max)
      : divides(spec.formula == FakeQuantFormula::Vars), fused(spec.fused),
        isZero(min == 0 && max == 0) {
    auto lowest = float(spec.getLowestLevel());
    auto highest = float(spec.getHighestLevel());
    step = (max - min) / (highest - lowest);
    inverse = (highest - lowest) / (max - min);
    zeroPoint = std::round(clamp(lowest - min / step, lowest, highest));
    low = (lowest - zeroPoint) * step;
    high = (highest - zeroPoint) * step;
    stepsToZero = std::floor(multiplyAdd(-low, inverse, 0.5f, fused));
  }

  float operator()(float value) const {
    if (isZero)
      return 0;
    return roundNudged(clamp(value, low, high) - low, step, inverse,
                       stepsToZero, divides, fused) *
           step;
  }

  bool divides, fused, isZero;
  float step, inverse, zeroPoint, low, high, stepsToZero;
};

/// The scale that takes `bound` to `level`, if both lie on one side of zero.
template <typename T>
T getSideScale(T level, T bound) {
  return level * bound > 0 ? level / bound : std::numeric_limits<T>::max();
}

/// A range of `QuantizeAndDequantize`, widened on one side to a single scale.
template <typename T>
struct ScaledRange {
  ScaledRange(const FakeQuantSpec &spec, T min, T max, bool clamps)
      : clamps(clamps), tiesUp(spec.rounding == Rounding::HalfUp),
        fused(spec.fused) {
    auto lowest = T(spec.getLowestLevel()), highest = T(spec.getHighestLevel());
    T below = getSideScale(lowest, min), above = getSideScale(highest, max);
    bool fromMin = below < above;
    scale = fromMin ? below : above;
    step = fromMin ? min / lowest : max / highest;
    low = fromMin ? min : lowest * step;
    high = fromMin ? highest * step : max;
  }

  T operator()(T value) const {
    if (clamps)
      value = clamp(value, low, high);
    return roundScaled(value, scale, tiesUp, fused) * step;
  }

  bool clamps, tiesUp, fused;
  T scale, step, low, high;
};

/// `QuantizeV2` over one range.
struct Encoder {
  Encoder(const CodeSpec &spec, float min, float max)
      : spec(spec), lowest(float(spec.getLowestCode())),
        highest(float(spec.getHighestCode())) {
    float reach = std::max(1.0f, std::max(std::abs(min), std::abs(max)));
    low = std::min(0.0f, min);
    high = std::max(0.0f, std::max(max, multiplyAdd(reach, spec.minimumRange,
                                                    low, spec.fused)));
    if (spec.mode == QuantizeMode::Scaled) {
      auto first = float(spec.getLowestCode() + spec.narrowRange);
      scale = std::min(getSideScale(first, low), getSideScale(highest, high));
      low = first / scale;
      high = highest / scale;
      return;
    }
    auto steps = double(spec.getHighestCode() - spec.getLowestCode());
    scale = float(steps / double(high - low));
    if (spec.mode == QuantizeMode::MinFirst && high == low)
      scale = 0;
  }

  /// The code, before it is cut to the width of its type.
  int64_t operator()(float value) const {
    float level = getLevel(value);
    return std::abs(level) < 0x1p63f ? int64_t(level) : 0;
  }

  float getLevel(float value) const {
    if (spec.mode == QuantizeMode::MinFirst)
      return clamp(std::round(value * scale) -
                       (std::round(low * scale) - lowest),
                   lowest, std::min(highest, 0x1p31f - 128));
    value = clamp(value, low, high);
    if (spec.mode == QuantizeMode::Scaled)
      return spec.rounding == Rounding::HalfEven ? std::nearbyint(value * scale)
                                                 : std::round(value * scale);
    if (lowest < 0)
      return std::round(multiplyAdd(value - low, scale, lowest, spec.fused));
    return std::trunc(multiplyAdd(value - low, scale, 0.5f, spec.fused));
  }

  CodeSpec spec;
  float lowest, highest, low, high, scale;
};

/// `Dequantize` over one range.
struct Decoder {
  Decoder(const CodeSpec &spec, float min, float max)
      : spec(spec), lowest(float(spec.getLowestCode())), base(min) {
    auto highest = float(spec.getHighestCode());
    if (spec.mode == QuantizeMode::MinCombined) {
      step = (max - min) / (highest - lowest);
    } else if (spec.mode == QuantizeMode::MinFirst) {
      auto steps = double(spec.getHighestCode() - spec.getLowestCode());
      step = float(double(max - min) / steps);
      base = multiplyAdd(-lowest, step,
                         max == min ? min : std::round(min / step) * step,
                         spec.fused);
    } else {
      auto first = float(spec.getLowestCode() + spec.narrowRange);
      step = spec.isSigned() ? std::max(min / first, max / highest)
                             : max / highest;
    }
  }

  float operator()(float code) const {
    if (spec.mode == QuantizeMode::Scaled)
      return code * step;
    if (spec.mode == QuantizeMode::MinCombined)
      code -= lowest;
    return multiplyAdd(code, step, base, spec.fused);
  }

  CodeSpec spec;
  float lowest, base, step;
};

} // namespace mlir::qat::formulas

#endif // QAT_LIB_NUMERICS_FORMULAS_H
