#include "Stages.h"

#include "qat/Support/Tensor.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"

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

/// Fills in all that follows from the code of `versions`.
static llvm::Error emitCode(MutableArrayRef<CpuVersion> versions,
                            ArtifactKind kind, Artifact &artifact) {
  const TargetInfo &target = versions.back().target;
  if (llvm::Error error = checkKind(target, kind))
    return error;
  llvm::Expected<MachineCode> code =
      emitMachineCode(versions, kind == ArtifactKind::Assembly);
  if (!code)
    return code.takeError();
  artifact.stackBytes = code->stackBytes;
  if (kind == ArtifactKind::SharedLibrary)
    return linkSharedLibrary(code->bytes, target).moveInto(artifact.code);
  if (kind == ArtifactKind::WebAssemblyModule)
    return linkWebAssemblyModule(*code).moveInto(artifact.code);
  artifact.code = std::move(code->bytes);
  if (kind == ArtifactKind::Object && target.hasLittleMemory)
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

/// Consumes `module`.
static FailureOr<CpuVersion> lowerForCpu(ModuleOp module,
                                         const CodegenOptions &options,
                                         llvm::LLVMContext &llvmContext,
                                         function_ref<void(StringRef)> onStep,
                                         EntryPoint &entryPoint) {
  // The caller, or a clone, may hold the resources that the module has now.
  PrivateResources packedWeights;
  PassManager passes(module.getContext());
  buildCodegenPipeline(passes, options, getPhase(module), Phase::LLVM);
  passes.addInstrumentation(std::make_unique<StepReporter>(onStep));
  forgetPhase(module);
  FailureOr<EntryPoint> found;
  if (failed(passes.run(module)) || failed(found = EntryPoint::find(module)))
    return failure();
  entryPoint = std::move(*found);
  llvm::Expected<TargetInfo> target =
      TargetInfo::get(entryPoint.triple, entryPoint.cpu, entryPoint.features);
  if (!target)
    return emitError(module.getLoc(), llvm::toString(target.takeError()));

  ResourceReleaser constants(module);
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, llvmContext, options.prefix);
  module.getBody()->clear();
  constants.release();
  if (!translated)
    return failure();
  return CpuVersion{std::move(translated), std::move(*target)};
}

FailureOr<Artifact> qat::compileFunction(ModuleOp module,
                                         const CodegenOptions &options,
                                         ArtifactKind kind,
                                         function_ref<void(StringRef)> onStep) {
  registerBuiltinDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  FailureOr<SmallVector<std::string>> cpus = findCpus(module, options);
  if (failed(cpus))
    return failure();

  llvm::LLVMContext llvmContext;
  llvmContext.setDiscardValueNames(true);
  SmallVector<CpuVersion, 0> versions;
  Artifact artifact;
  std::optional<int64_t> workspaceBytes;
  for (const std::string &cpu : *cpus) {
    CodegenOptions own = options;
    own.cpu = cpu;
    OwningOpRef<ModuleOp> copy = cpu == cpus->back() ? nullptr : module.clone();
    FailureOr<CpuVersion> version = lowerForCpu(
        copy ? *copy : module, own, llvmContext, onStep, artifact.entryPoint);
    if (failed(version))
      return failure();
    versions.push_back(std::move(*version));
    workspaceBytes =
        std::max(workspaceBytes, artifact.entryPoint.workspaceBytes);
  }
  artifact.entryPoint.workspaceBytes = workspaceBytes;

  onStep("machine code");
  if (llvm::Error error = emitCode(versions, kind, artifact))
    return emitError(module.getLoc(), llvm::toString(std::move(error)));
  artifact.header = emitHeader(artifact, options.prefix);
  return artifact;
}
