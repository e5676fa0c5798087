// The passes that turn a function on tensors into loops behind a C API.

#ifndef QAT_CODEGEN_PASSES_H
#define QAT_CODEGEN_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qat {

#define GEN_PASS_DECL
#include "qat/Codegen/Passes.h.inc"

void registerCodegenPasses();

/// Whether the code for `function`, which is on tensors, would be a loop over
/// the samples of its dynamic batch. This may add unused size arithmetic to it.
bool loopsOverSamples(func::FuncOp function);

/// Whether exported symbols can start with `prefix`.
bool isValidPrefix(StringRef prefix);

/// Adds the kernels of the typed ops, the dialects of lowered code, and their
/// conversions to the LLVM dialect.
void registerCodegen(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_CODEGEN_PASSES_H
