// x86-64: its CPUs and its back end.

#include "Targets/InstructionSet.h"
#include "Targets/Linux.h"
#include "Targets/Targets.h"
#include "qat/Codegen/Runtime.inc"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/IR/Function.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/X86TargetParser.h"

using namespace mlir;
using namespace mlir::qat;

// The words are ECX of CPUID leaf 1, EBX and ECX of leaf 7, and EAX of
// leaf 7.1.
static constexpr CpuFeature kFeatures[] = {
    {"sse3", 0, 0},      {"ssse3", 0, 9},      {"fma", 0, 12},
    {"sse4.1", 0, 19},   {"sse4.2", 0, 20},    {"avx", 0, 28},
    {"f16c", 0, 29},     {"avx2", 1, 5},       {"bmi2", 1, 8},
    {"avx512f", 1, 16},  {"avx512dq", 1, 17},  {"avx512bw", 1, 30},
    {"avx512vl", 1, 31}, {"avx512vbmi", 2, 1}, {"avx512vnni", 2, 11},
    {"avxvnni", 3, 4}};

namespace {
class X86Architecture : public LinuxArchitecture {
public:
  X86Architecture()
      : LinuxArchitecture(llvm::Triple::x86_64, llvm::ELF::EM_X86_64,
                          kX86Source) {}

  StringRef getBaselineCpu() const override { return "x86-64"; }

  FailureOr<Features> lookupFeatures(StringRef cpu) const override {
    if (llvm::X86::parseArchX86(cpu, /*Only64Bit=*/true) == llvm::X86::CK_None)
      return failure();
    SmallVector<StringRef> names;
    llvm::X86::getFeaturesForCPU(cpu, names);
    Features features;
    for (StringRef name : names) {
      features[name] = true;
      llvm::X86::updateImpliedFeatures(name, true, features);
    }
    return features;
  }

  void describe(TargetInfo &target, const Features &present) const override {
    bool hasAvx512 = present.lookup("avx512bw") && present.lookup("avx512vl") &&
                     present.lookup("avx512dq");
    for (const CpuFeature &feature : kFeatures)
      if (present.lookup(feature.name) &&
          (hasAvx512 || !feature.name.starts_with("avx512")))
        target.features.push_back(feature);
    target.vectorBytes = hasAvx512 ? 64 : present.lookup("avx2") ? 32 : 16;
    target.vectorRegisters = hasAvx512 ? 32 : 16;
    target.instructions = createX86Instructions(target.features);
  }

  void initializeBackEnd() const override {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
  }

  void prepare(llvm::Function &function, bool ofModel) const override {
    LinuxArchitecture::prepare(function, ofModel);
    if (ofModel)
      function.addFnAttr("prefer-vector-width", "512");
  }
};
} // namespace

const Architecture &qat::getX86Architecture() {
  static const X86Architecture architecture;
  return architecture;
}
