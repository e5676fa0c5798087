// Operands of layers whose scale is found at run time.

#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_SCALEDLEVELS_H
#define QAT_LIB_QUANTIZATION_TOINTEGER_SCALEDLEVELS_H

#include "IntegerConverter.h"

namespace mlir::qat {

/// A float tensor as the real values of `levels`, times `factor`.
struct ScaledLevels {
  /// Looks through data movement for a quantizer's result, or for its product
  /// with a tensor that is no constant, and moves both parts alike. The factor
  /// must not vary along the `summed` axes, so that it can follow the sum.
  static std::optional<ScaledLevels> find(IntegerConverter &converter,
                                          Value tensor, AxisRange summed);

  Value levels;
  /// Has the rank of `levels` and broadcasts to it. Null for a fixed scale.
  Value factor;
};

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_SCALEDLEVELS_H
