#include "Stages.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
using namespace mlir::qat;

/// The code arrives vectorized and blocked, so it needs cleaning more than
/// optimizing; the default pipelines take longer and reorder the kernels.
/// Layers of one shape share their code.
static std::string getOptimizations(const TargetInfo &target) {
  bool isSmall = target.hasLittleMemory;
  std::string passes =
      "mergefunc,function(sroa,early-cse,simplifycfg),cgscc(inline),"
      "function(sroa,instcombine<no-verify-fixpoint>,simplifycfg),"
      "deadargelim,globaldce,"
      "function(early-cse<memssa>,loop-mssa(loop-rotate,licm),"
      "loop(indvars,loop-deletion";
  passes += isSmall ? ")," : ",loop-unroll-full),";
  passes += "instcombine<no-verify-fixpoint>,early-cse<memssa>,simplifycfg,";
  passes +=
      isSmall ? "separate-const-offset-from-gep,early-cse,adce)" : "adce)";
  // More are equal once the sizes of their buffers are gone.
  if (!target.hasThreads)
    passes += ",deadargelim,mergefunc,globaldce";
  return passes;
}

static const llvm::Target *findBackEnd(const TargetInfo &target,
                                       std::string &error) {
  // LLVM's registry has no lock of its own.
  static std::mutex registry;
  static llvm::SmallPtrSet<const Architecture *, 2> initialized;
  std::scoped_lock lock(registry);
  if (initialized.insert(target.architecture).second)
    target.architecture->initializeBackEnd();
  return llvm::TargetRegistry::lookupTarget(target.triple, error);
}

/// The functions of this module that `function` calls, the barrier aside.
static SetVector<llvm::Function *> getCallees(llvm::Function &function) {
  SetVector<llvm::Function *> callees;
  for (llvm::Instruction &instruction : llvm::instructions(function))
    if (auto *call = dyn_cast<llvm::CallInst>(&instruction))
      if (llvm::Function *callee = call->getCalledFunction();
          callee && !callee->isDeclaration() &&
          callee->getName() != kBarrierName)
        callees.insert(callee);
  return callees;
}

/// No kernel writes to a buffer that it also reaches through another, except
/// that with little memory a result may overlap an input.
static void markSeparateBuffers(llvm::Function &kernel,
                                const TargetInfo &target) {
  auto isConstant = [&](llvm::Argument &argument) {
    return llvm::all_of(kernel.users(), [&](llvm::User *user) {
      return isa<llvm::Constant>(
          cast<llvm::CallInst>(user)->getArgOperand(argument.getArgNo()));
    });
  };
  for (llvm::Argument &argument : kernel.args())
    if (argument.getType()->isPointerTy() &&
        (!target.hasLittleMemory || isConstant(argument)))
      argument.addAttr(llvm::Attribute::NoAlias);
}

/// Only the model's own functions may use the CPU's extensions: the API has to
/// run anywhere, in order to refuse.
static void describeTarget(llvm::Module &module, const TargetInfo &target,
                           const Machine &baseline) {
  auto isRare = [](llvm::Function *function) {
    return function->getName().starts_with(kRarePrefix);
  };
  std::string features = baseline.features;
  if (!features.empty() && !target.features.empty())
    features += ',';
  features += target.getFeatureString();

  SetVector<llvm::Function *> model;
  model.insert(module.getFunction(kEntryName));
  for (size_t index = 0; index < model.size(); ++index) {
    llvm::Function &function = *model[index];
    function.addFnAttr("tune-cpu", target.cpu);
    function.addFnAttr("target-features", features);
    if (baseline.flushesDenormals)
      function.addFnAttr("denormal-fp-math", "preserve-sign,preserve-sign");
    // Arithmetic must not move across the change of the denormal mode, and a
    // profile should show each kernel.
    function.addFnAttr(llvm::Attribute::NoInline);
    if (isRare(&function))
      function.addFnAttr(llvm::Attribute::Cold);

    SetVector<llvm::Function *> callees = getCallees(function);
    model.insert_range(callees);
    if (index > 0 && llvm::all_of(callees, isRare))
      markSeparateBuffers(function, target);
  }
  module.getFunction(kBarrierName)->addFnAttr(llvm::Attribute::NoInline);
  for (llvm::Function &function : module) {
    function.setDoesNotThrow();
    if (!function.isDeclaration())
      target.architecture->prepare(function, model.contains(&function));
  }
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine,
                     StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

llvm::Expected<MachineCode>
qat::emitMachineCode(MutableArrayRef<CpuVersion> versions, bool assembly) {
  const TargetInfo &target = versions.back().target;
  std::string error;
  const llvm::Target *backEnd = findBackEnd(target, error);
  if (!backEnd)
    return llvm::createStringError(error);

  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  options.MCOptions.AsmVerbose = false;
  Machine baseline = target.architecture->getMachine(target);
  options.MCOptions.ABIName = baseline.abi;
  // The firmware's linker can then drop the functions that it does not call.
  options.FunctionSections = options.DataSections = target.hasLittleMemory;
  std::unique_ptr<llvm::TargetMachine> machine(backEnd->createTargetMachine(
      target.triple, baseline.cpu, baseline.features, options,
      baseline.relocation));
  for (auto &[own, cpu] : versions) {
    own->setTargetTriple(cpu.triple);
    own->setDataLayout(machine->createDataLayout());
    describeTarget(*own, cpu, baseline);
    if (versions.size() > 1)
      own->getFunction(kCpuTestName)
          ->setLinkage(llvm::Function::ExternalLinkage);
    optimize(*own, *machine, getOptimizations(cpu));
  }
  if (versions.size() > 1) {
    versions.front().module = joinVersions(versions);
    optimize(*versions.front().module, *machine, "constmerge,globaldce");
  }
  llvm::Module &module = *versions.front().module;
  StackMeter stack(module);

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   assembly
                                       ? llvm::CodeGenFileType::AssemblyFile
                                       : llvm::CodeGenFileType::ObjectFile))
    return llvm::createStringError("LLVM cannot write code for " +
                                   target.triple.str());
  passes.run(module);
  if (module.getContext().getDiagHandlerPtr()->HasErrors)
    return llvm::createStringError("LLVM failed to write code for " +
                                   target.triple.str());
  return MachineCode{
      std::string(code),
      stack.getDeepest(target.architecture->getLinking(target.triple))};
}
