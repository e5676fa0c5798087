// Cortex-M: its instructions, its CPUs and its back end.

#include "Targets/CortexM.h"

#include "Emit/Emitter.h"
#include "Targets/Targets.h"
#include "qat/Codegen/Runtime.inc"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// What all the CPUs of one triple have.
struct Profile {
  bool hasFpu() const { return triple.ends_with("hf"); }

  StringRef triple;
  /// The first is the baseline.
  SmallVector<StringRef> cpus;
  /// Options of a core, such as double precision, are left out.
  StringRef features;
  CortexMUnit unit;
};

class CortexMInstructions : public InstructionSet {
public:
  explicit CortexMInstructions(const Profile &profile)
      : unit(profile.unit), hasFpu(profile.hasFpu()) {}

  bool hasMultiplyAdd(ScalarType type) const override {
    return type == ScalarType::F32 && hasFpu;
  }
  std::optional<TileLoop> getTileLoop(int64_t rows, int64_t depth, bool isWide,
                                      bool nibbles) const override {
    return chooseCortexMTile(unit, rows, depth, isWide, nibbles);
  }
  SmallVector<Value> emitTileLoop(Emitter &e, const TileLoop &tile,
                                  Value operands, Value weights, int64_t depth,
                                  int64_t rowLength) const override {
    return emitCortexMTile(e, unit, tile, operands, weights, depth, rowLength);
  }

  bool flushesDenormals(ScalarType type, bool isBasic) const override {
    // Newlib's `floorf`, for one, works on the bits.
    return type == ScalarType::F32 && hasFpu && isBasic;
  }
  bool emulatesFloats() const override { return !hasFpu; }
  bool prefersFixedPoint() const override { return true; }

  Value emitRoundEven(Emitter &e, Value input) const override {
    if (unit == CortexMUnit::Helium && getElementTypeOrSelf(input).isF32())
      return InstructionSet::emitRoundEven(e, input);
    return emitRoundEvenByAdding(e, input);
  }
  Value emitRoundToLevel(Emitter &e, Value input) const override;
  bool hasSaturatingPack(int64_t lanes) const override {
    return unit == CortexMUnit::Helium && lanes > 1;
  }

  Lookup getLookup() const override { return Lookup::Fast; }
  Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                   Value indices) const override;

private:
  CortexMUnit unit;
  bool hasFpu;
};
} // namespace

Value CortexMInstructions::emitRoundToLevel(Emitter &e, Value input) const {
  int64_t lanes = getLaneCount(input);
  if (unit != CortexMUnit::Helium || lanes == 1)
    return emitRoundToLevelByAdding(e, input);
  SmallVector<Value> parts;
  Value isUnsigned = e.getInt(e.getI32Type(), 0);
  for (int64_t first = 0; first < lanes; first += 4)
    parts.push_back(e.callIntrinsic("arm.mve.vcvtn",
                                    e.getVectorType(e.getI32Type(), 4),
                                    {isUnsigned, e.slice(input, first, 4)}));
  return e.slice(e.concat(parts), 0, lanes);
}

/// Only Helium has vectors, and it gathers bytes.
Value CortexMInstructions::emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                                      Value indices) const {
  Type i32 = e.getI32Type();
  Value address = e.emit<arith::IndexCastOp>(
      i32, e.materialize(e.getAddress({emitTableInMemory(e, entries)}, 0)));
  Value table = e.emit<LLVM::IntToPtrOp>(
      LLVM::LLVMPointerType::get(e.getContext()), address);
  Value bits = e.getInt(i32, 8), shift = e.getInt(i32, 0);
  return e.callIntrinsic("arm.mve.vldr.gather.offset", indices.getType(),
                         {table, indices, bits, shift, e.getInt(i32, 1)});
}

