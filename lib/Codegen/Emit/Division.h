// The division in a quantizer's formula, without a divider.

#ifndef QAT_LIB_CODEGEN_EMIT_DIVISION_H
#define QAT_LIB_CODEGEN_EMIT_DIVISION_H

#include "Emit/Emitter.h"
#include "qat/Numerics/Grid.h"

namespace mlir::qat {

/// `distance / grid.scale`, or a faster quotient that is proved to give the
/// same level for every float. The grid has the formula `vars`.
Value emitDivisionByStep(Emitter &e, const Grid &grid, Value distance);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_DIVISION_H
