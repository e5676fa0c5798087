// One library for several CPUs.

#include "Stages.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/Linker/Linker.h"

using namespace mlir;
using namespace mlir::qat;

/// Defines `name` to call the first of `versions` whose test holds, or else the
/// last, which then refuses to run.
static void addDispatcher(llvm::Module &module, StringRef name,
                          ArrayRef<llvm::Function *> versions,
                          ArrayRef<llvm::Function *> tests) {
  auto *dispatcher =
      llvm::Function::Create(versions.front()->getFunctionType(),
                             llvm::Function::ExternalLinkage, name, module);
  dispatcher->copyAttributesFrom(versions.back());
  auto addBlock = [&] {
    return llvm::BasicBlock::Create(module.getContext(), "", dispatcher);
  };
  llvm::IRBuilder<> builder(addBlock());
  SmallVector<llvm::Value *> arguments(
      llvm::make_pointer_range(dispatcher->args()));
  for (auto [version, test] : llvm::zip_equal(versions, tests)) {
    llvm::BasicBlock *next = nullptr;
    if (version != versions.back()) {
      llvm::BasicBlock *fitting = addBlock();
      builder.CreateCondBr(builder.CreateCall(test), fitting,
                           next = addBlock());
      builder.SetInsertPoint(fitting);
    }
    llvm::Value *result = builder.CreateCall(version, arguments);
    builder.CreateRet(result->getType()->isVoidTy() ? nullptr : result);
    if (next)
      builder.SetInsertPoint(next);
  }
}

std::unique_ptr<llvm::Module>
qat::joinVersions(MutableArrayRef<CpuVersion> versions) {
  auto getOwnName = [](StringRef name, size_t version) {
    return (name + ".cpu" + Twine(version)).str();
  };
  SmallVector<std::string> exported;
  std::unique_ptr<llvm::Module> joined;
  for (auto [number, version] : llvm::enumerate(versions)) {
    for (llvm::Function &function : *version.module)
      if (!function.isDeclaration() && function.hasExternalLinkage()) {
        if (!joined && function.getName() != kCpuTestName)
          exported.push_back(function.getName().str());
        function.setName(getOwnName(function.getName(), number));
      }
    if (joined)
      llvm::Linker::linkModules(*joined, std::move(version.module));
    else
      joined = std::move(version.module);
  }

  auto findVersions = [&](StringRef name) {
    return llvm::map_to_vector(llvm::seq(versions.size()), [&](size_t number) {
      llvm::Function *function = joined->getFunction(getOwnName(name, number));
      function->setLinkage(llvm::Function::InternalLinkage);
      return function;
    });
  };
  for (StringRef name : exported)
    addDispatcher(*joined, name, findVersions(name),
                  findVersions(kCpuTestName));
  // So that equal constants can become one.
  for (llvm::GlobalVariable &global : joined->globals())
    if (global.isConstant())
      global.setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
  return joined;
}
