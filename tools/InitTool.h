// What only a program, and no library, may set up for its whole process.

#ifndef QAT_TOOLS_INITTOOL_H
#define QAT_TOOLS_INITTOOL_H

#include "qat/Support/Signals.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Signals.h"

#include <cstdio>
#include <cstdlib>
#include <optional>

namespace mlir::qat {

class InitTool {
public:
  InitTool(int &argc, char **&argv) {
    handleEndingSignals();
    init.emplace(argc, argv);
    llvm::setBugReportMsg("qat has crashed. Please report this as a bug.\n");
    llvm::install_bad_alloc_error_handler(exitForLackOfMemory);
  }

private:
  static void exitForLackOfMemory(void *, const char *, bool) {
    std::fputs("error: out of memory; the model or its inputs are too large\n",
               stderr);
    // Removes unfinished output files.
    llvm::sys::RunInterruptHandlers();
    std::_Exit(1);
  }

  std::optional<llvm::InitLLVM> init;
};

} // namespace mlir::qat

#endif // QAT_TOOLS_INITTOOL_H
