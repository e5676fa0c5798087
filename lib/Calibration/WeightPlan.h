// The edits of a plan that need the values of the weights.

#ifndef QAT_LIB_CALIBRATION_WEIGHTPLAN_H
#define QAT_LIB_CALIBRATION_WEIGHTPLAN_H

#include "LayerInputs.h"
#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Placement/Plan.h"

namespace mlir::qat {

/// Moves the size of outlying channels from the inputs that are scaled at run
/// time into the weights that multiply them.
LogicalResult smoothInputs(PlacementPlan &plan, const Dataflow &flow,
                           TensorFacts &facts, LayerInputs &inputs,
                           int64_t blockSize);

/// Does what `Widths::blockSize` says.
void splitIntoBlocks(PlacementPlan &plan, const Dataflow &flow,
                     TensorFacts &facts, int64_t blockSize);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_WEIGHTPLAN_H
