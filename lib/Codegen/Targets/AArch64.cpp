// AArch64: its instructions, its CPUs and its back end.

#include "Emit/Emitter.h"
#include "Targets/Linux.h"
#include "Targets/Targets.h"
#include "qat/Codegen/Runtime.inc"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/AArch64TargetParser.h"

using namespace mlir;
using namespace mlir::qat;

// The word is AT_HWCAP.
static constexpr CpuFeature kDotProduct = {"dotprod", 0, 20};

static Value emitSdot(Emitter &e, Value sums, Value operands, Value weights) {
  return e.callIntrinsic("aarch64.neon.sdot", sums.getType(),
                         {sums, weights, operands});
}

namespace {
class AArch64Instructions : public InstructionSet {
public:
  explicit AArch64Instructions(bool hasSdot) : hasSdot(hasSdot) {}

  SmallVector<DotInstruction> getDotInstructions() const override {
    if (!hasSdot)
      return {};
    return {DotInstruction{.group = 4,
                           .operand = ScalarType::I8,
                           .weight = ScalarType::I8,
                           .accumulatesInPlace = true,
                           .emitStep = emitSdot}};
  }
  bool hasMultiplyAdd(ScalarType) const override { return true; }

  Lookup getLookup() const override { return Lookup::Fast; }
  /// `tbx` reads 64 entries, and keeps the lanes whose index lies beyond them.
  Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                   Value indices) const override {
    Type type = indices.getType();
    Value result = e.getInt(type, 0);
    for (int64_t first = 0; first < std::ssize(entries); first += 64) {
      SmallVector<Value> operands = {result};
      for (int64_t part = first; part < first + 64; part += 16)
        operands.push_back(emitTableEntries(e, entries, part, 16, 16));
      operands.push_back(e.emit<arith::SubIOp>(indices, e.getInt(type, first)));
      result = e.callIntrinsic("aarch64.neon.tbx4", type, operands);
    }
    return result;
  }

private:
  bool hasSdot;
};

class AArch64Architecture : public LinuxArchitecture {
public:
  AArch64Architecture()
      : LinuxArchitecture(llvm::Triple::aarch64, llvm::ELF::EM_AARCH64,
                          kAArch64Source) {}

  StringRef getBaselineCpu() const override { return "generic"; }

  FailureOr<Features> lookupFeatures(StringRef cpu) const override {
    std::optional<llvm::AArch64::CpuInfo> info = llvm::AArch64::parseCpu(cpu);
    if (!info)
      return failure();
    Features features;
    features[kDotProduct.name] =
        info->getImpliedExtensions().test(llvm::AArch64::AEK_DOTPROD);
    return features;
  }

  void describe(TargetInfo &target, const Features &present) const override {
    bool hasSdot = present.lookup(kDotProduct.name);
    if (hasSdot)
      target.features.push_back(kDotProduct);
    target.vectorBytes = 16;
    target.vectorRegisters = 32;
    target.instructions = std::make_shared<AArch64Instructions>(hasSdot);
  }

  void initializeBackEnd() const override {
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
  }
};
} // namespace

const Architecture &qat::getAArch64Architecture() {
  static const AArch64Architecture architecture;
  return architecture;
}
