// Ops that move elements. Delegates take only some of LiteRT's, so the others
// are spelled with those.

#include "Exporter.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

static constexpr int64_t kOpen = ShapedType::kDynamic;

/// The number of elements of `shape`, which may be open.
static int64_t countElements(Shape shape) {
  return ShapedType::isDynamicShape(shape) ? kOpen : llvm::product_of(shape);
}

/// At most one size may be open. It stays so only if one of the tensor's is.
Id Exporter::reshape(Id tensor, Shape wanted) {
  SmallVector<int64_t> shape(wanted);
  int64_t total = countElements(writer.getShape(tensor));
  if (auto *open = llvm::find(shape, kOpen);
      open != shape.end() && total >= 0) {
    *open = 1;
    *open = total / std::max<int64_t>(countElements(shape), 1);
  }
  if (writer.getShape(tensor) == Shape(shape))
    return tensor;
  if (llvm::count(shape, kOpen) > 1)
    refuse("this with several open sizes" + kShapeAdvice);
  return writer.add(Code::Reshape, {tensor, writer.addInts(shape)}, shape,
                    writer.getEncoding(tensor));
}

Id Exporter::reshapeLike(Id tensor, Id like) {
  return writer.add(Code::Reshape, {tensor, emitShapeOf(like)},
                    writer.getShape(like), writer.getEncoding(tensor));
}

Id Exporter::transpose(Id tensor, Shape order) {
  auto shape = llvm::map_to_vector(
      order, [&](int64_t axis) { return writer.getShape(tensor)[axis]; });
  if (order.size() > 6)
    refuse("a transpose of over 6 axes");
  return writer.add(Code::Transpose, {tensor, writer.addInts(order)}, shape,
                    writer.getEncoding(tensor));
}

/// A size of -1 takes a whole axis.
Id Exporter::slice(Id tensor, Shape begin, Shape sizes, Shape strides) {
  SmallVector<int64_t> shape(writer.getShape(tensor)), ends;
  tflite::StridedSliceOptionsT options;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    ends.push_back(begin[axis] + size * strides[axis]);
    if (size < 0 || ends.back() < 0)
      options.end_mask |= 1 << axis;
    if (size >= 0)
      shape[axis] = size;
  }
  if (shape.size() > 5)
    refuse("a slice of over 5 axes");
  Encoding encoding = writer.getEncoding(tensor);
  if (llvm::count(strides, 1) == std::ssize(strides))
    return writer.add(Code::Slice,
                      {tensor, writer.addInts(begin), writer.addInts(shape)},
                      shape, encoding);
  return writer.add(Code::StridedSlice,
                    {tensor, writer.addInts(begin), writer.addInts(ends),
                     writer.addInts(strides)},
                    shape, encoding, options);
}

/// Without a `fill`, it pads with zeros.
Id Exporter::pad(Id tensor, Shape low, Shape high, std::optional<Id> fill) {
  SmallVector<int64_t> shape(writer.getShape(tensor)), amounts;
  for (auto [size, before, after] : llvm::zip_equal(shape, low, high)) {
    amounts.append({before, after});
    size += size == kOpen ? 0 : before + after;
  }
  if (llvm::count(amounts, 0) == std::ssize(amounts))
    return tensor;
  if (shape.size() > 5)
    refuse("a padding of over 5 axes");
  SmallVector<Id> operands = {tensor, writer.addConstant(Tensor::fromInts(
                                          {std::ssize(shape), 2}, amounts))};
  if (fill)
    operands.push_back(*fill);
  return writer.add(fill ? Code::PadWithValue : Code::Pad, operands, shape,
                    writer.getEncoding(tensor));
}

