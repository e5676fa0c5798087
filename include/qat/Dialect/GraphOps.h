#ifndef QAT_DIALECT_GRAPHOPS_H
#define QAT_DIALECT_GRAPHOPS_H

#include "qat/Dialect/Dialect.h"

#include "mlir/IR/RegionKindInterface.h"

#define GET_OP_CLASSES
#include "qat/Dialect/GraphOps.h.inc"

#endif // QAT_DIALECT_GRAPHOPS_H
