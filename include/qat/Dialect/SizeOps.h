#ifndef QAT_DIALECT_SIZEOPS_H
#define QAT_DIALECT_SIZEOPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/SizeOps.h.inc"

namespace mlir::qat {

/// More than any size, and far from overflow.
constexpr int64_t kSizeLimit = int64_t(1) << 47;

/// On a graph: the bound on each size that depends on data, and has no other.
constexpr StringLiteral kMaxSizeAttr = "qat.max_size";

} // namespace mlir::qat

#endif // QAT_DIALECT_SIZEOPS_H
