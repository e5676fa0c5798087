// Integer code for what a CPU without an FPU would ask of a slow library.

#ifndef QAT_LIB_CODEGEN_EMIT_SOFTFLOAT_H
#define QAT_LIB_CODEGEN_EMIT_SOFTFLOAT_H

#include "Emit/Arithmetic.h"
#include "qat/Numerics/Grid.h"

namespace mlir::qat {

/// Compares two `f32`.
Value emitSoftCompare(Emitter &e, Predicate kind, Value lhs, Value rhs);

/// Whether `emitSoftQuantize` pays for `grid`.
bool hasSoftQuantize(const Grid &grid);
/// The level of a scalar `input`, or of its quotient by a `divisor`, from one
/// product of floats. Near a tie it gives what `emitExact` does.
Value emitSoftQuantize(Emitter &e, const Grid &grid, ScalarType type,
                       Value input, Value divisor,
                       function_ref<Value()> emitExact);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_SOFTFLOAT_H
