// Every movement is a copy between two strided views.

#include "Kernels.h"

#include <cstring>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::kernels;

namespace {
/// Element `i` lies at `offset + sum(i[axis] * strides[axis])`.
struct View {
  /// The row-major view of `shape`.
  explicit View(Shape shape) : strides(shape.size(), 1) {
    for (size_t axis = shape.size(); axis > 1; --axis)
      strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }

  /// Starts at `begin` and takes every `steps`th element.
  View &narrow(ArrayRef<int64_t> begin, ArrayRef<int64_t> steps) {
    for (auto [stride, first, step] : llvm::zip_equal(strides, begin, steps)) {
      offset += first * stride;
      // A huge step is legal on an axis where it is never taken.
      stride = int64_t(uint64_t(stride) * uint64_t(step));
    }
    return *this;
  }

  int64_t offset = 0;
  SmallVector<int64_t> strides;
};
} // namespace

template <size_t Width>
static void copyElements(Shape shape, const char *from, View source, char *to,
                         View target) {
  // The last axis gets a loop of its own.
  int64_t length = 1, fromStep = 0, toStep = 0;
  if (!shape.empty()) {
    length = shape.consume_back();
    fromStep = source.strides[shape.size()] * int64_t(Width);
    toStep = target.strides[shape.size()] * int64_t(Width);
  }
  if (length == 0)
    return;
  SmallVector<int64_t> position(shape.size());
  for (int64_t left = llvm::product_of(shape); left > 0; --left) {
    const char *read = from + source.offset * Width;
    char *written = to + target.offset * Width;
    for (int64_t at = 0; at < length; ++at)
      std::memcpy(written + at * toStep, read + at * fromStep, Width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      bool wraps = ++position[axis] == shape[axis];
      int64_t move = wraps ? 1 - shape[axis] : 1;
      source.offset += move * source.strides[axis];
      target.offset += move * target.strides[axis];
      if (!wraps)
        break;
      position[axis] = 0;
    }
  }
}

static void copy(Shape shape, const Tensor &from, const View &source,
                 Tensor &to, const View &target) {
  constexpr std::array kByWidth = {copyElements<1>, copyElements<2>,
                                   copyElements<4>, copyElements<8>};
  kByWidth[llvm::Log2_64(getByteSize(from.getType()))](
      shape, from.getBytes().data(), source, to.getMutableBytes().data(),
      target);
}

static Tensor read(const Tensor &input, const View &source, Shape shape) {
  Tensor result(input.getType(), shape);
  copy(shape, input, source, result, View(shape));
  return result;
}

static Tensor repeat(const Tensor &input, Shape shape) {
  SmallVector<int64_t> sizes(shape.size() - input.getRank(), 1);
  llvm::append_range(sizes, input.getShape());
  View source(sizes);
  for (auto [stride, size] : llvm::zip_equal(source.strides, sizes))
    if (size == 1)
      stride = 0;
  return read(input, source, shape);
}

Tensor kernels::broadcast(const Tensor &input, Shape shape) {
  return input.getShape() == shape ? input : repeat(input, shape);
}

Tensor kernels::transpose(const Tensor &input, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return input;
  View original(input.getShape()), source = original;
  SmallVector<int64_t> shape;
  for (auto [axis, from] : llvm::enumerate(permutation)) {
    shape.push_back(input.getShape()[from]);
    source.strides[axis] = original.strides[from];
  }
  return read(input, source, shape);
}

Tensor kernels::slice(const Tensor &input, ArrayRef<int64_t> begin,
                      ArrayRef<int64_t> steps, Shape shape) {
  if (llvm::is_contained(shape, 0))
    return {input.getType(), shape};
  return read(input, View(input.getShape()).narrow(begin, steps), shape);
}

Tensor kernels::concat(ArrayRef<Tensor> inputs, int64_t axis, Shape shape) {
  Tensor result(inputs.front().getType(), shape);
  View target(shape);
  for (const Tensor &input : inputs) {
    copy(input.getShape(), input, View(input.getShape()), result, target);
    target.offset += input.getShape()[axis] * target.strides[axis];
  }
  return result;
}

Tensor kernels::pad(const Tensor &input, const Tensor &value,
                    ArrayRef<int64_t> low, ArrayRef<int64_t> interior,
                    Shape shape) {
  Tensor result = repeat(value, shape);
  SmallVector<int64_t> steps(interior);
  for (int64_t &step : steps)
    ++step;
  copy(input.getShape(), input, View(input.getShape()), result,
       View(shape).narrow(low, steps));
  return result;
}

Tensor kernels::gather(const Tensor &input, const Tensor &indices, int64_t axis,
                       Shape shape) {
  Tensor result(input.getType(), shape);
  if (result.size() == 0 || input.size() == 0)
    return result;
  int64_t outer = llvm::product_of(input.getShape().take_front(axis));
  int64_t extent = input.getShape()[axis];
  size_t sliceBytes = input.getBytes().size() / (outer * extent);
  Values<int64_t> selected(indices);
  char *to = result.getMutableBytes().data();
  for (int64_t row = 0; row < outer; ++row)
    for (int64_t index = 0; index < indices.size(); ++index, to += sliceBytes) {
      int64_t position = std::clamp<int64_t>(selected[index], 0, extent - 1);
      std::memcpy(to, &input.getBytes()[(row * extent + position) * sliceBytes],
                  sliceBytes);
    }
  return result;
}
