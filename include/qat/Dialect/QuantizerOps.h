#ifndef QAT_DIALECT_QUANTIZEROPS_H
#define QAT_DIALECT_QUANTIZEROPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/QuantizerOps.h.inc"

#endif // QAT_DIALECT_QUANTIZEROPS_H
