// Passes tensors and lists whose sizes vary in tensors whose sizes do not.

#include "FlowTranslator.h"

using namespace mlir;
using namespace mlir::qat;

OpFoldResult qat::getExtent(TensorBuilder &b, const Item &item, int64_t axis) {
  return item.isList() && axis == 0 ? item.length
                                    : b.sizes.getSize(item.tensor, axis);
}

Value qat::fitSizes(TensorBuilder &b, Value x, ArrayRef<OpFoldResult> shape,
                    const Twine &message) {
  if (!b.require(b.getRank(x) == std::ssize(shape), "{0}", message.str()))
    return {};
  for (auto [size, wanted] : llvm::zip_equal(b.getSizes(x), shape))
    b.checkEqual(wanted, size, message);
  x = b.reshape(x, shape);
  // The type may leave open what the sizes do not.
  auto [extents, open] = decomposeMixedValues(shape);
  if (b.failed() || getShape(x) == ArrayRef(extents))
    return x;
  return b.create<ReshapeOp>(getRankedType(x).clone(extents), x, open);
}

Form Form::of(TensorBuilder &b, const Item &item) {
  if (!item.tensor)
    return {nullptr, {item.capacity}};
  return {getElementTypeOrSelf(item.tensor), b.getSizes(item.tensor)};
}

void Form::pack(TensorBuilder &b, const Item &item,
                SmallVectorImpl<Value> &values) const {
  if (b.failed())
    return;
  if (elementType) {
    Value zero = b.constant(Tensor(*getScalarType(elementType), {}));
    Value x = item.tensor ? item.tensor : b.broadcast(zero, shape);
    for (int64_t axis : item.isList() ? Ints{0} : Ints(open.getArrayRef())) {
      if (b.failed())
        return;
      OpFoldResult size = b.sizes.getSize(x, axis), room = shape[axis];
      b.checkAtLeast(
          room, size,
          "a tensor outgrows its bound; state one with --max-size N");
      size = b.sizes.min(size, room);
      x = b.padAxis(b.sliceAxis(x, axis, b.size(0), size), zero, axis,
                    b.size(0), b.sizes.sub(room, size));
    }
    values.push_back(fitSizes(b, x, shape, "a tensor changes its shape"));
  }
  for (int64_t axis : open)
    values.push_back(
        b.toScalar(getExtent(b, item, axis), b.builder.getI64Type()));
}

Item Form::unpack(TensorBuilder &b, Item like, ValueRange &values) const {
  auto take = [&] {
    return std::exchange(values, values.drop_front()).front();
  };
  like.tensor = elementType ? take() : Value();
  if (like.isList())
    like.capacity = shape.front();
  for (int64_t axis : open) {
    std::optional<Sizes> read = b.readSizes(take());
    OpFoldResult size = read ? b.clamp(read->front(), shape[axis]) : b.size(0);
    if (like.isList())
      like.length = size;
    else
      like.tensor = b.sliceAxis(like.tensor, axis, b.size(0), size);
  }
  return like;
}