/// LLVM 22 turns `splat > x` into Helium's `x < splat`, which holds for NaN.
static void hideSplatsFromComparisons(llvm::Function &function) {
  for (llvm::Instruction &instruction : llvm::instructions(function)) {
    if (!isa<llvm::FCmpInst>(instruction) ||
        !instruction.getType()->isVectorTy())
      continue;
    llvm::IRBuilder<> builder(&instruction);
    for (llvm::Use &operand : instruction.operands())
      operand = builder.CreateArithmeticFence(operand, operand->getType());
  }
}

namespace {
class CortexMArchitecture : public Architecture {
public:
  CortexMArchitecture(Profile profile) : profile(std::move(profile)) {}

  bool accepts(const llvm::Triple &triple) const override {
    llvm::Triple own(llvm::Triple::normalize(profile.triple));
    return triple.getArch() == own.getArch() &&
           triple.getSubArch() == own.getSubArch() &&
           triple.getOS() == own.getOS() &&
           triple.getEnvironment() == own.getEnvironment();
  }
  SmallVector<std::string> getTriples() const override {
    return {profile.triple.str()};
  }
  StringRef getBaselineCpu() const override { return profile.cpus.front(); }
  FailureOr<Features> lookupFeatures(StringRef cpu) const override {
    if (!llvm::is_contained(profile.cpus, cpu))
      return failure();
    return Features();
  }

  void describe(TargetInfo &target, const Features &) const override {
    target.vectorBytes = profile.unit == CortexMUnit::Helium ? 16 : 0;
    target.vectorRegisters = profile.unit == CortexMUnit::Thumb1 ? 5 : 8;
    target.hasThreads = false;
    target.hasLittleMemory = true;
    target.instructions = std::make_shared<CortexMInstructions>(profile);
  }

  std::string getRuntimeSource() const override {
    return std::string(kAloneSource) +
           (profile.hasFpu() ? kCortexMFpuSource : kNoFloatModeSource);
  }

  void initializeBackEnd() const override {
    LLVMInitializeARMTargetInfo();
    LLVMInitializeARMTarget();
    LLVMInitializeARMTargetMC();
    LLVMInitializeARMAsmPrinter();
    LLVMInitializeARMAsmParser();
  }
  Machine getMachine(const TargetInfo &target) const override {
    return {target.cpu, profile.features.str()};
  }
  void prepare(llvm::Function &function, bool) const override {
    // That would take registers which the loops of tiles need.
    function.addFnAttr("no-realign-stack");
    // Tests of a float's bits must not turn back into calls.
    if (!profile.hasFpu())
      function.addFnAttr(llvm::Attribute::NoImplicitFloat);
    if (profile.unit == CortexMUnit::Helium)
      hideSplatsFromComparisons(function);
  }
  Linking getLinking(const llvm::Triple &) const override {
    // Newlib keeps large arrays on the stack to reduce the argument of `sin`.
    return {Linking::Product::None, "-lm", /*mathStackBytes=*/1280,
            /*plainStackBytes=*/192};
  }

private:
  Profile profile;
};
} // namespace

SmallVector<const Architecture *> qat::getCortexMArchitectures() {
  static const CortexMArchitecture architectures[] = {
      Profile{"thumbv6m-none-eabi",
              {"cortex-m0", "cortex-m0plus"},
              "+soft-float,+strict-align",
              CortexMUnit::Thumb1},
      Profile{"thumbv7m-none-eabi",
              {"cortex-m3"},
              "+soft-float",
              CortexMUnit::Thumb2},
      Profile{"thumbv7em-none-eabi",
              {"cortex-m4", "cortex-m7"},
              "+soft-float,-fpregs",
              CortexMUnit::Dsp},
      Profile{"thumbv7em-none-eabihf",
              {"cortex-m4", "cortex-m7"},
              "-fp64",
              CortexMUnit::Dsp},
      Profile{"thumbv8.1m.main-none-eabihf",
              {"cortex-m55", "cortex-m85"},
              "+mve.fp,-fp64",
              CortexMUnit::Helium}};
  return llvm::map_to_vector(
      architectures,
      [](const Architecture &one) -> const Architecture * { return &one; });
}
