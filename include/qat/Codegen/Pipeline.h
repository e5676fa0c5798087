// The phases from a function of typed ops to the LLVM dialect.

#ifndef QAT_CODEGEN_PIPELINE_H
#define QAT_CODEGEN_PIPELINE_H

#include "qat/Dialect/Phases.h"

#include <string>

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace mlir::qat {

struct CodegenOptions {
  /// Empty for the host's.
  std::string triple;
  /// Empty for the host's CPU, or the baseline of another triple.
  /// `compileFunction` also takes several, with commas between them.
  std::string cpu;
  /// Starts the name of every exported symbol; a C identifier.
  std::string prefix = "model";
  bool vectorize = true;
  /// Whether the code counts the time and the work of each kernel.
  bool profile = false;
};

/// Adds the passes that take a module from the phase `from` to `to`, as far as
/// they lie after `Integer`.
void buildCodegenPipeline(OpPassManager &manager, const CodegenOptions &options,
                          Phase from, Phase to);

/// From loops, with or without the C API, to the LLVM dialect.
void buildLowerToLLVMPipeline(OpPassManager &manager);

/// The phase that `module` records, or a later one that its ops show.
Phase getPhase(ModuleOp module);

/// Reports an op that computes outside a kernel, a kernel that cannot be
/// emitted, or live buffers that overlap.
LogicalResult verifyKernels(ModuleOp module);

/// The CPUs to lower `module` for, those with more extensions first. Reports a
/// target that is unknown, or not the one that `module` has been lowered for.
FailureOr<SmallVector<std::string>> findCpus(ModuleOp module,
                                             const CodegenOptions &options);

/// Reports that `flag` comes too late for `module`. Always fails.
LogicalResult emitContradiction(ModuleOp module, const Twine &flag,
                                const Twine &fixed);

} // namespace mlir::qat

#endif // QAT_CODEGEN_PIPELINE_H
