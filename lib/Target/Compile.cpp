#include "Stages.h"

#include "qat/Support/Tensor.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

using namespace mlir;
using namespace mlir::qat;

static llvm::Expected<std::string> emitArtifact(llvm::Module &module,
                                                const EntryPoint &entryPoint,
                                                ArtifactKind kind) {
  llvm::Expected<TargetInfo> target =
      TargetInfo::get(entryPoint.triple, entryPoint.cpu, entryPoint.features);
  if (!target)
    return target.takeError();
  llvm::Expected<std::string> code =
      emitMachineCode(module, *target, kind == ArtifactKind::Assembly);
  if (!code || kind != ArtifactKind::SharedLibrary)
    return code;
  return linkSharedLibrary(*code, *target);
}

FailureOr<Artifact> qat::compileFunction(ModuleOp module,
                                         const CodegenOptions &options,
                                         ArtifactKind kind) {
  // The caller, or a clone, may hold the resources that the module has now.
  PrivateResources packedWeights;
  MLIRContext *context = module.getContext();
  registerBuiltinDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);

  if (failed(verifyTarget(module, options)))
    return failure();
  PassManager passes(context);
  buildCodegenPipeline(passes, options, getPhase(module), Phase::LLVM);
  forgetPhase(module);
  FailureOr<EntryPoint> entryPoint;
  if (failed(passes.run(module)) ||
      failed(entryPoint = EntryPoint::find(module)))
    return failure();

  llvm::LLVMContext llvmContext;
  llvmContext.setDiscardValueNames(true);
  ResourceReleaser constants(module);
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, llvmContext, options.prefix);
  module.getBody()->clear();
  constants.release();
  if (!translated)
    return failure();

  llvm::Expected<std::string> code =
      emitArtifact(*translated, *entryPoint, kind);
  if (!code)
    return emitError(module.getLoc(), llvm::toString(code.takeError()));
  return Artifact{std::move(*code), emitHeader(*entryPoint, options.prefix),
                  std::move(*entryPoint)};
}
