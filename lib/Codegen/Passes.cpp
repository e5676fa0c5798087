#include "qat/Codegen/Passes.h"

#include "Interfaces.h"
#include "qat/Codegen/Pipeline.h"
#include "qat/Dialect/Dialect.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;
using namespace mlir::qat;

#include "CodegenInterfaces.cpp.inc"

namespace mlir::qat {
namespace {
#define GEN_PASS_REGISTRATION
#include "qat/Codegen/Passes.h.inc"
} // namespace
} // namespace mlir::qat

namespace {
struct LowerToAffineOptions : PassPipelineOptions<LowerToAffineOptions> {
  Option<std::string> triple{
      *this, "target",
      llvm::cl::desc("The target triple; the host's by default")};
  Option<std::string> cpu{*this, "cpu",
                          llvm::cl::desc("The CPU; the host's by default")};
  Option<bool> vectorize{*this, "vectorize",
                         llvm::cl::desc("Emit vector loops, not scalar ones"),
                         llvm::cl::init(true)};
};
} // namespace

void qat::registerCodegenPasses() {
  registerQatCodegenPasses();
  PassPipelineRegistration<LowerToAffineOptions>(
      "qat-lower-to-affine",
      "Lowers functions on tensors to affine and vector loops",
      [](OpPassManager &manager, const LowerToAffineOptions &options) {
        buildCodegenPipeline(manager,
                             {.triple = options.triple,
                              .cpu = options.cpu,
                              .vectorize = options.vectorize},
                             Phase::Integer, Phase::Loops);
      });
  PassPipelineRegistration<>("qat-lower-to-llvm",
                             "Lowers the loops of a model to the LLVM dialect",
                             buildLowerToLLVMPipeline);
}

void qat::registerCodegen(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, LLVM::LLVMDialect, math::MathDialect,
                  memref::MemRefDialect, scf::SCFDialect, ub::UBDialect,
                  vector::VectorDialect>();
  registry.addExtension(+[](MLIRContext *context, QatDialect *) {
    attachElementModels(context);
    attachKernelModels(context);
  });
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  registerConvertFuncToLLVMInterface(registry);
  registerConvertMathToLLVMInterface(registry);
  registerConvertMemRefToLLVMInterface(registry);
  ub::registerConvertUBToLLVMInterface(registry);
  vector::registerConvertVectorToLLVMInterface(registry);
}
