// The one description of a CPU that kernels are chosen from.

#ifndef QAT_CODEGEN_TARGETINFO_H
#define QAT_CODEGEN_TARGETINFO_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/TargetParser/Triple.h"

#include <memory>
#include <string>
#include <vector>

namespace mlir::qat {

class Architecture;
class InstructionSet;

/// An instruction set extension, and where a program finds out about it: a bit
/// of one of the words that the runtime's `qat.read_cpu` gives.
struct CpuFeature {
  StringLiteral name;
  unsigned word;
  unsigned bit;
};

/// Where sizes have 32 bits, any number from this one on counts as too large.
constexpr int64_t kNarrowSizeLimit = 1 << 30;

struct TargetInfo {
  /// Describes scalar code in upstream's dialects, which has no architecture.
  TargetInfo();

  /// An empty triple is the host's. An empty CPU, or `native`, is the host's
  /// CPU, or the baseline of another architecture. A `featureString` replaces
  /// the CPU's own features.
  static llvm::Expected<TargetInfo>
  get(StringRef triple, StringRef cpu,
      std::optional<StringRef> featureString = std::nullopt);

  /// What the runtime, the back end and the linker ask.
  const Architecture *architecture = nullptr;
  /// What kernels ask.
  std::shared_ptr<const InstructionSet> instructions;

  llvm::Triple triple;
  std::string cpu;
  /// The only extensions that generated code uses, and so all that it tests.
  std::vector<CpuFeature> features;

  /// Zero asks for scalar code.
  int64_t vectorBytes = 0;
  int64_t vectorRegisters = 16;
  /// How many totals a sum of floats keeps, which decides how it is rounded.
  int64_t floatSumLanes = 64;

  /// Without threads a kernel takes all its tasks at once, and never waits.
  bool hasThreads = true;
  /// Whether flash and RAM are counted in kilobytes. Scratch memory is then
  /// scarce, never on the stack, and constants are padded by little.
  bool hasLittleMemory = false;

  /// The width of a pointer, and of `index`.
  unsigned getSizeBits() const { return triple.isArch32Bit() ? 32 : 64; }

  /// How many elements of a size fill a register; 1 in scalar code.
  int64_t getLanes(int64_t elementBytes = 4) const {
    return std::max<int64_t>(1, vectorBytes / elementBytes);
  }

  /// `features` as LLVM spells them.
  std::string getFeatureString() const;
};

} // namespace mlir::qat

#endif // QAT_CODEGEN_TARGETINFO_H
