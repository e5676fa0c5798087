#include "qat/Dialect/Shapes.h"

using namespace mlir;
using namespace mlir::qat;

FailureOr<SmallVector<int64_t>> qat::broadcastShapes(ArrayRef<int64_t> lhs,
                                                     ArrayRef<int64_t> rhs) {
  if (lhs.size() < rhs.size())
    std::swap(lhs, rhs);
  SmallVector<int64_t> shape(lhs);
  for (auto [size, other] : llvm::zip(llvm::reverse(shape), reverse(rhs))) {
    if (other == 1 || other == size)
      continue;
    if (size == 1 || ShapedType::isDynamic(size))
      size = other;
    else if (ShapedType::isStatic(other))
      return failure();
  }
  return shape;
}

int64_t WindowAxis::getOutput() const {
  if (ShapedType::isDynamic(input))
    return ShapedType::kDynamic;
  return (input + padBefore + padAfter - getReach() + stride) / stride;
}

Window qat::makeWindow(ArrayRef<int64_t> image, ArrayRef<int64_t> taps,
                       ArrayRef<int64_t> strides, ArrayRef<int64_t> dilations,
                       std::optional<ArrayRef<int64_t>> padding) {
  Window window;
  for (auto [index, axis] : llvm::enumerate(window)) {
    axis = {image[index + 1], taps[index], strides[index], dilations[index]};
    if (padding) {
      axis.padBefore = (*padding)[2 * index];
      axis.padAfter = (*padding)[2 * index + 1];
    } else if (ShapedType::isStatic(axis.input) || axis.stride == 1) {
      // Only with a stride does the padding depend on the size.
      int64_t input = axis.stride == 1 ? 1 : axis.input;
      int64_t output = llvm::divideCeilSigned(input, axis.stride);
      int64_t total = std::max<int64_t>(0, (output - 1) * axis.stride +
                                               axis.getReach() - input);
      axis.padBefore = total / 2;
      axis.padAfter = total - axis.padBefore;
    }
  }
  return window;
}
