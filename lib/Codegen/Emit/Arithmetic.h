// Element arithmetic on scalars and vectors. Booleans are `i1` and halves are
// their bits; integers are signless, so a `ScalarType` travels beside them.

#ifndef QAT_LIB_CODEGEN_EMIT_ARITHMETIC_H
#define QAT_LIB_CODEGEN_EMIT_ARITHMETIC_H

#include "Emit/Emitter.h"
#include "qat/Dialect/Dialect.h"

namespace mlir::qat {

Value emitUnary(Emitter &e, UnaryKind kind, ScalarType type, Value input);
Value emitBinary(Emitter &e, BinaryKind kind, ScalarType type, Value lhs,
                 Value rhs);
Value emitCompare(Emitter &e, Predicate kind, ScalarType type, Value lhs,
                  Value rhs);
Value emitCast(Emitter &e, Value input, ScalarType from, ScalarType to);

/// A constant of `type`, in `lanes` lanes.
Value emitConstant(Emitter &e, ScalarType type, int64_t lanes, double value);

/// Adds `0.49999997` with the sign of `input`: truncating the result rounds
/// ties away from zero, exactly.
Value emitAwayBias(Emitter &e, Value input);

/// Rounds `f32` to `i32` with ties to even. On x86, NaN and whatever does not
/// fit give INT32_MIN; elsewhere they are undefined.
Value emitRoundToInt(Emitter &e, Value input);

/// Whether `emitSaturate` beats a plain truncation.
bool hasSaturatingPack(const TargetInfo &target, Value input);

/// Where `hasSaturatingPack` holds: converts `f32` to 8 or 16 bits, truncating
/// or with ties to even. NaN and whatever does not fit `i32` give 0.
Value emitNarrowOrZero(Emitter &e, Value input, bool truncates, ScalarType to);

/// Narrows `i32` to bytes, saturating.
Value emitSaturate(Emitter &e, Value input, bool isUnsigned);

/// Replaces the `math` functions under `root` that LLVM has no vector code for.
/// Those on `f32` become polynomials that give the same bits on every CPU.
void approximateMathFunctions(Operation *root);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_ARITHMETIC_H
