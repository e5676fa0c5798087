// Quantizers as primitive arithmetic.

#ifndef QAT_LIB_CODEGEN_QUANTIZERS_EXPANDQUANTIZERS_H
#define QAT_LIB_CODEGEN_QUANTIZERS_EXPANDQUANTIZERS_H

#include "mlir/IR/Operation.h"

namespace mlir::qat {

/// Rewrites the ranked quantizers under `root` into arithmetic on their ranges,
/// folded where those are constant, and a pointwise chain on the data. What
/// TensorFlow rejects is an error if it is constant, and a `qat.check` if not.
LogicalResult expandQuantizers(Operation *root);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_QUANTIZERS_EXPANDQUANTIZERS_H
