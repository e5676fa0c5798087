#include "Targets/Linux.h"

#include "qat/Codegen/Runtime.inc"

#include "llvm/IR/Function.h"

using namespace mlir;
using namespace mlir::qat;

using llvm::Triple;

static constexpr Triple::EnvironmentType kEnvironments[] = {
    Triple::GNU, Triple::Musl, Triple::Android};

bool LinuxArchitecture::accepts(const Triple &triple) const {
  // Some distributions name no C library, and mean glibc.
  return triple.getArch() == arch && triple.isOSLinux() &&
         (triple.getEnvironmentName().empty() ||
          llvm::is_contained(kEnvironments, triple.getEnvironment()));
}

SmallVector<std::string> LinuxArchitecture::getTriples() const {
  SmallVector<std::string> triples;
  for (Triple::EnvironmentType environment : kEnvironments)
    triples.push_back((Triple::getArchTypeName(arch) + "-linux-" +
                       Triple::getEnvironmentTypeName(environment))
                          .str());
  return triples;
}

std::string LinuxArchitecture::getRuntimeSource() const {
  return (kPoolSource + cpuSource).str();
}

void LinuxArchitecture::prepare(llvm::Function &function, bool) const {
  // A large frame must not step over the guard page below the stack.
  function.addFnAttr("probe-stack", "inline-asm");
}

Linking LinuxArchitecture::getLinking(const Triple &triple) const {
  // The loader may bind a function on its first call, and saves all registers.
  constexpr int64_t kLibraryStackBytes = 16 << 10;
  Linking linking{Linking::Product::SharedLibrary, "-lm -lpthread",
                  kLibraryStackBytes, kLibraryStackBytes, elfMachine};
  if (triple.isAndroid()) {
    // Bionic's threads are in its libc, and some devices have pages of 16 KiB.
    linking.programFlags = "-lm";
    linking.libraries = {"libm.so", "libc.so"};
    linking.libraryFlags = {"-zmax-page-size=16384"};
  } else if (triple.isMusl()) {
    linking.libraries = {"libc.so"};
  } else {
    linking.libraries = {"libm.so.6", "libpthread.so.0", "libc.so.6"};
  }
  return linking;
}