/// Puts `gap` elements between those along `axis`.
Id Exporter::spread(Id tensor, size_t axis, int64_t gap,
                    std::optional<Id> fill) {
  SmallVector<int64_t> shape(writer.getShape(tensor));
  int64_t size = shape[axis];
  int64_t inner = countElements(Shape(shape).drop_front(axis + 1));
  if (size <= 0 || inner < 0)
    return refuse("gaps along an open axis", shape, writer.getEncoding(tensor));
  shape[axis] = (size - 1) * (gap + 1) + 1;
  tensor = pad(reshape(tensor, {kOpen, size, 1, inner}), {0, 0, 0, 0},
               {0, 0, gap, 0}, fill);
  tensor = slice(reshape(tensor, {kOpen, size * (gap + 1), inner}), {0, 0, 0},
                 {-1, shape[axis], inner}, {1, 1, 1});
  return reshape(tensor, shape);
}

Id Exporter::concatenate(ArrayRef<Id> parts, size_t axis) {
  // XNNPACK joins no more at once.
  constexpr size_t kMostParts = 4;
  if (parts.size() > kMostParts) {
    SmallVector<Id> groups;
    for (; !parts.empty();
         parts = parts.drop_front(std::min(kMostParts, parts.size())))
      groups.push_back(concatenate(parts.take_front(kMostParts), axis));
    return concatenate(groups, axis);
  }
  if (parts.size() == 1)
    return parts.front();
  SmallVector<int64_t> shape(writer.getShape(parts.front()));
  for (Id part : parts.drop_front()) {
    int64_t size = writer.getShape(part)[axis];
    shape[axis] = size < 0 || shape[axis] < 0 ? kOpen : shape[axis] + size;
  }
  tflite::ConcatenationOptionsT options;
  options.axis = int32_t(axis);
  return writer.add(Code::Concatenation, parts, shape,
                    writer.getEncoding(parts.front()), options);
}

Id Exporter::gather(Id table, Id indices, size_t axis) {
  Shape whole = writer.getShape(table);
  SmallVector<int64_t> shape(whole.take_front(axis));
  llvm::append_range(shape, writer.getShape(indices));
  llvm::append_range(shape, whole.drop_front(axis + 1));
  tflite::GatherOptionsT options;
  options.axis = int32_t(axis);
  return writer.add(Code::Gather, {table, indices}, shape,
                    writer.getEncoding(table), options);
}

/// Stretches an axis of size 1.
Id Exporter::repeat(Id tensor, size_t axis, int64_t count) {
  Encoding encoding = writer.getEncoding(tensor);
  if (count <= 4 || (!encoding.isQuantized() && encoding != Encoding()))
    return concatenate(SmallVector<Id>(count, tensor), axis);
  SmallVector<int64_t> shape(writer.getShape(tensor).size() - axis, 1);
  shape.front() = count;
  Id zeros = writer.addConstant(
      encoding.encode(shape, std::vector<double>(count)), encoding);
  return addBinary(Code::Add, tensor, zeros, encoding);
}

Id Exporter::emitBroadcast(BroadcastOp op, Id input) {
  Shape wanted = getShape(op);
  SmallVector<int64_t> shape(wanted.size() - writer.getShape(input).size(), 1);
  llvm::append_range(shape, writer.getShape(input));
  Encoding encoding = writer.getEncoding(input);
  if (!isReal(op) || llvm::count(shape, kOpen) > 1 ||
      llvm::any_of(llvm::seq(wanted.size()), [&](size_t axis) {
        return shape[axis] != wanted[axis] && wanted[axis] <= 0;
      }))
    return writer.add(Code::BroadcastTo,
                      {input, emitShape(wanted, op.getDynamicSizes())}, wanted,
                      encoding);
  input = reshape(input, shape);
  for (size_t axis : llvm::reverse(llvm::seq(wanted.size())))
    if (shape[axis] != wanted[axis])
      input = repeat(input, axis, wanted[axis]);
  return input;
}

