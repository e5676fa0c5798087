// WebAssembly with 128-bit SIMD: its instructions and its back end.

#include "Emit/Emitter.h"
#include "Targets/Targets.h"
#include "qat/Codegen/Runtime.inc"

#include "llvm/Support/TargetSelect.h"

using namespace mlir;
using namespace mlir::qat;

static Value emitDot(Emitter &e, Value sums, Value operands, Value weights) {
  return e.emit<arith::AddIOp>(
      sums, e.callIntrinsic("wasm.dot", sums.getType(), {operands, weights}));
}

namespace {
/// Relaxed SIMD is left out, since its results differ between machines.
class WebAssemblyInstructions : public InstructionSet {
public:
  SmallVector<DotInstruction> getDotInstructions() const override {
    return {DotInstruction{.group = 2,
                           .operand = ScalarType::I16,
                           .weight = ScalarType::I16,
                           .emitStep = emitDot}};
  }

  /// That is how V8 schedules them.
  bool loadsAhead() const override { return true; }

  bool flushesDenormals(ScalarType, bool) const override { return false; }

  /// On x86 an engine takes several instructions to convert with saturation.
  Value emitRoundToLevel(Emitter &e, Value input) const override {
    return emitRoundToLevelByAdding(e, input);
  }
  bool hasSaturatingPack(int64_t lanes) const override { return lanes > 1; }
  Value emitSaturate(Emitter &e, Value input, bool isUnsigned) const override;

  /// LLVM 22 swaps the halves of a mask that takes several registers.
  int64_t getWidestMask() const override { return 16; }

  Lookup getLookup() const override { return Lookup::Slow; }
  /// A swizzle reads 16 entries, and gives zero for any index beyond them.
  Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                   Value indices) const override {
    Type type = indices.getType();
    Value result = e.getInt(type, 0);
    for (int64_t first = 0; first < std::ssize(entries); first += 16) {
      Value part = emitTableEntries(e, entries, first, 16, 16);
      result = e.emit<arith::OrIOp>(
          result, e.callIntrinsic("wasm.swizzle", type, {part, indices}));
      indices = e.emit<arith::SubIOp>(indices, e.getInt(type, 16));
    }
    return result;
  }
};
} // namespace

Value WebAssemblyInstructions::emitSaturate(Emitter &e, Value input,
                                            bool isUnsigned) const {
  int64_t lanes = getLaneCount(input);
  auto narrow = [&](int64_t first) {
    Value low = e.slice(input, first, 4);
    Value high = first + 4 < lanes ? e.slice(input, first + 4, 4) : low;
    return e.callIntrinsic("wasm.narrow.signed",
                           e.getVectorType(e.getI16Type(), 8), {low, high});
  };
  SmallVector<Value> parts;
  for (int64_t first = 0; first < lanes; first += 16) {
    Value low = narrow(first);
    Value high = first + 8 < lanes ? narrow(first + 8) : low;
    parts.push_back(e.callIntrinsic(
        isUnsigned ? "wasm.narrow.unsigned" : "wasm.narrow.signed",
        e.getVectorType(e.getI8Type(), 16), {low, high}));
  }
  return e.slice(e.concat(parts), 0, lanes);
}

namespace {
class WebAssemblyArchitecture : public Architecture {
public:
  bool accepts(const llvm::Triple &triple) const override {
    return triple.getArch() == llvm::Triple::wasm32 &&
           (triple.isOSWASI() || triple.getOSName().empty() ||
            triple.getOSName() == "unknown");
  }
  SmallVector<std::string> getTriples() const override {
    return {"wasm32-wasi"};
  }
  StringRef getBaselineCpu() const override { return "generic"; }
  FailureOr<Features> lookupFeatures(StringRef cpu) const override {
    if (cpu != getBaselineCpu())
      return failure();
    return Features();
  }

  void describe(TargetInfo &target, const Features &) const override {
    target.vectorBytes = 16;
    // An engine on x86 keeps one of the 16 for itself.
    target.vectorRegisters = 15;
    target.hasThreads = false;
    target.instructions = std::make_shared<WebAssemblyInstructions>();
  }

  std::string getRuntimeSource() const override {
    return std::string(kAloneSource) + kNoFloatModeSource;
  }

  void initializeBackEnd() const override {
    LLVMInitializeWebAssemblyTargetInfo();
    LLVMInitializeWebAssemblyTarget();
    LLVMInitializeWebAssemblyTargetMC();
    LLVMInitializeWebAssemblyAsmPrinter();
  }
  Machine getMachine(const TargetInfo &) const override {
    // Every engine that has SIMD has the others.
    return {"mvp", "+simd128,+bulk-memory,+bulk-memory-opt,+mutable-globals,"
                   "+nontrapping-fptoint,+sign-ext"};
  }
  Linking getLinking(const llvm::Triple &) const override {
    return {Linking::Product::WebAssemblyModule, "-lm", /*mathStackBytes=*/2048,
            /*plainStackBytes=*/256};
  }
};
} // namespace

const Architecture &qat::getWebAssemblyArchitecture() {
  static const WebAssemblyArchitecture architecture;
  return architecture;
}
