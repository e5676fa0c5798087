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

/// Replaces the `math` functions under `root` that LLVM has no vector code for.
/// Those on `f32` become polynomials that give the same bits on every CPU.
void approximateMathFunctions(Operation *root, const TargetInfo &target);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_ARITHMETIC_H
