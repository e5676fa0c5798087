// The stages between the LLVM dialect and the files that a user gets.

#ifndef QAT_LIB_TARGET_STAGES_H
#define QAT_LIB_TARGET_STAGES_H

#include "qat/Codegen/Architecture.h"
#include "qat/Codegen/EntryPoint.h"
#include "qat/Support/Signals.h"
#include "qat/Target/Compile.h"

#include "llvm/IR/Module.h"

namespace mlir::qat {

/// Optimizes `module`, and gives its object code or its assembly.
llvm::Expected<std::string>
emitMachineCode(llvm::Module &module, const TargetInfo &target, bool assembly);

/// Links one object into a shared library, with no tools or libraries at hand.
llvm::Expected<std::string> linkSharedLibrary(StringRef object,
                                              const TargetInfo &target);

std::string emitHeader(const EntryPoint &entryPoint, StringRef prefix);

/// A directory that is removed with all that it holds.
class ScratchDirectory {
public:
  ScratchDirectory() = default;
  ScratchDirectory(const ScratchDirectory &) = delete;
  ScratchDirectory &operator=(const ScratchDirectory &) = delete;
  ~ScratchDirectory();

  llvm::Error create();
  std::string getPath(StringRef file) const;

private:
  SignalDeferral deferral;
  SmallString<128> path;
};

} // namespace mlir::qat

#endif // QAT_LIB_TARGET_STAGES_H
