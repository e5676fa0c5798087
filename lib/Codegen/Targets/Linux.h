// What the architectures that run Linux share.

#ifndef QAT_LIB_CODEGEN_TARGETS_LINUX_H
#define QAT_LIB_CODEGEN_TARGETS_LINUX_H

#include "qat/Codegen/Architecture.h"

namespace mlir::qat {

/// A 64-bit architecture with POSIX threads and ELF libraries, under glibc,
/// musl or Android's Bionic.
class LinuxArchitecture : public Architecture {
public:
  /// `cpuSource` is the architecture's own file of the runtime.
  LinuxArchitecture(llvm::Triple::ArchType arch, uint16_t elfMachine,
                    StringRef cpuSource)
      : arch(arch), elfMachine(elfMachine), cpuSource(cpuSource) {}

  bool accepts(const llvm::Triple &triple) const override;
  SmallVector<std::string> getTriples() const override;
  std::string getRuntimeSource() const override;
  Machine getMachine(const TargetInfo &) const override {
    return {getBaselineCpu().str(), "", llvm::Reloc::PIC_, "",
            /*flushesDenormals=*/true};
  }
  void prepare(llvm::Function &function, bool ofModel) const override;
  Linking getLinking(const llvm::Triple &triple) const override;

private:
  llvm::Triple::ArchType arch;
  uint16_t elfMachine;
  StringRef cpuSource;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_TARGETS_LINUX_H
