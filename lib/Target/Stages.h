// The stages between the LLVM dialect and the files that a user gets.

#ifndef QAT_LIB_TARGET_STAGES_H
#define QAT_LIB_TARGET_STAGES_H

#include "qat/Codegen/Architecture.h"
#include "qat/Codegen/EntryPoint.h"
#include "qat/Support/Signals.h"
#include "qat/Target/Compile.h"

#include "llvm/IR/Module.h"

namespace mlir::qat {

struct MachineCode {
  std::string bytes;
  /// The most that a call takes, with the system's libraries.
  int64_t stackBytes;
};

/// A model's code for one CPU.
struct CpuVersion {
  std::unique_ptr<llvm::Module> module;
  TargetInfo target;
};

/// Optimizes and consumes `versions`, and gives object code or assembly.
llvm::Expected<MachineCode>
emitMachineCode(MutableArrayRef<CpuVersion> versions, bool assembly);

/// Gives one module, whose exported functions call the first version that the
/// CPU can run. Each version must export `kCpuTestName`.
std::unique_ptr<llvm::Module>
joinVersions(MutableArrayRef<CpuVersion> versions);

/// Links one object into a shared library, with no tools or libraries at hand.
llvm::Expected<std::string> linkSharedLibrary(StringRef object,
                                              const TargetInfo &target);

/// Links one object into a module that imports nothing.
llvm::Expected<std::string> linkWebAssemblyModule(const MachineCode &object);

llvm::Expected<FlashUse> measureFlash(StringRef object);

/// Collects the size of each frame while `module` is compiled.
class StackMeter {
public:
  explicit StackMeter(llvm::Module &module);
  StackMeter(const StackMeter &) = delete;
  StackMeter &operator=(const StackMeter &) = delete;
  ~StackMeter();

  /// The deepest chain of calls, with what `linking` allows for libraries.
  int64_t getDeepest(const Linking &linking);

private:
  int64_t getDepth(const llvm::Function &function, const Linking &linking);

  llvm::Module &module;
  DenseMap<const llvm::Function *, int64_t> frames, depths;
};

/// Keeps what cannot end a comment or a string, start a line or form a
/// trigraph, and escapes the rest as in a URL.
void printName(raw_ostream &os, StringRef name);

std::string emitHeader(const Artifact &artifact, StringRef prefix);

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
