// What only a program, and no library, may set up for its whole process.

#ifndef QAT_TOOLS_INITTOOL_H
#define QAT_TOOLS_INITTOOL_H

#include "qat/Support/Signals.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/Support/thread.h"

#include <cstdio>
#include <cstdlib>

#include <pthread.h>
#include <sys/resource.h>

namespace mlir::qat {

inline void exitForLackOfMemory(void *, const char *, bool) {
  std::fputs("error: out of memory; the model or its inputs are too large\n",
             stderr);
  // Removes unfinished output files.
  llvm::sys::RunInterruptHandlers();
  std::_Exit(1);
}

/// Gives what `run` returns, on a stack that the limits on nesting fit in.
inline int runTool(int argc, char **argv, int (*run)(int, char **)) {
  constexpr size_t kStackBytes = 8 << 20;
  // An output must not get the number of a standard stream that is closed.
  std::ignore = llvm::sys::Process::FixupStandardFileDescriptors();
  handleEndingSignals();
  llvm::InitLLVM init(argc, argv);
  llvm::setBugReportMsg("qat has crashed. Please report this as a bug.\n");
  llvm::install_bad_alloc_error_handler(exitForLackOfMemory);

  // Left alone, the stacks of threads follow `ulimit -s`.
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
  int status = 1;
  if (rlimit stack = {};
      getrlimit(RLIMIT_STACK, &stack) || stack.rlim_cur >= kStackBytes)
    status = run(argc, argv);
  else
    llvm::thread([&] { status = run(argc, argv); }).join();

  llvm::outs().flush();
  if (!llvm::outs().has_error())
    return status;
  llvm::errs() << "error: standard output: cannot write: "
               << llvm::outs().error().message() << '\n';
  llvm::outs().clear_error();
  return 1;
}

} // namespace mlir::qat

#endif // QAT_TOOLS_INITTOOL_H
