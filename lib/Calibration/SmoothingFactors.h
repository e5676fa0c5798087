// How much of each input channel's size to move into a layer's weights.

#ifndef QAT_LIB_CALIBRATION_SMOOTHINGFACTORS_H
#define QAT_LIB_CALIBRATION_SMOOTHINGFACTORS_H

#include "LayerInputs.h"

namespace mlir::qat {

struct SmoothingProblem {
  InputProfile inputs;
  /// Some of the output channels, one after the other, each with a weight for
  /// every input channel.
  std::vector<float> columns;
  /// The highest levels.
  double inputLevel = 0, weightLevel = 0;
  /// The weights that share a scale, or 0 for a whole column.
  int64_t blockSize = 0;
  bool scalesEachRow = true;
  /// A negative value that no input passes.
  std::optional<float> lowerBound = std::nullopt;
  /// The factor by which the error must fall.
  double leastGain = 1.1;
};

struct Smoothing {
  /// What to divide each input channel by, and to multiply its weights by.
  /// Empty if that gains too little.
  std::vector<float> factors;
  /// How far the inputs' range reaches below zero, if it reaches 1 above.
  float negativeShare = 1;
  /// With this scale or a greater one, that range holds the lower bound.
  float leastScale = 0;
};

/// The choice with the least error of rounding both inputs and weights.
Smoothing findSmoothing(const SmoothingProblem &problem);

/// Raises the greatest value of each channel to one at which it would add a
/// good share of what any channel did to the results, and at most to the
/// greatest of all. A fixed range would clip a feature that only other samples
/// show.
void allowForSilentChannels(SmoothingProblem &problem);

/// The factors that make all channels equally large.
std::vector<float> findEqualizingFactors(const InputProfile &inputs);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_SMOOTHINGFACTORS_H
