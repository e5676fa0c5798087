// The one error that tells why a graph cannot become a function.

#ifndef QAT_LIB_TENSORFLOW_TOFUNC_OBSTACLES_H
#define QAT_LIB_TENSORFLOW_TOFUNC_OBSTACLES_H

#include "qat/Dialect/GraphOps.h"

namespace mlir::qat {

/// Fails if any of the sorted `nodes` cannot be converted. The error lists each
/// such op, and the tensors at which a cut would avoid them all.
LogicalResult reportObstacles(GraphOp graph, ArrayRef<Operation *> nodes,
                              ArrayRef<Value> outputs);

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_TOFUNC_OBSTACLES_H
