// The command for people who have a model.

#include "../InitTool.h"

#include "qat/Driver/Driver.h"
#include "qat/InitAll.h"

#include "mlir/IR/DialectRegistry.h"
#include "llvm/Support/raw_ostream.h"

static int run(int argc, char **argv) {
  mlir::DialectRegistry registry;
  qat::registerAllDialects(registry);
  llvm::SmallVector<llvm::StringRef> arguments(argv + 1, argv + argc);
  return qat::runDriver(arguments, registry, llvm::outs(), llvm::errs());
}

int main(int argc, char **argv) { return qat::runTool(argc, argv, run); }
