// Counts, slices, pads and broadcasts by sizes that need not be static.

#include "TensorBuilder.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;

Value TensorBuilder::toScalar(OpFoldResult size, Type elementType) {
  bool holdsSizes =
      elementType.isSignlessInteger(32) || elementType.isSignlessInteger(64);
  return convert(
      packSizes(size, {}, holdsSizes ? elementType : builder.getI64Type()),
      elementType);
}

Value TensorBuilder::iota(OpFoldResult count, ScalarType type) {
  if (failed())
    return {};
  if (std::optional<int64_t> known = getConstantIntValue(count))
    return iota(*known, type);
  return create<IotaOp>(
      RankedTensorType::get(ShapedType::kDynamic,
                            getElementType(builder.getContext(), type)),
      cast<Value>(count));
}

RankedTensorType TensorBuilder::resizeAxis(Value x, int64_t axis,
                                           OpFoldResult extent) {
  Ints shape(getShape(x));
  shape[axis] = getConstantIntValue(extent).value_or(ShapedType::kDynamic);
  return getRankedType(x).clone(shape);
}

Value TensorBuilder::sliceAxis(Value x, int64_t axis, OpFoldResult begin,
                               OpFoldResult count, int64_t stride) {
  if (failed())
    return {};
  OpFoldResult extent = sizes.getSize(x, axis);
  if (count == extent && stride == 1)
    return x;
  if (auto known = getConstantIntValues({begin, count, extent}))
    return sliceAxis(x, axis, (*known)[0], (*known)[1], stride);
  if (!checkShape(count))
    return {};
  return create<DynamicSliceOp>(resizeAxis(x, axis, count), x,
                                sizes.materialize(begin),
                                dyn_cast<Value>(count), uint64_t(axis), stride);
}

Value TensorBuilder::reverse(Value x, int64_t axis) {
  if (failed())
    return {};
  OpFoldResult extent = sizes.getSize(x, axis);
  if (sizes.isAtLeast(size(1), extent))
    return x;
  return sliceAxis(x, axis, sizes.add(extent, size(-1)), extent, -1);
}

Value TensorBuilder::padAxis(Value x, Value value, int64_t axis,
                             OpFoldResult low, OpFoldResult high) {
  if (failed())
    return {};
  if (auto known = getConstantIntValues({low, high})) {
    Ints lows(getRank(x), 0), highs = lows;
    lows[axis] = known->front();
    highs[axis] = known->back();
    return pad(x, value, lows, highs);
  }
  Value before = sizes.materialize(low), after = sizes.materialize(high);
  x = create<DynamicPadOp>(resizeAxis(x, axis, isa<Value>(low) ? low : high), x,
                           value, before, after, uint64_t(axis));
  // The margins may add up to a static size.
  Sizes shape = getSizes(x);
  if (failed() || isa<Value>(shape[axis]))
    return x;
  auto [extents, open] = decomposeMixedValues(shape);
  return create<ReshapeOp>(getRankedType(x).clone(extents), x, open);
}

Value TensorBuilder::padAxes(Value x, Value value,
                             ArrayRef<OpFoldResult> margins, int64_t first) {
  Ints lows(getRank(x), 0), highs = lows;
  for (size_t entry = 0; entry < margins.size() && !failed(); entry += 2) {
    int64_t axis = first + int64_t(entry / 2);
    if (auto known = getConstantIntValues(margins.slice(entry, 2)))
      std::tie(lows[axis], highs[axis]) = std::pair((*known)[0], (*known)[1]);
    else
      x = padAxis(x, value, axis, margins[entry], margins[entry + 1]);
  }
  return pad(x, value, lows, highs);
}

//===----------------------------------------------------------------------===//
// Broadcasting
//===----------------------------------------------------------------------===//

bool TensorBuilder::areEqual(OpFoldResult lhs, OpFoldResult rhs) {
  return lhs == rhs || equalSizes.isEquivalent(sizes.materialize(lhs),
                                               sizes.materialize(rhs));
}

OpFoldResult TensorBuilder::joinSizes(OpFoldResult lhs, OpFoldResult rhs) {
  if (isOneInteger(lhs) || isOneInteger(rhs))
    return isOneInteger(lhs) ? rhs : lhs;
  if (isa<Attribute>(lhs) || isa<Attribute>(rhs))
    return isa<Attribute>(lhs) ? lhs : rhs;
  for (auto [whole, part] : {std::pair(lhs, rhs), std::pair(rhs, lhs)})
    if (areEqual(whole, part) ||
        llvm::is_contained(joinedSizes.lookup(cast<Value>(whole)),
                           cast<Value>(part)))
      return whole;

  // The order of the two must not make another size.
  for (const auto &[known, parts] : joinedSizes)
    if (llvm::equal(ArrayRef(parts).take_front(2),
                    ArrayRef{cast<Value>(rhs), cast<Value>(lhs)}))
      return known;

  // The greater of the two, except that 1 gives way to 0.
  OpFoldResult joined =
      sizes.mul(sizes.max(lhs, rhs), sizes.min(sizes.min(lhs, rhs), size(1)));
  SmallVector<Value> parts = {cast<Value>(lhs), cast<Value>(rhs)};
  for (OpFoldResult side : {lhs, rhs})
    llvm::append_range(parts, joinedSizes.lookup(cast<Value>(side)));
  joinedSizes.try_emplace(sizes.materialize(joined), parts);
  return joined;
}

Value TensorBuilder::stretch(Value x, ArrayRef<OpFoldResult> shape,
                             int64_t skipped) {
  if (failed())
    return {};
  Sizes wanted = getSizes(x);
  Ints axes;
  int64_t offset = std::ssize(shape) - (std::ssize(wanted) - skipped);
  for (int64_t axis = std::max<int64_t>(-offset, 0);
       axis < std::ssize(wanted) - skipped; ++axis) {
    OpFoldResult target = shape[axis + offset];
    if (isa<Value>(wanted[axis]) && !areEqual(wanted[axis], target)) {
      wanted[axis] = target;
      axes.push_back(axis);
    }
  }
  if (axes.empty())
    return x;
  for (Operation *user : x.getUsers())
    if (auto known = dyn_cast<StretchOp>(user);
        known && isInScope(known) && getSizes(known) == wanted)
      return known;
  auto [extents, open] = decomposeMixedValues(wanted);
  return create<StretchOp>(getRankedType(x).clone(extents), x, open,
                           ArrayRef(axes));
}

void TensorBuilder::stretchTogether(MutableArrayRef<Value> operands,
                                    int64_t skipped) {
  if (failed() || llvm::all_of(operands, [](Value x) {
        return getRankedType(x).hasStaticShape();
      }))
    return;
  Sizes shape;
  for (Value x : operands) {
    Sizes own = getSizes(x);
    own.pop_back_n(std::min<size_t>(skipped, own.size()));
    if (own.size() > shape.size())
      shape.insert(shape.begin(), own.size() - shape.size(), size(1));
    for (auto [joined, extent] :
         llvm::zip(llvm::reverse(shape), llvm::reverse(own)))
      joined = joinSizes(joined, extent);
  }
  for (Value &x : operands)
    x = stretch(x, shape, skipped);
}
