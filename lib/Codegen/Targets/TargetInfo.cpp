// The registry of architectures, and the choice of a CPU.

#include "qat/Codegen/TargetInfo.h"

#include "Targets/InstructionSet.h"
#include "Targets/Targets.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::qat;

static SmallVector<const Architecture *> getArchitectures() {
  SmallVector<const Architecture *> all = {
      &getX86Architecture(), &getAArch64Architecture(), &getRiscVArchitecture(),
      &getWebAssemblyArchitecture()};
  all.append(getCortexMArchitectures());
  return all;
}

static llvm::Expected<const Architecture *>
findArchitecture(const llvm::Triple &triple, StringRef spelling) {
  SmallVector<std::string> known;
  for (const Architecture *architecture : getArchitectures()) {
    if (architecture->accepts(triple))
      return architecture;
    known.append(architecture->getTriples());
  }
  return llvm::createStringError("unsupported target '" + spelling +
                                 "'; use one of " + llvm::join(known, ", "));
}

TargetInfo::TargetInfo() : instructions(std::make_shared<InstructionSet>()) {}

llvm::Expected<TargetInfo>
TargetInfo::get(StringRef triple, StringRef cpu,
                std::optional<StringRef> featureString) {
  llvm::Triple host(llvm::sys::getProcessTriple());
  TargetInfo target;
  target.triple =
      triple.empty() ? host : llvm::Triple(llvm::Triple::normalize(triple));
  if (target.triple.getOSName().empty() && target.triple.isArch64Bit()) {
    target.triple.setOS(llvm::Triple::Linux);
    target.triple.setEnvironment(llvm::Triple::GNU);
  }
  if (llvm::Error error =
          findArchitecture(target.triple,
                           triple.empty() ? StringRef(host.str()) : triple)
              .moveInto(target.architecture))
    return error;

  if (cpu.contains(','))
    return llvm::createStringError(
        "the phases from 'loops' on are for one CPU, not for '" + cpu + "'");
  FailureOr<Architecture::Features> present;
  bool unnamed = cpu.empty() || cpu == "native";
  if (featureString) {
    target.cpu = cpu;
    present = Architecture::Features();
    for (StringRef feature : llvm::split(*featureString, ','))
      (*present)[feature.ltrim('+')] = true;
  } else if (unnamed && target.triple.getArch() == host.getArch()) {
    target.cpu = llvm::sys::getHostCPUName();
    present = llvm::sys::getHostCPUFeatures();
  } else {
    target.cpu = unnamed ? target.architecture->getBaselineCpu() : cpu;
    present = target.architecture->lookupFeatures(target.cpu);
  }
  if (failed(present))
    return llvm::createStringError("unknown CPU '" + cpu + "' for " +
                                   target.triple.getArchName());
  target.architecture->describe(target, *present);
  return target;
}

std::string TargetInfo::getFeatureString() const {
  SmallVector<std::string> names;
  for (const CpuFeature &feature : features)
    names.push_back(("+" + feature.name).str());
  return llvm::join(names, ",");
}