Id Exporter::emitGather(GatherOp op, Id input) {
  Shape shape = getShape(op.getInput());
  size_t axis = op.getAxis();
  int64_t repeats = countRepeats(op);
  int64_t inner = countElements(shape.drop_front(axis + 1));
  if (repeats && inner > 0 && llvm::count(shape, kOpen) <= 1)
    return reshape(repeat(reshape(input, {kOpen, 1, inner}), 1, repeats),
                   getShape(op));
  Tensor known = getConstant(op.getIndices());
  if (!known || shape[axis] <= 0)
    return gather(input, getPlain(op.getIndices()), axis);
  SmallVector<int64_t> indices = known.toInts();
  for (int64_t &index : indices)
    index = std::clamp<int64_t>(index, 0, shape[axis] - 1);
  return gather(input,
                writer.addConstant(Tensor::fromInts(known.getShape(), indices)),
                axis);
}

Id Exporter::emitPad(PadOp op, const Form &form, const Target &target) {
  Id tensor = get({op.getInput(), form}, target);
  std::optional<Id> fill;
  if (!getConstant(op.getValue()) ||
      form.apply(getRealValues(op.getValue()).front()) != 0)
    fill = get({op.getValue(), form}, target);
  if (target.encoding.type == ScalarType::Bool)
    return refuseOp(op, target.encoding);
  for (auto [axis, gap] : llvm::enumerate(op.getInterior()))
    if (gap > 0)
      tensor = spread(tensor, axis, gap, fill);
  return pad(tensor, op.getLow(), op.getHigh(), fill);
}

/// The form for the operands of `op`, given `form` for its result.
static std::optional<Form> passThrough(Operation *op, const Form &form) {
  if (form.isUniform() || isa<ReshapeOp>(op))
    return form;
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return form.before(transpose);
  auto slice = dyn_cast<SliceOp>(op);
  if (slice && slice.getStrides().back() == 1 &&
      getShape(slice).back() == getShape(slice.getInput()).back() &&
      form.isPerChannel(getShape(slice).back()))
    return form;
  return std::nullopt;
}

Id Exporter::emitMovement(Operation *op, const Form &whole,
                          const Target &target) {
  Value result = op->getResult(0);
  if (!isa<ReshapeOp, TransposeOp, SliceOp, BroadcastOp, GatherOp, PadOp,
           ConcatOp>(op))
    return refuse("'" + op->getName().stripDialect() + "'" + kShapeAdvice,
                  getShape(result), target.encoding);
  std::optional<Form> form = passThrough(op, whole);
  if (!form)
    return getThenApply(result, whole, target);
  if (auto padding = dyn_cast<PadOp>(op))
    return emitPad(padding, *form, target);
  if (auto join = dyn_cast<ConcatOp>(op)) {
    SmallVector<Id> parts;
    for (Value part : join.getInputs())
      parts.push_back(get({part, *form}, target));
    return concatenate(parts, join.getAxis());
  }

  Id input = get({op->getOperand(0), *form}, target);
  return TypeSwitch<Operation *, Id>(op)
      .Case([&](ReshapeOp view) {
        if (view.getDynamicSizes().size() <= 1 &&
            !llvm::is_contained(getShape(view), 0))
          return reshape(input, getShape(view));
        return writer.add(
            Code::Reshape,
            {input, emitShape(getShape(view), view.getDynamicSizes())},
            getShape(view), target.encoding);
      })
      .Case([&](TransposeOp view) {
        return transpose(input, view.getPermutation());
      })
      .Case([&](SliceOp view) {
        return slice(input, view.getBegin(), view.getSizes(),
                     view.getStrides());
      })
      .Case([&](BroadcastOp view) { return emitBroadcast(view, input); })
      .Case([&](GatherOp picks) { return emitGather(picks, input); });
}

Id Exporter::emitResize(Value result, const Resize &resize, const Form &form,
                        const Target &target) {
  Target own;
  if (target.encoding.isQuantized())
    own = choose(facts[resize.image], {}, target.tolerance / form.getGain());
  tflite::ResizeBilinearOptionsT options;
  options.aligns_corners = resize.alignsCorners;
  options.half_pixel = resize.halfPixel;
  Id image = get(resize.image, own);
  return apply(writer.add(Code::ResizeBilinear,
                          {image, writer.addInts(getShape(result).slice(1, 2))},
                          getShape(result), own.encoding, options),
               form, target.encoding);
}
