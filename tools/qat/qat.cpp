// The command for people who have a model.

#include "../InitTool.h"

#include "qat/Driver/Driver.h"
#include "qat/InitAll.h"

#include "mlir/IR/DialectRegistry.h"
#include "llvm/Support/raw_ostream.h"

int main(int argc, char **argv) {
  qat::InitTool init(argc, argv);
  mlir::DialectRegistry registry;
  qat::registerAllDialects(registry);
  llvm::SmallVector<llvm::StringRef> arguments(argv + 1, argv + argc);
  return qat::runDriver(arguments, registry, llvm::outs(), llvm::errs());
}
