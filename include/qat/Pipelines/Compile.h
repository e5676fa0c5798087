// The one route from an imported graph to the LLVM dialect. `compileFunction`
// takes a module from any phase after `Function` on to machine code.

#ifndef QAT_PIPELINES_COMPILE_H
#define QAT_PIPELINES_COMPILE_H

#include "qat/Codegen/Pipeline.h"
#include "qat/Pipelines/Inference.h"

namespace mlir::qat {

struct PipelineOptions {
  InferenceOptions inference;
  CodegenOptions codegen;
  /// The prefix of the variables' checkpoint, unless it is attached already.
  std::string checkpoint;
};

/// Adds the passes that take a module from the phase `from` to `to`.
void buildPipeline(OpPassManager &manager, const PipelineOptions &options,
                   Phase from, Phase to);

/// Takes `module` from the phase that it is in to `to`. One that has passed
/// `to` does not change.
LogicalResult runPipeline(ModuleOp module, const PipelineOptions &options,
                          Phase to);

/// Records in `module` that it is in `phase`, verifies that, and prints it so
/// that compiling can go on from the text.
LogicalResult printPhase(ModuleOp module, Phase phase, raw_ostream &os);

/// Has the dialect verify that a module is in the phase that it records.
void registerPhaseVerifier(DialectRegistry &registry);

/// Registers `qat-compile-pipeline`.
void registerPipelines();

} // namespace mlir::qat

#endif // QAT_PIPELINES_COMPILE_H
