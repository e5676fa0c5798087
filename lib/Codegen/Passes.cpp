#include "qat/Codegen/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace mlir::qat {
namespace {
#define GEN_PASS_REGISTRATION
#include "qat/Codegen/Passes.h.inc"
} // namespace
} // namespace mlir::qat

void qat::registerCodegenPasses() { registerPasses(); }

void qat::buildLowerToLLVMPipeline(OpPassManager &manager) {
  manager.addPass(createLowerAffinePass());
  manager.addPass(createSCFToControlFlowPass());
  manager.addPass(createConvertToLLVMPass());
  manager.addPass(createReconcileUnrealizedCastsPass());
}
