// Quantizers for embedding tables.

#ifndef QAT_QUANTIZATION_PLACEMENT_TABLES_H
#define QAT_QUANTIZATION_PLACEMENT_TABLES_H

#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Placement/Plan.h"

namespace mlir::qat {

/// Whether a constant of this type gains from a scale for each row.
bool isTableType(TensorType type);

/// Makes each table that holds the weights of a layer, or their transpose, read
/// that layer's quantizer. `getValues` gives a constant's values, or null.
void tieTables(PlacementPlan &plan, const Dataflow &flow,
               function_ref<Tensor(Value)> getValues);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_TABLES_H
