#include "qat/Support/Signals.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Signals.h"

#include <atomic>
#include <csignal>

using namespace mlir::qat;

/// The number of deferrals, or `kEnding` once a handler is ending the process.
static std::atomic<int> deferrals = 0;
static std::atomic<int> pendingSignal = 0;
static constexpr int kEnding = -1;

SignalDeferral::SignalDeferral() {
  int count = 0;
  while (!deferrals.compare_exchange_weak(count, count + 1))
    count = std::max(count, 0);
}

SignalDeferral::~SignalDeferral() {
  if (--deferrals == 0)
    if (int number = pendingSignal.exchange(0))
      std::raise(number);
}

static void endOnSignal(int number) {
  pendingSignal = number;
  if (int none = 0; !deferrals.compare_exchange_strong(none, kEnding))
    return;
  llvm::sys::RunInterruptHandlers();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void mlir::qat::handleEndingSignals() {
  llvm::SmallVector<int> ending = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                   SIGPIPE, SIGALRM, SIGUSR2, SIGXCPU};
  llvm::SmallVector<int> ignored = {SIGXFSZ};
  for (int number : ending) {
    struct sigaction inherited = {};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler == SIG_IGN)
      ignored.push_back(number);
  }
  // LLVM installs its handlers once, on the first such call, over any others.
  llvm::sys::SetInterruptFunction(nullptr);
  for (int number : ending)
    std::signal(number, endOnSignal);
  // A write past the limit on file sizes then fails, and is reported.
  for (int number : ignored)
    std::signal(number, SIG_IGN);
}
