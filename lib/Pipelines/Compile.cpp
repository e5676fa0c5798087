#include "qat/Pipelines/Compile.h"

#include "qat/Codegen/Passes.h"
#include "qat/Conversion/Passes.h"
#include "qat/Transforms/Passes.h"

#include "mlir/Pass/PassRegistry.h"

using namespace mlir;
using namespace mlir::qat;

void qat::buildCompilePipeline(OpPassManager &manager,
                               const CompilePipelineOptions &options) {
  auto inputs = llvm::to_vector(options.inputs);
  auto outputs = llvm::to_vector(options.outputs);
  RaiseQuantizersPassOptions raise = {options.fusedMultiplyAdd};
  manager.addPass(createRaiseQuantizersPass(raise));
  manager.addPass(createFreezePass({.inputs = inputs,
                                    .outputs = outputs,
                                    .consts = llvm::to_vector(options.consts),
                                    .checkpoint = options.checkpoint}));
  // Freezing inlines calls, which may bring further quantizers.
  manager.addPass(createRaiseQuantizersPass(raise));
  if (options.integer)
    manager.addPass(createFoldBatchNormPass());
  manager.addPass(createFoldMinMaxPass());
  manager.addPass(
      createConvertToFuncPass({.inputs = inputs, .outputs = outputs}));
  if (options.integer)
    manager.addPass(
        createConvertToIntegerPass({.integerIO = options.integerIO}));
  manager.addPass(createLowerToAffinePass({.triple = options.triple,
                                           .cpu = options.cpu,
                                           .vectorize = options.vectorize}));
  manager.addPass(createEmitCApiPass({.prefix = options.prefix}));
  buildLowerToLLVMPipeline(manager);
}

void qat::registerPipelines() {
  PassPipelineRegistration<CompilePipelineOptions>(
      "qat-compile-pipeline", "Compiles an imported graph to the LLVM dialect",
      buildCompilePipeline);
  PassPipelineRegistration<>("qat-lower-to-llvm",
                             "Lowers the loops of a model to the LLVM dialect",
                             buildLowerToLLVMPipeline);
}
