// Lets code in the LLVM dialect go into a file of another name.

#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::qat {
#define GEN_PASS_DEF_RENAMEAPIPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

static bool isExported(LLVM::LLVMFuncOp function) {
  return !function.isExternal() &&
         function.getLinkage() == LLVM::Linkage::External;
}

static std::optional<StringRef> findPrefix(ArrayRef<LLVM::LLVMFuncOp> api) {
  for (LLVM::LLVMFuncOp function : api)
    if (StringRef name = function.getName(); name.consume_back("_describe"))
      return name;
  return std::nullopt;
}

static LogicalResult renameApi(ModuleOp module, StringRef prefix) {
  if (!isValidPrefix(prefix))
    return emitError(module.getLoc(), "the prefix '")
           << prefix << "' is not a C identifier";
  auto api =
      llvm::filter_to_vector(module.getOps<LLVM::LLVMFuncOp>(), isExported);
  std::optional<StringRef> old = findPrefix(api);
  if (!old || !module.lookupSymbol<LLVM::LLVMFuncOp>(kEntryName))
    return emitError(module.getLoc(),
                     "the code has no C API; run --qat-emit-c-api before "
                     "--qat-lower-to-llvm");
  if (*old == prefix)
    return success();
  for (LLVM::LLVMFuncOp function : api) {
    StringRef name = function.getName();
    if (!name.consume_front(*old) || !name.starts_with('_'))
      continue;
    auto renamed = StringAttr::get(module.getContext(), prefix + name);
    if (module.lookupSymbol(renamed))
      return emitError(module.getLoc(), "the prefix '")
             << prefix << "' clashes with the symbol '" << renamed.getValue()
             << "'";
    // Nothing within the module calls the API.
    function.setSymNameAttr(renamed);
  }
  return success();
}

namespace {
struct RenameApiPass : qat::impl::RenameApiPassBase<RenameApiPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(renameApi(getOperation(), prefix)))
      signalPassFailure();
  }
};
} // namespace
