// Freezing makes nodes, and bypasses others. Advice to the user has to name the
// tensors that the model had before, so each node's location remembers them.

#ifndef QAT_TENSORFLOW_STATEDNAMES_H
#define QAT_TENSORFLOW_STATEDNAMES_H

#include "qat/Dialect/Graph.h"

namespace mlir::qat {

/// Takes the present names as the model's, unless some were recorded before.
void recordStatedNames(GraphOp graph);

bool hasStatedNames(GraphOp graph);

/// The model's name for the tensor that `edge` carries. Nothing if freezing has
/// made both of its ends, as inside an unrolled loop.
std::optional<std::string> getStatedName(OpOperand &edge);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_STATEDNAMES_H
