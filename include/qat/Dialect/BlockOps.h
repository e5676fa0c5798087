#ifndef QAT_DIALECT_BLOCKOPS_H
#define QAT_DIALECT_BLOCKOPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/BlockOps.h.inc"

namespace mlir::qat {

/// Rule 1 of `qat.block_matmul`.
bool isLevelMatrix(RankedTensorType type);

} // namespace mlir::qat

#endif // QAT_DIALECT_BLOCKOPS_H
