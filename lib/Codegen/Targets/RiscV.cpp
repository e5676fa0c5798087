// 64-bit RISC-V: its instructions, its CPUs and its back end.

#include "Targets/InstructionSet.h"
#include "Targets/Linux.h"
#include "Targets/Targets.h"
#include "qat/Codegen/Runtime.inc"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/RISCVTargetParser.h"

using namespace mlir;
using namespace mlir::qat;

// The words are AT_HWCAP, and the sizes that a vector register reaches.
static constexpr CpuFeature kVectorExtension = {"v", 0, 21};
static constexpr CpuFeature kWideVectors = {"zvl256b", 1, 5};

namespace {
class RiscVInstructions : public InstructionSet {
public:
  bool hasMultiplyAdd(ScalarType) const override { return true; }
  /// LLVM takes a factor straight from a scalar register only at full width.
  bool hasWideningMultiply() const override { return false; }
  bool flushesDenormals(ScalarType, bool) const override { return false; }
  Value emitRoundToLevel(Emitter &e, Value input) const override {
    return emitRoundToLevelByAdding(e, input);
  }
};

class RiscVArchitecture : public LinuxArchitecture {
public:
  RiscVArchitecture()
      : LinuxArchitecture(llvm::Triple::riscv64, llvm::ELF::EM_RISCV,
                          kRiscVSource) {}

  StringRef getBaselineCpu() const override { return "generic-rv64"; }

  FailureOr<Features> lookupFeatures(StringRef cpu) const override {
    if (!llvm::RISCV::parseCPU(cpu, /*IsRV64=*/true))
      return failure();
    SmallVector<std::string> names;
    llvm::RISCV::getFeaturesForCPU(cpu, names);
    Features features;
    for (const std::string &name : names)
      features[name] = true;
    return features;
  }

  void describe(TargetInfo &target, const Features &present) const override {
    target.vectorRegisters = 32;
    target.instructions = std::make_shared<RiscVInstructions>();
    if (!present.lookup(kVectorExtension.name))
      return;
    target.features.push_back(kVectorExtension);
    target.vectorBytes = 16;
    if (present.lookup(kWideVectors.name)) {
      target.features.push_back(kWideVectors);
      target.vectorBytes = 32;
    }
  }

  void initializeBackEnd() const override {
    LLVMInitializeRISCVTargetInfo();
    LLVMInitializeRISCVTarget();
    LLVMInitializeRISCVTargetMC();
    LLVMInitializeRISCVAsmPrinter();
    LLVMInitializeRISCVAsmParser();
  }

  /// RV64GC, which every distribution assumes.
  Machine getMachine(const TargetInfo &) const override {
    return {getBaselineCpu().str(), "+m,+a,+f,+d,+c,+zicsr,+zifencei",
            llvm::Reloc::PIC_, "lp64d"};
  }
};
} // namespace

const Architecture &qat::getRiscVArchitecture() {
  static const RiscVArchitecture architecture;
  return architecture;
}
