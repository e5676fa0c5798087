#ifndef QAT_DIALECT_TENSOROPS_H
#define QAT_DIALECT_TENSOROPS_H

#include "qat/Dialect/Dialect.h"
#include "qat/Dialect/Shapes.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

#define GET_OP_CLASSES
#include "qat/Dialect/TensorOps.h.inc"

#endif // QAT_DIALECT_TENSOROPS_H
