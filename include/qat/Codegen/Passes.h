// The passes that turn a function on tensors into loops behind a C API.

#ifndef QAT_CODEGEN_PASSES_H
#define QAT_CODEGEN_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qat {

#define GEN_PASS_DECL
#include "qat/Codegen/Passes.h.inc"

void registerCodegenPasses();

/// From loops, with or without the C API, to the LLVM dialect.
void buildLowerToLLVMPipeline(OpPassManager &manager);

} // namespace mlir::qat

#endif // QAT_CODEGEN_PASSES_H
