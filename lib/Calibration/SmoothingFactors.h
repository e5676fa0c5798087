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
  /// The factor by which the error must fall.
  double leastGain = 1.1;
};

/// What to divide each input channel by, and to multiply its weights by, for
/// the least error of rounding both. Empty if that gains too little.
std::vector<float> findSmoothingFactors(const SmoothingProblem &problem);

/// Raises the greatest value of each channel to one at which it would add a
/// good share of what any channel did to the results, and at most to the
/// greatest of all. A fixed range would clip a feature that only other samples
/// show.
void allowForSilentChannels(SmoothingProblem &problem);

/// The factors that make all channels equally large.
std::vector<float> findEqualizingFactors(const InputProfile &inputs);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_SMOOTHINGFACTORS_H
