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

// The words are AT_HWCAP and AT_HWCAP2.
static constexpr CpuFeature kDotProduct = {"dotprod", 0, 20};
static constexpr CpuFeature kMatrixProduct = {"i8mm", 1, 13};

static Value emitSdot(Emitter &e, Value sums, Value operands, Value weights) {
  return e.callIntrinsic("aarch64.neon.sdot", sums.getType(),
                         {sums, weights, operands});
}

static Value emitUsmmla(Emitter &e, Value sums, Value operands, Value weights) {
  return e.callIntrinsic("aarch64.neon.usmmla", sums.getType(),
                         {sums, operands, weights});
}

namespace {
class AArch64Instructions : public InstructionSet {
public:
  AArch64Instructions(bool hasSdot, bool hasI8mm)
      : hasSdot(hasSdot), hasI8mm(hasI8mm) {}

  SmallVector<DotInstruction> getDotInstructions() const override {
    if (!hasSdot)
      return {};
    return {DotInstruction{.group = 4,
                           .operand = ScalarType::I8,
                           .weight = ScalarType::I8,
                           .accumulatesInPlace = true,
                           .takesLanes = true,
                           .emitStep = emitSdot}};
  }
  std::optional<DotInstruction> getMatrixInstruction() const override {
    if (!hasI8mm)
      return std::nullopt;
    return DotInstruction{.group = 8,
                          .operand = ScalarType::U8,
                          .weight = ScalarType::I8,
                          .accumulatesInPlace = true,
                          .pairsRows = true,
                          .emitStep = emitUsmmla};
  }
  bool hasMultiplyAdd(ScalarType) const override { return true; }

  Lookup getLookup() const override { return Lookup::Fast; }
  /// `tbx` reads 64 entries, and keeps the lanes whose index lies beyond them.
  Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                   Value indices) const override {
    Type type = indices.getType();
    if (entries.size() == 16)
      return e.callIntrinsic(
          "aarch64.neon.tbl1", type,
          {emitTableEntries(e, entries, 0, 16, 16), indices});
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
  bool hasSdot, hasI8mm;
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
    features[kMatrixProduct.name] =
        info->getImpliedExtensions().test(llvm::AArch64::AEK_I8MM);
    return features;
  }

  void describe(TargetInfo &target, const Features &present) const override {
    for (const CpuFeature &feature : {kDotProduct, kMatrixProduct})
      if (present.lookup(feature.name))
        target.features.push_back(feature);
    target.vectorBytes = 16;
    target.vectorRegisters = 32;
    target.instructions = std::make_shared<AArch64Instructions>(
        present.lookup(kDotProduct.name), present.lookup(kMatrixProduct.name));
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
