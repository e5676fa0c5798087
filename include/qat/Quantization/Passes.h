// The pass from quantizers to integer ops.

#ifndef QAT_QUANTIZATION_PASSES_H
#define QAT_QUANTIZATION_PASSES_H

#include "qat/Dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qat {

#define GEN_PASS_DECL
#include "qat/Quantization/Passes.h.inc"

/// The same on the argument or result of a function.
inline constexpr StringLiteral kUnroundedPortAttr = "qat.unrounded";

void registerQuantizationPasses();

/// Tells `qat-convert-to-integer` how the typed ops work on levels.
void registerIntegerModels(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PASSES_H
