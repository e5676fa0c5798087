// Constants behind quantizers.

#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_WEIGHTS_H
#define QAT_LIB_QUANTIZATION_TOINTEGER_WEIGHTS_H

#include "LevelMatrix.h"

namespace mlir::qat {

/// The value of a constant, seen through a quantizer and data movement.
std::optional<Tensor> evaluateConstant(Value tensor);

/// Whether `tensor` is such a constant.
bool isMovedConstant(Value tensor);

struct IntegerWeights {
  /// A quantized constant whose zero points are 0.
  Value levels;
  /// Of the output channels.
  Coefficients scales;
};

/// The levels of the weights of `layer`, exactly as the quantizer in front of
/// them rounds. If there are none, `reason` says why.
std::optional<IntegerWeights> emitIntegerWeights(ImplicitLocOpBuilder &builder,
                                                 LevelMatrices &matrices,
                                                 LayerInterface layer,
                                                 StringRef &reason);

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_WEIGHTS_H
