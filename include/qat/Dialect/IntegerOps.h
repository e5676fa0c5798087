#ifndef QAT_DIALECT_INTEGEROPS_H
#define QAT_DIALECT_INTEGEROPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/IntegerOps.h.inc"

#endif // QAT_DIALECT_INTEGEROPS_H
