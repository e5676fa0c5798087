// The passes that take a model from one level to the next.

#ifndef QAT_CONVERSION_PASSES_H
#define QAT_CONVERSION_PASSES_H

#include "qat/Dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qat {

#define GEN_PASS_DECL
#include "qat/Conversion/Passes.h.inc"

void registerConversionPasses();

/// Tells `qat-convert-to-integer` how the typed ops work on levels.
void registerIntegerModels(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_CONVERSION_PASSES_H
