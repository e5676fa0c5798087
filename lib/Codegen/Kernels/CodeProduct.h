// How an input meets the codes of a packed matrix on a given CPU.

#ifndef QAT_LIB_CODEGEN_KERNELS_CODEPRODUCT_H
#define QAT_LIB_CODEGEN_KERNELS_CODEPRODUCT_H

#include "Kernels/PackedMatrix.h"

namespace mlir::qat {

/// Codes are unsigned and the input is made signed, so unpacking subtracts
/// nothing. With `x` the input less its zero point,
/// `sum(x * level) = sum(x * code) + lowest * sum(x)`, and the last term is
/// found once for each row. Integer sums wrap, and the whole sum fits.
struct CodeProduct {
  static CodeProduct choose(const TargetInfo &target, Value input,
                            const PackedMatrix &matrix);

  bool isFloat() const { return operand == ScalarType::F32; }
  bool isNarrow() const { return instruction && instruction->emitNarrowPairs; }
  /// Where `x` does not fit an operand, the zero point is multiplied like one
  /// more row, whose sums are taken from those of the others.
  bool hasZeroRow() const { return shift != zeroPoint; }
  int64_t getStepsPerChunk() const { return PackedMatrix::kChunk / group; }

  /// Adds products to `sums`, which have 16 bits if `narrow`.
  Value emitStep(Emitter &e, Value sums, Value operands, Value weights,
                 bool narrow) const;

  /// Null for an ordinary multiply and add.
  std::optional<DotInstruction> instruction;
  int64_t group = 1;
  /// The type of both factors.
  ScalarType operand = ScalarType::I32;
  /// An operand is the stored input less `shift`.
  int64_t shift = 0;
  int64_t zeroPoint = 0;
  /// Taken from each code, where the instruction has no unsigned side.
  int64_t codeShift = 0;
  /// How many steps fit a 16-bit sum.
  int64_t narrowSteps = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_CODEPRODUCT_H
