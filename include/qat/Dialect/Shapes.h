// Shape arithmetic that the typed ops share with their users.

#ifndef QAT_DIALECT_SHAPES_H
#define QAT_DIALECT_SHAPES_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

#include <array>

namespace mlir::qat {

inline RankedTensorType getRankedType(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

inline ArrayRef<int64_t> getShape(Value tensor) {
  return getRankedType(tensor).getShape();
}

/// NumPy broadcasting, except that a dynamic size is never taken for 1.
FailureOr<SmallVector<int64_t>> broadcastShapes(ArrayRef<int64_t> lhs,
                                                ArrayRef<int64_t> rhs);

/// One spatial axis of a convolution or a pool.
struct WindowAxis {
  int64_t input = 0;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padBefore = 0;
  int64_t padAfter = 0;

  /// The number of input elements that a window spans.
  int64_t getReach() const { return (taps - 1) * dilation + 1; }
  /// The number of window positions; dynamic if the input size is. As in
  /// TensorFlow, it is negative only where the input is far too short.
  int64_t getOutput() const;
};

/// Rows, then columns.
using Window = std::array<WindowAxis, 2>;

/// The window over an NHWC `image`. No `padding` means TensorFlow's SAME.
Window makeWindow(ArrayRef<int64_t> image, ArrayRef<int64_t> taps,
                  ArrayRef<int64_t> strides, ArrayRef<int64_t> dilations,
                  std::optional<ArrayRef<int64_t>> padding);

} // namespace mlir::qat

#endif // QAT_DIALECT_SHAPES_H
