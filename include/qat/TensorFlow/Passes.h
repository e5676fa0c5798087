// The pass from TensorFlow's nodes to typed ops.

#ifndef QAT_TENSORFLOW_PASSES_H
#define QAT_TENSORFLOW_PASSES_H

#include "qat/Dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qat {

#define GEN_PASS_DECL
#include "qat/TensorFlow/Passes.h.inc"

void registerTensorFlowPasses();

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_PASSES_H
