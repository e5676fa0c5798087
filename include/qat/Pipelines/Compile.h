// All that lies between an imported graph and the LLVM dialect.

#ifndef QAT_PIPELINES_COMPILE_H
#define QAT_PIPELINES_COMPILE_H

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::qat {

struct CompilePipelineOptions : PassPipelineOptions<CompilePipelineOptions> {
  ListOption<std::string> inputs{
      *this, "inputs", llvm::cl::desc("Tensors to feed: NAME or NAME=?x28x28")};
  ListOption<std::string> outputs{*this, "outputs",
                                  llvm::cl::desc("Tensors to compute")};
  ListOption<std::string> consts{
      *this, "consts", llvm::cl::desc("Scalars to bind, such as keep_prob=1")};
  Option<std::string> checkpoint{
      *this, "checkpoint",
      llvm::cl::desc("The prefix of the variables' checkpoint")};
  Option<bool> integer{
      *this, "integer",
      llvm::cl::desc("Use integers wherever quantizers allow it"),
      llvm::cl::init(true)};
  Option<bool> integerIO{
      *this, "integer-io",
      llvm::cl::desc("Take and give quantized tensors as levels")};
  Option<bool> fusedMultiplyAdd{
      *this, "fused-multiply-add",
      llvm::cl::desc("Round the quantizers' multiply-adds once")};
  Option<std::string> triple{
      *this, "target", llvm::cl::desc("The triple; the host's by default")};
  Option<std::string> cpu{*this, "cpu",
                          llvm::cl::desc("The CPU; the host's by default")};
  Option<bool> vectorize{*this, "vectorize",
                         llvm::cl::desc("Emit vector loops"),
                         llvm::cl::init(true)};
  Option<std::string> prefix{*this, "prefix",
                             llvm::cl::desc("Starts every exported symbol"),
                             llvm::cl::init("model")};
};

/// Adds the passes of `qat-compile-pipeline` to a manager of modules.
void buildCompilePipeline(OpPassManager &manager,
                          const CompilePipelineOptions &options);

void registerPipelines();

} // namespace mlir::qat

#endif // QAT_PIPELINES_COMPILE_H
