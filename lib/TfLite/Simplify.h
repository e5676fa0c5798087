// Takes out of a function what LiteRT does not compute, or does by itself.

#ifndef QAT_LIB_TFLITE_SIMPLIFY_H
#define QAT_LIB_TFLITE_SIMPLIFY_H

#include "mlir/IR/Block.h"

namespace mlir::qat::litert {

/// On a quantizer: its scale is found at run time, and LiteRT's layers do both
/// that and the rounding. So its result stands for its unrounded operand.
inline constexpr StringLiteral kRunTimeScaleAttr = "qat.run_time_scale";

/// Folds constants, and drops checks, tests for NaN and run-time scales.
LogicalResult simplify(Block &body);

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_SIMPLIFY_H
