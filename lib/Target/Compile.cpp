#include "Stages.h"

#include "qat/Support/Tensor.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

using namespace mlir;
using namespace mlir::qat;

static llvm::Error checkKind(const TargetInfo &target, ArtifactKind kind) {
  using Product = Linking::Product;
  Product product = target.architecture->getLinking(target.triple).product;
  StringRef name = target.triple.getArchName();
  if (kind == ArtifactKind::SharedLibrary && product != Product::SharedLibrary)
    return llvm::createStringError(
        name + " has no shared libraries; write an object (.o)" +
        (product == Product::WebAssemblyModule ? " or a module (.wasm)" : ""));
  if (kind == ArtifactKind::WebAssemblyModule &&
      product != Product::WebAssemblyModule)
    return llvm::createStringError(
        "a .wasm file needs --target=wasm32-wasi, not " + name);
  return llvm::Error::success();
}

/// Fills in all that follows from the artifact's entry point and `module`.
static llvm::Error emitCode(llvm::Module &module, ArtifactKind kind,
                            Artifact &artifact) {
  const EntryPoint &entryPoint = artifact.entryPoint;
  llvm::Expected<TargetInfo> target =
      TargetInfo::get(entryPoint.triple, entryPoint.cpu, entryPoint.features);
  if (!target)
    return target.takeError();
  if (llvm::Error error = checkKind(*target, kind))
    return error;
  llvm::Expected<MachineCode> code =
      emitMachineCode(module, *target, kind == ArtifactKind::Assembly);
  if (!code)
    return code.takeError();
  artifact.stackBytes = code->stackBytes;
  if (kind == ArtifactKind::SharedLibrary)
    return linkSharedLibrary(code->bytes, *target).moveInto(artifact.code);
  if (kind == ArtifactKind::WebAssemblyModule)
    return linkWebAssemblyModule(*code).moveInto(artifact.code);
  artifact.code = std::move(code->bytes);
  if (kind == ArtifactKind::Object && target->hasLittleMemory)
    return measureFlash(artifact.code).moveInto(artifact.flash);
  return llvm::Error::success();
}

namespace {
struct StepReporter : PassInstrumentation {
  explicit StepReporter(function_ref<void(StringRef)> onStep)
      : onStep(onStep) {}

  void runBeforePass(Pass *pass, Operation *) override {
    if (!pass->getArgument().empty())
      onStep(pass->getArgument());
  }

  function_ref<void(StringRef)> onStep;
};
} // namespace

FailureOr<Artifact> qat::compileFunction(ModuleOp module,
                                         const CodegenOptions &options,
                                         ArtifactKind kind,
                                         function_ref<void(StringRef)> onStep) {
  // The caller, or a clone, may hold the resources that the module has now.
  PrivateResources packedWeights;
  MLIRContext *context = module.getContext();
  registerBuiltinDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);

  if (failed(verifyTarget(module, options)))
    return failure();
  PassManager passes(context);
  buildCodegenPipeline(passes, options, getPhase(module), Phase::LLVM);
  passes.addInstrumentation(std::make_unique<StepReporter>(onStep));
  forgetPhase(module);
  FailureOr<EntryPoint> entryPoint;
  if (failed(passes.run(module)) ||
      failed(entryPoint = EntryPoint::find(module)))
    return failure();

  onStep("machine code");
  llvm::LLVMContext llvmContext;
  llvmContext.setDiscardValueNames(true);
  ResourceReleaser constants(module);
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, llvmContext, options.prefix);
  module.getBody()->clear();
  constants.release();
  if (!translated)
    return failure();

  Artifact artifact{.entryPoint = std::move(*entryPoint)};
  if (llvm::Error error = emitCode(*translated, kind, artifact))
    return emitError(module.getLoc(), llvm::toString(std::move(error)));
  artifact.header = emitHeader(artifact, options.prefix);
  return artifact;
}
