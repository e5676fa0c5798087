// Takes quantizers out of a plan, and gives the layers that read them
// quantizers whose scale is found at run time.

#ifndef QAT_QUANTIZATION_PLACEMENT_RUNTIMESCALES_H
#define QAT_QUANTIZATION_PLACEMENT_RUNTIMESCALES_H

#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Placement/Plan.h"

namespace mlir::qat {

struct Relaxation {
  /// Activations and tables that get no quantizer.
  DenseSet<Value> unrounded;
  /// Operands of layers whose run-time quantizer has `kExtraBits` more.
  DenseSet<OpOperand *> widened;
  /// Activations whose fixed range has as many more, unless it has under 8 or a
  /// rule has set them.
  DenseSet<Value> refined;
  static constexpr unsigned kExtraBits = 4;
};

/// A matrix product gets a scale for each row or column that it sums, and a
/// convolution one for each sample.
void relaxPlan(PlacementPlan &plan, const Dataflow &flow,
               const Relaxation &relaxation);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_RUNTIMESCALES_H
