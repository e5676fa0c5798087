// What kernels may ask of a CPU.

#ifndef QAT_LIB_CODEGEN_TARGETS_INSTRUCTIONSET_H
#define QAT_LIB_CODEGEN_TARGETS_INSTRUCTIONSET_H

#include "qat/Support/Tensor.h"

#include "mlir/IR/Value.h"

namespace mlir::qat {

class Emitter;

/// An instruction that adds `group` neighbouring products to each 32-bit lane.
struct DotInstruction {
  int64_t group;
  ScalarType operand;
  ScalarType weight;
  /// Whether a step needs no register for its products.
  bool accumulatesInPlace = false;
  /// Whether other vector work runs beside the steps at no cost.
  bool leavesUnitsIdle = false;

  /// Gives the new sums. Null if the instruction has only the two parts below.
  Value (*emitStep)(Emitter &e, Value sums, Value operands,
                    Value weights) = nullptr;
  /// Gives the sums of pairs of products in 16 bits, which must hold them.
  Value (*emitNarrowPairs)(Emitter &e, Value operands, Value weights) = nullptr;
  /// Adds pairs of 16-bit sums to the 32-bit ones.
  Value (*emitWiden)(Emitter &e, Value sums, Value narrowSums) = nullptr;
};

/// By itself this class describes a CPU with nothing special, for which kernels
/// are right but slow. A target overrides what it does better. An `emit`
/// function that follows a question is called only if the answer allows it.
class InstructionSet {
public:
  virtual ~InstructionSet() = default;

  // Products.

  /// The best first. A layer takes the first one that holds its numbers.
  virtual SmallVector<DotInstruction> getDotInstructions() const { return {}; }
  /// Whether one instruction multiplies and adds. For floats it is fused.
  virtual bool hasMultiplyAdd(ScalarType type) const { return false; }

  // Rounding and conversions.

  /// Rounds floats to whole numbers, with ties to even.
  virtual Value emitRoundEven(Emitter &e, Value input) const;
  /// Rounds `f32` to `i32` with ties to even. NaN and whatever does not fit
  /// give unspecified numbers.
  virtual Value emitRoundToInt(Emitter &e, Value input) const;

  /// Whether saturating to bytes beats a plain truncation.
  virtual bool hasSaturatingPack(int64_t lanes) const { return false; }
  /// Narrows `i32` to bytes, saturating.
  virtual Value emitSaturate(Emitter &e, Value input, bool isUnsigned) const;

  /// Whether a conversion to integers guards against NaN at no cost.
  virtual bool hasNarrowOrZero(int64_t lanes) const { return false; }
  /// Converts `f32` to 8 or 16 bits, truncating or with ties to even. NaN and
  /// whatever does not fit `i32` give 0.
  virtual Value emitNarrowOrZero(Emitter &e, Value input, bool truncates,
                                 ScalarType to) const;

  // Tables and shuffles.

  /// What it costs to look up a register of bytes in a table of 256.
  enum class Lookup {
    /// There is no instruction for it.
    LaneByLane,
    /// Less than a transcendental function.
    Slow,
    /// Less than any arithmetic.
    Fast
  };
  virtual Lookup getLookup() const { return Lookup::LaneByLane; }
  virtual Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                           Value indices) const;

  /// Whether interleaving and packing treat each 128 bits of a register apart.
  virtual bool shufflesWithin128Bits() const { return false; }

  // Memory.

  /// Whether a partial vector of any element type costs one instruction.
  virtual bool hasMasks() const { return false; }
  /// Whether stores past the caches pay.
  virtual bool hasStreamingStores() const { return false; }
  /// Lets other threads see what such stores wrote.
  virtual void emitStreamFence(Emitter &e) const;
};

/// `emitRoundEven` for a CPU that has no such instruction. LLVM would call
/// `roundevenf`, which musl and Bionic lack.
Value emitRoundEvenByAdding(Emitter &e, Value input);

/// A constant vector of `count` entries from `first`, repeated to fill `lanes`.
Value emitTableEntries(Emitter &e, ArrayRef<int8_t> entries, int64_t first,
                       int64_t count, int64_t lanes);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_TARGETS_INSTRUCTIONSET_H
