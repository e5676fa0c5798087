#include "qat/Codegen/TargetInfo.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"

using namespace mlir;
using namespace mlir::qat;

// The words are ECX of CPUID leaf 1, EBX and ECX of leaf 7, and EAX of
// leaf 7.1.
static constexpr CpuFeature kX86Features[] = {
    {"sse3", 0, 0},      {"ssse3", 0, 9},      {"fma", 0, 12},
    {"sse4.1", 0, 19},   {"sse4.2", 0, 20},    {"avx", 0, 28},
    {"f16c", 0, 29},     {"avx2", 1, 5},       {"bmi2", 1, 8},
    {"avx512f", 1, 16},  {"avx512dq", 1, 17},  {"avx512bw", 1, 30},
    {"avx512vl", 1, 31}, {"avx512vbmi", 2, 1}, {"avx512vnni", 2, 11},
    {"avxvnni", 3, 4}};

// The word is AT_HWCAP.
static constexpr CpuFeature kAArch64Features[] = {{"dotprod", 0, 20}};

static FailureOr<llvm::StringMap<bool>>
lookupFeatures(const TargetInfo &target) {
  llvm::StringMap<bool> features;
  if (target.isX86()) {
    if (llvm::X86::parseArchX86(target.cpu, /*Only64Bit=*/true) ==
        llvm::X86::CK_None)
      return failure();
    SmallVector<StringRef> names;
    llvm::X86::getFeaturesForCPU(target.cpu, names);
    for (StringRef name : names) {
      features[name] = true;
      llvm::X86::updateImpliedFeatures(name, true, features);
    }
    return features;
  }
  std::optional<llvm::AArch64::CpuInfo> cpu =
      llvm::AArch64::parseCpu(target.cpu);
  if (!cpu)
    return failure();
  features["dotprod"] =
      cpu->getImpliedExtensions().test(llvm::AArch64::AEK_DOTPROD);
  return features;
}

llvm::Expected<TargetInfo>
TargetInfo::get(StringRef triple, StringRef cpu,
                std::optional<StringRef> featureString) {
  llvm::Triple host(llvm::sys::getProcessTriple());
  TargetInfo target;
  target.triple =
      triple.empty() ? host : llvm::Triple(llvm::Triple::normalize(triple));
  if (target.triple.getOSName().empty()) {
    target.triple.setOS(llvm::Triple::Linux);
    target.triple.setEnvironment(llvm::Triple::GNU);
  }
  if (!(target.isX86() || target.isAArch64()) || !target.triple.isOSLinux() ||
      target.triple.isX32())
    return llvm::createStringError(
        "unsupported target '" + triple +
        "'; use x86_64-linux-gnu or aarch64-linux-gnu");

  FailureOr<llvm::StringMap<bool>> present;
  bool unnamed = cpu.empty() || cpu == "native";
  if (featureString) {
    target.cpu = cpu;
    present = llvm::StringMap<bool>();
    for (StringRef feature : llvm::split(*featureString, ','))
      (*present)[feature.ltrim('+')] = true;
  } else if (unnamed && target.triple.getArch() == host.getArch()) {
    target.cpu = llvm::sys::getHostCPUName();
    present = llvm::sys::getHostCPUFeatures();
  } else {
    target.cpu = unnamed ? target.getBaselineCpu() : cpu;
    present = lookupFeatures(target);
  }
  if (failed(present))
    return llvm::createStringError("unknown CPU '" + cpu + "' for " +
                                   target.triple.getArchName());

  bool hasAvx512 = present->lookup("avx512bw") && present->lookup("avx512vl") &&
                   present->lookup("avx512dq");
  for (const CpuFeature &feature :
       target.isX86() ? ArrayRef<CpuFeature>(kX86Features) : kAArch64Features)
    if (present->lookup(feature.name) &&
        (hasAvx512 || !feature.name.starts_with("avx512")))
      target.features.push_back(feature);
  target.vectorBytes = hasAvx512 ? 64 : target.has("avx2") ? 32 : 16;
  target.vectorRegisters = hasAvx512 || target.isAArch64() ? 32 : 16;
  return target;
}

bool TargetInfo::has(StringRef feature) const {
  return llvm::any_of(features, [&](const CpuFeature &candidate) {
    return candidate.name == feature;
  });
}

StringRef TargetInfo::getBaselineCpu() const {
  return isX86() ? "x86-64" : "generic";
}

std::string TargetInfo::getFeatureString() const {
  SmallVector<std::string> names;
  for (const CpuFeature &feature : features)
    names.push_back(("+" + feature.name).str());
  return llvm::join(names, ",");
}
