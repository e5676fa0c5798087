// Builds the ops of one planned quantizer. `index` is null in a function.

#ifndef QAT_LIB_QUANTIZATION_PLACEMENT_QUANTIZERBUILDER_H
#define QAT_LIB_QUANTIZATION_PLACEMENT_QUANTIZERBUILDER_H

#include "qat/Dialect/Graph.h"
#include "qat/Quantization/Placement/Plan.h"

namespace mlir::qat {

/// Builds the quantizer, with its range, behind the producer of its tensor.
FakeQuantOp buildQuantizer(const PlannedQuantizer &planned, NodeIndex *index);

/// Applies `planned.lookupFactors`, if there are any.
void rescaleLookups(const PlannedQuantizer &planned, NodeIndex *index);

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_PLACEMENT_QUANTIZERBUILDER_H
