// The passes that edit a model within one level.

#ifndef QAT_TRANSFORMS_PASSES_H
#define QAT_TRANSFORMS_PASSES_H

#include "qat/Dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qat {

#define GEN_PASS_DECL
#include "qat/Transforms/Passes.h.inc"

void registerTransformPasses();

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_PASSES_H
