#include "qat/Codegen/Pipeline.h"

#include "Plan/Arena.h"
#include "Plan/Legalize.h"
#include "qat/Codegen/Architecture.h"
#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Passes.h"
#include "qat/Codegen/TargetInfo.h"
#include "qat/Dialect/GraphOps.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringSet.h"

#include <map>

using namespace mlir;
using namespace mlir::qat;

void qat::buildLowerToLLVMPipeline(OpPassManager &manager) {
  manager.addPass(createLowerAffinePass());
  manager.addPass(createSCFToControlFlowPass());
  manager.addPass(qat::createConvertToLLVMPass());
  manager.addPass(createReconcileUnrealizedCastsPass());
}

void qat::buildCodegenPipeline(OpPassManager &manager,
                               const CodegenOptions &options, Phase from,
                               Phase to) {
  auto reaches = [&](Phase phase) { return from < phase && phase <= to; };
  if (reaches(Phase::Kernels)) {
    manager.addPass(createLegalizePass());
    manager.addPass(createFusePass());
    manager.addPass(createPlanMemoryPass());
  }
  if (reaches(Phase::Loops))
    manager.addPass(createEmitKernelsPass({.triple = options.triple,
                                           .cpu = options.cpu,
                                           .vectorize = options.vectorize,
                                           .profile = options.profile}));
  if (reaches(Phase::LLVM)) {
    manager.addPass(createEmitCApiPass({.prefix = options.prefix}));
    buildLowerToLLVMPipeline(manager);
  }
  if (from == Phase::LLVM && to == Phase::LLVM)
    manager.addPass(createRenameApiPass({.prefix = options.prefix}));
}

/// The phase that an op of a module shows it to have reached.
static Phase getLeastPhase(Operation *op) {
  if (op->hasAttr(kEntryPointAttr))
    return isa<LLVM::LLVMFuncOp>(op) ? Phase::LLVM : Phase::Loops;
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function || !isFused(function))
    return Phase::Function;
  return isPlanned(function) ? Phase::Kernels : Phase::Integer;
}

Phase qat::getPhase(ModuleOp module) {
  Phase phase = getRecordedPhase(module);
  if (!module.getOps<GraphOp>().empty())
    return phase;
  phase = std::max(phase, Phase::Function);
  for (Operation &op : module.getOps())
    phase = std::max(phase, getLeastPhase(&op));
  return phase;
}

LogicalResult qat::verifyKernels(ModuleOp module) {
  return forEachTensorFunction(module, [](func::FuncOp function) {
    return success(succeeded(verifyFusion(function)) &&
                   succeeded(verifyBuffers(function)));
  });
}

static FailureOr<TargetInfo> findTarget(ModuleOp module, StringRef triple,
                                        StringRef cpu) {
  llvm::Expected<TargetInfo> target = TargetInfo::get(triple, cpu);
  if (!target)
    return emitError(module.getLoc(), toString(target.takeError()));
  return std::move(*target);
}

/// Of several CPUs with the same extensions only the first could be picked.
static FailureOr<SmallVector<std::string>>
orderCpus(ModuleOp module, const CodegenOptions &options) {
  SmallVector<StringRef> names;
  StringRef(options.cpu).split(names, ',');
  std::multimap<size_t, std::string, std::greater<>> ordered;
  llvm::StringSet<> seen;
  for (StringRef cpu : names) {
    if (cpu.empty() && names.size() > 1)
      return emitError(module.getLoc(),
                       "a name is missing in --cpu=" + options.cpu);
    FailureOr<TargetInfo> target = findTarget(module, options.triple, cpu);
    if (failed(target))
      return failure();
    if (names.size() > 1 &&
        target->architecture->getLinking(target->triple).product !=
            Linking::Product::SharedLibrary)
      return emitError(
          module.getLoc(),
          "code for " + target->triple.getArchName() +
              " cannot ask which CPU it runs on, so --cpu takes one name");
    if (seen.insert(target->getFeatureString()).second)
      ordered.emplace(target->features.size(), cpu);
  }
  return llvm::to_vector_of<std::string>(llvm::make_second_range(ordered));
}

/// For a module whose kernels have been emitted.
static LogicalResult verifyFixedTarget(ModuleOp module,
                                       const CodegenOptions &options) {
  if (options.profile)
    return emitContradiction(module, "--profile", "the kernels");
  FailureOr<EntryPoint> fixed = EntryPoint::find(module);
  if (failed(fixed))
    return failure();
  FailureOr<TargetInfo> wanted;
  if (!options.triple.empty()) {
    if (failed(wanted = findTarget(module, options.triple, "")))
      return failure();
    if (wanted->triple.str() != fixed->triple)
      return emitContradiction(module, "--target=" + options.triple,
                               "--target=" + fixed->triple);
  }
  if (options.cpu.empty())
    return success();
  if (failed(wanted = findTarget(module, fixed->triple, options.cpu)))
    return failure();
  if (wanted->cpu != fixed->cpu)
    return emitContradiction(module, "--cpu=" + options.cpu,
                             "--cpu=" + fixed->cpu);
  return success();
}

FailureOr<SmallVector<std::string>>
qat::findCpus(ModuleOp module, const CodegenOptions &options) {
  if (getPhase(module) < Phase::Loops)
    return orderCpus(module, options);
  if (failed(verifyFixedTarget(module, options)))
    return failure();
  return SmallVector<std::string>{options.cpu};
}

LogicalResult qat::emitContradiction(ModuleOp module, const Twine &flag,
                                     const Twine &fixed) {
  return emitError(module.getLoc())
         << flag << " contradicts the file, whose phase '"
         << getName(getPhase(module)) << "' has fixed " << fixed;
}
