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

void LinuxArchitecture::addAttributes(llvm::Function &function, bool) const {
  // A large frame must not step over the guard page below the stack.
  function.addFnAttr("probe-stack", "inline-asm");
}

Linking LinuxArchitecture::getLinking(const Triple &triple) const {
  // Bionic's threads are in its libc, and some devices have pages of 16 KiB.
  if (triple.isAndroid())
    return {
        "-lm", elfMachine, {"libm.so", "libc.so"}, {"-zmax-page-size=16384"}};
  if (triple.isMusl())
    return {"-lm -lpthread", elfMachine, {"libc.so"}, {}};
  return {"-lm -lpthread",
          elfMachine,
          {"libm.so.6", "libpthread.so.0", "libc.so.6"},
          {}};
}
