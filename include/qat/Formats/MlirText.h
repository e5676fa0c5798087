// MLIR's text form, for modules with large weights. The text is upstream's;
// only its hexadecimal resources take a quicker way in and out.

#ifndef QAT_FORMATS_MLIRTEXT_H
#define QAT_FORMATS_MLIRTEXT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qat {

/// Fails on text that nests too deeply for MLIR's parser. It names the file.
llvm::Error checkMlirNesting(llvm::MemoryBufferRef source);

/// Parses and verifies text or bytecode. Null on failure.
OwningOpRef<ModuleOp> parseMlir(std::unique_ptr<llvm::MemoryBuffer> source,
                                MLIRContext *context);

/// `module` must be valid.
void printMlir(ModuleOp module, raw_ostream &os,
               OpPrintingFlags flags = OpPrintingFlags());

} // namespace mlir::qat

#endif // QAT_FORMATS_MLIRTEXT_H
