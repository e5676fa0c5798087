#ifndef QAT_DIALECT_KERNELOPS_H
#define QAT_DIALECT_KERNELOPS_H

#include "qat/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "qat/Dialect/KernelOps.h.inc"

#endif // QAT_DIALECT_KERNELOPS_H
