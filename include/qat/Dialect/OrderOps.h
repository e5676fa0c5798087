#ifndef QAT_DIALECT_ORDEROPS_H
#define QAT_DIALECT_ORDEROPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/OrderOps.h.inc"

#endif // QAT_DIALECT_ORDEROPS_H
