// Compositions of typed ops for which LiteRT has one operator, or whose range
// is narrower than that of their parts suggests.

#ifndef QAT_LIB_TFLITE_IDIOMS_H
#define QAT_LIB_TFLITE_IDIOMS_H

#include "qat/Dialect/TensorOps.h"

namespace mlir::qat::litert {

/// If `value` is a tensor less its own maximum along some axes, that reduction.
ReduceOp matchShift(Value value);
/// Whether `op` sums the powers of such a tensor along the same axes.
bool sumsShiftedPowers(ReduceOp op);
/// The input of the softmax over the last axis that ends in `op`, or null.
Value matchSoftmax(Operation *op);

struct Resize {
  Value image;
  bool alignsCorners = false, halfPixel = false;
};
/// The bilinear resizing that ends in `op`.
std::optional<Resize> matchResize(Operation *op);

/// How often `op` repeats each slice, if that is all it does; otherwise 0.
int64_t countRepeats(GatherOp op);

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_IDIOMS_H
