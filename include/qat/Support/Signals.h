// Ending on a signal without leaving files behind.

#ifndef QAT_SUPPORT_SIGNALS_H
#define QAT_SUPPORT_SIGNALS_H

namespace mlir::qat {

/// Makes every signal that asks the process to end wait for any
/// `SignalDeferral`, and remove unfinished files. It is for a program's `main`,
/// before LLVM installs its own handlers; signals that are ignored stay so.
void handleEndingSignals();

/// While one lives, on any thread, such a signal waits. It is for short work
/// that would leave a mess if it stopped halfway.
class SignalDeferral {
public:
  SignalDeferral();
  SignalDeferral(const SignalDeferral &) = delete;
  SignalDeferral &operator=(const SignalDeferral &) = delete;
  ~SignalDeferral();
};

} // namespace mlir::qat

#endif // QAT_SUPPORT_SIGNALS_H
