#ifndef QAT_DIALECT_TRAININGOPS_H
#define QAT_DIALECT_TRAININGOPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/TrainingOps.h.inc"

#endif // QAT_DIALECT_TRAININGOPS_H
