// Two products of activations with a kernel by rows between them, as in
// attention. They take each matrix of their batch through all three steps, so
// its scores never leave the near caches.

#ifndef QAT_LIB_CODEGEN_PLAN_ATTENTION_H
#define QAT_LIB_CODEGEN_PLAN_ATTENTION_H

#include "qat/Dialect/KernelOps.h"

namespace mlir::qat {

/// Whether the kernels can be joined, once they follow one another.
bool isAttention(KernelOp first, KernelOp rows, KernelOp last);

/// Moves such kernels together, and marks them.
void joinAttention(Block &body);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_ATTENTION_H
