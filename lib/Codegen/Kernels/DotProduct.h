// How a layer multiplies and accumulates on a given CPU.

#ifndef QAT_LIB_CODEGEN_KERNELS_DOTPRODUCT_H
#define QAT_LIB_CODEGEN_KERNELS_DOTPRODUCT_H

#include "Emit/Emitter.h"

namespace mlir::qat {

/// Constant weights as a stack of `depth` by `columns` matrices.
struct Weights {
  /// Null unless `tensor` is a constant.
  static std::optional<Weights> read(Value tensor, int64_t depth,
                                     int64_t columns);

  bool fit(unsigned bits) const {
    return llvm::isIntN(bits, lowest) && llvm::isIntN(bits, highest);
  }
  ScalarType getNarrowestType() const {
    return fit(8)    ? ScalarType::I8
           : fit(16) ? ScalarType::I16
                     : ScalarType::I32;
  }

  /// For quantized weights these are the levels less their zero points.
  Tensor values;
  int64_t depth;
  int64_t columns;
  /// The extremes of quantized weights.
  int64_t lowest = 0;
  int64_t highest = 0;
};

/// Each lane of an accumulator gains the sum of `group` products per step.
///
/// Integer sums wrap, which is harmless: the type of the layer's result proves
/// that the whole sum fits. No instruction used here can saturate.
struct DotProduct {
  /// `layer` multiplies its first operand by `weights`, if those are constant.
  /// A depthwise layer has too few steps to gain from narrow sums. With
  /// `limitsSums`, the caller will keep to any `largestSum`.
  static DotProduct choose(const TargetInfo &target, Operation *layer,
                           const std::optional<Weights> &weights,
                           bool limitsSums = false);
  /// The same for a kernel that can take rows in pairs.
  static DotProduct chooseForTiles(const TargetInfo &target, Operation *layer,
                                   const std::optional<Weights> &weights);
  /// The same with no instruction that takes bytes.
  static DotProduct chooseWords(const TargetInfo &target, Operation *layer,
                                const std::optional<Weights> &weights);
  /// The most that the CPU can do, on whatever numbers suit it.
  static DotProduct getQuickest(const TargetInfo &target, bool ofFloats);

  int64_t getLanes(const TargetInfo &target) const {
    return target.getLanes(std::max<int64_t>(4, getByteSize(accumulator)));
  }
  /// The registers that a step needs beside its operands and accumulators.
  int64_t getTemporaries(const TargetInfo &target) const;

  /// Whether products are first summed in 16 bits.
  bool isNarrow() const { return instruction && instruction->emitNarrowPairs; }
  bool takesLanes() const { return instruction && instruction->takesLanes; }
  bool pairsRows() const { return instruction && instruction->pairsRows; }
  /// Whether the layer's stored input is already what the instruction takes.
  bool takesInputAsStored() const { return input == operand && shift == 0; }
  /// Converts stored input elements.
  Value emitOperand(Emitter &e, Value stored) const;
  /// `operands` and `weights` have `group` lanes for each lane of `sums`.
  Value emitStep(Emitter &e, Value sums, Value operands, Value weights) const;

  /// If it is narrow: adds products to 16-bit sums, or starts them from null,
  /// and adds those sums to the accumulators.
  Value emitNarrowStep(Emitter &e, Value narrowSums, Value operands,
                       Value weights) const;
  Value emitWiden(Emitter &e, Value sums, Value narrowSums) const;

  /// What each column's accumulator starts from, so that `shift` and the zero
  /// point cancel; null if that is zero throughout.
  Tensor getCorrections(const Weights &weights) const;

  /// Null for an ordinary multiply and add.
  std::optional<DotInstruction> instruction;
  int64_t group = 1;
  ScalarType input;
  ScalarType operand;
  /// The type in which the instruction takes weights.
  ScalarType weight;
  ScalarType accumulator;
  /// An operand is the stored input less `shift`.
  int64_t shift = 0;
  int64_t zeroPoint = 0;
  /// How many steps fit a 16-bit sum.
  int64_t narrowSteps = 1;
  /// Unless it is 0, the weights of one sign that share a 16-bit sum must not
  /// add up to a greater magnitude.
  int64_t largestSum = 0;
};

/// The time of one step of a tile, in slots of the multiplier. The tile loads
/// `rows` operands and `vectors` of weights, which cost more if they are far.
double countStepSlots(int64_t products, int64_t rows, int64_t vectors,
                      bool isFar = false);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_DOTPRODUCT_H
