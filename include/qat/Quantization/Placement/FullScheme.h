// Scheme `full`: a range for every tensor between the inputs and the outputs.

#ifndef QAT_QUANTIZATION_PLACEMENT_FULLSCHEME_H
#define QAT_QUANTIZATION_PLACEMENT_FULLSCHEME_H

#include "qat/Quantization/Placement/Plan.h"
#include "qat/Quantization/Placement/Widths.h"

namespace mlir::qat {

enum class RangeMode : uint8_t {
  /// Observers update the ranges on every run.
  Train,
  /// Observers read the ranges that training has left.
  Eval,
  /// The ranges are to come from calibration.
  Calibrate
};

struct FullSchemeOptions {
  Widths widths;
  RangeMode mode = RangeMode::Train;
  /// The run from which quantizers act, while training.
  std::optional<int64_t> delay;
  /// Whether ranges are kept in resource variables.
  bool resource = false;
  /// Whether the quantizers behind the last layers take the names of their
  /// tensors. A graph that is edited in place cannot rename its nodes.
  bool takeNames = true;
  /// Of the moving average of each activation's range, if not the observer's.
  std::optional<double> decay;
  /// Whether each run takes the ranges of weights anew, and stores none.
  bool measuresWeights = false;
  /// Whether embedding tables get quantizers, with a range for each row.
  bool quantizesTables = false;
};

/// Plans for `body`, the block of a graph or a function. Weights are symmetric,
/// of narrow range and per output channel; other tensors are asymmetric, with
/// one range each. Tensors that already have a quantizer get no second one.
FailureOr<PlacementPlan> planFullScheme(Block &body,
                                        const FullSchemeOptions &options);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_FULLSCHEME_H
