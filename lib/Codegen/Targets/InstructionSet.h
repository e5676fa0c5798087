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
  /// Whether it can take its operands from any lane of a register, so that one
  /// load serves several steps.
  bool takesLanes = false;
  /// Whether a register holds two rows of operands, two columns of weights, or
  /// their four sums by rows.
  bool pairsRows = false;

  /// Gives the new sums. Null if the instruction has only the two parts below.
  Value (*emitStep)(Emitter &e, Value sums, Value operands,
                    Value weights) = nullptr;
  /// Gives the sums of pairs of products in 16 bits, which must hold them.
  Value (*emitNarrowPairs)(Emitter &e, Value operands, Value weights) = nullptr;
  /// Adds pairs of 16-bit sums to the 32-bit ones.
  Value (*emitWiden)(Emitter &e, Value sums, Value narrowSums) = nullptr;
};

/// A loop over the depth of a small product, which holds each sum in a register
/// of its own. It is for CPUs with too few registers to leave that to LLVM.
///
/// The weights lie as `[step][column][group bytes]`. A byte is one code or,
/// with `nibbles`, two: then the low halves of a group come first in the depth.
struct TileLoop {
  static constexpr int64_t kMostRows = 4;

  int64_t getStepDepth() const { return nibbles ? 2 * group : group; }

  int64_t rows;
  int64_t columns;
  int64_t group;
  bool nibbles;
  bool hasSignedCodes;
  /// It has as many bytes as a stored element of the input.
  ScalarType operand;
  /// Operands lie in rows. With this, each four operands `a b c d` of a row
  /// become the words `a c` and `b d`, and the words of all rows take turns.
  bool takesPairs = false;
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
  /// One that `pairsRows`, and beats those where a product has several rows.
  virtual std::optional<DotInstruction> getMatrixInstruction() const {
    return std::nullopt;
  }
  /// Whether one instruction multiplies and adds. For floats it is fused.
  virtual bool hasMultiplyAdd(ScalarType type) const { return false; }

  /// Whether, without a dot product, 16-bit factors beat 32-bit ones.
  virtual bool hasWideningMultiply() const { return true; }
  /// Whether all loads of a step come first, so that each takes a register.
  virtual bool loadsAhead() const { return false; }

  /// The loop for a product of `rows` by `depth` operands, if the CPU has one.
  /// They have 16 bits if `isWide`, and otherwise 8.
  virtual std::optional<TileLoop> getTileLoop(int64_t rows, int64_t depth,
                                              bool isWide, bool nibbles) const {
    return std::nullopt;
  }
  /// Gives the sums, row by row; `tile` may have lost columns. The addresses
  /// are `index` values. It covers `depth` operands, in whole steps, of rows
  /// that are `rowLength` apart.
  virtual SmallVector<Value> emitTileLoop(Emitter &e, const TileLoop &tile,
                                          Value operands, Value weights,
                                          int64_t depth,
                                          int64_t rowLength) const;

  // Floats.

  /// Whether the runtime has made the CPU take denormals of `type` for zero: in
  /// the four basic operations and comparisons, or in any other.
  virtual bool flushesDenormals(ScalarType type, bool isBasic) const {
    return true;
  }
  /// Whether `f32` arithmetic calls a library.
  virtual bool emulatesFloats() const { return false; }
  /// Whether scalar code should requantize in integers.
  virtual bool prefersFixedPoint() const { return false; }

  // Rounding and conversions.

  /// Rounds floats to whole numbers, with ties to even.
  virtual Value emitRoundEven(Emitter &e, Value input) const;
  /// Rounds `f32` to `i32` with ties to even. NaN and whatever does not fit
  /// give unspecified numbers.
  virtual Value emitRoundToInt(Emitter &e, Value input) const;

  /// Like `emitRoundToInt` below a magnitude of 2^22. Any other number that
  /// fits `i32` gives one that is at least that large, with the same sign.
  virtual Value emitRoundToLevel(Emitter &e, Value input) const {
    return emitRoundToInt(e, input);
  }

  /// Whether saturating to bytes beats a plain truncation.
  virtual bool hasSaturatingPack(int64_t lanes) const { return false; }
  /// Narrows `i32` to bytes, saturating. By default it clamps and truncates.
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
  /// There are 16 or 256 `entries`. `indices` fill a register, or half of one
  /// if that is 16 bytes or more.
  virtual Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                           Value indices) const;

  /// Whether interleaving and packing treat each 128 bits of a register apart.
  virtual bool shufflesWithin128Bits() const { return false; }

  // Memory.

  /// Whether a partial vector of any element type costs one instruction.
  virtual bool hasMasks() const { return false; }
  /// The most lanes that one mask of a load or a store may have.
  virtual int64_t getWidestMask() const { return INT64_MAX; }
  /// Whether stores past the caches pay.
  virtual bool hasStreamingStores() const { return false; }
  /// Lets other threads see what such stores wrote.
  virtual void emitStreamFence(Emitter &e) const;
};

/// `emitRoundEven` for a CPU that has no such instruction. LLVM would call
/// `roundevenf`, which musl and Bionic lack.
Value emitRoundEvenByAdding(Emitter &e, Value input);

/// `emitRoundToLevel` for a CPU whose conversion is slow, or only truncates.
Value emitRoundToLevelByAdding(Emitter &e, Value input);

/// A memref of constant bytes, which is shared with any other of its module.
Value emitTableInMemory(Emitter &e, ArrayRef<int8_t> entries);

/// A constant vector of `count` entries from `first`, repeated to fill `lanes`.
Value emitTableEntries(Emitter &e, ArrayRef<int8_t> entries, int64_t first,
                       int64_t count, int64_t lanes);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_TARGETS_INSTRUCTIONSET_H
