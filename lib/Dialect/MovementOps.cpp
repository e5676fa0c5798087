// Types, rules and axes of the ops that only move elements.

#include "Inference.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qat;

template <typename OpT>
static LogicalResult verifySizedOp(OpT op) {
  RankedTensorType result = op.getType();
  if (op.getDynamicSizes().size() != result.getNumDynamicDims())
    return op.emitOpError("needs one operand for each dynamic size of ")
           << result;
  if (getElementTypeOrSelf(op.getInput()) != result.getElementType())
    return op.emitOpError("cannot change the element type");
  return success();
}

template <typename OpT>
static OpFoldResult getStatedSize(OpT op, SizeResolver &resolver,
                                  int64_t axis) {
  return resolver.resolve(
      op.getDynamicSizes()[op.getType().getDynamicDimIndex(axis)]);
}

LogicalResult ReshapeOp::verify() {
  RankedTensorType input = getInput().getType();
  if (input.hasStaticShape() && getType().hasStaticShape() &&
      input.getNumElements() != getType().getNumElements())
    return emitOpError("cannot reshape ") << input << " to " << getType();
  return verifySizedOp(*this);
}

// A reshape keeps the order of the elements, and not their axes.
AxisLinks ReshapeOp::getAxisLinks(unsigned) { return {}; }

void ReshapeOp::addSizeRules(SizeRules &rules) {
  rules.equalCounts.emplace_back(getInput(), getResult());
}

OpFoldResult ReshapeOp::deriveSize(SizeResolver &resolver, unsigned,
                                   int64_t axis) {
  return getStatedSize(*this, resolver, axis);
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  // One dynamic size is fixed by the number of elements.
  if (getInput().getType() == getType() && getDynamicSizes().size() <= 1)
    return getInput();
  if (auto inner = getInput().getDefiningOp<ReshapeOp>()) {
    getInputMutable().assign(inner.getInput());
    return getResult();
  }
  return {};
}

LogicalResult BroadcastOp::verify() {
  auto shape = broadcastShapes(getShape(getInput()), getType().getShape());
  if (failed(shape) || ArrayRef(*shape) != getType().getShape())
    return emitOpError("cannot broadcast ")
           << getInput().getType() << " to " << getType();
  return verifySizedOp(*this);
}

SmallVector<ViewAxis> BroadcastOp::getViewAxes() {
  ArrayRef<int64_t> input = getShape(getInput());
  SmallVector<ViewAxis> axes(getType().getRank() - input.size());
  for (auto [axis, size] : llvm::enumerate(input))
    axes.push_back(size == 1 ? ViewAxis() : ViewAxis{int64_t(axis)});
  return axes;
}

OpFoldResult BroadcastOp::deriveSize(SizeResolver &resolver, unsigned,
                                     int64_t axis) {
  return getStatedSize(*this, resolver, axis);
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location> loc,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  RankedTensorType input = getRankedType(adaptor.getInput());
  ArrayRef<int64_t> permutation = adaptor.getPermutation();
  if (int64_t(permutation.size()) != input.getRank() ||
      !isPermutationVector(permutation))
    return emitOptionalError(loc, "[", permutation,
                             "] is not a permutation of the axes of ", input);
  return inferTensor(types, applyPermutation(input.getShape(), permutation),
                     input.getElementType());
}

SmallVector<ViewAxis> TransposeOp::getViewAxes() {
  return llvm::map_to_vector(getPermutation(),
                             [](int64_t source) { return ViewAxis{source}; });
}

static bool isInside(int64_t extent, int64_t begin, int64_t size,
                     int64_t stride) {
  if (size == -1)
    return begin == 0 && stride == 1;
  int64_t span = 0;
  if (ShapedType::isDynamic(extent) || size < 0 ||
      llvm::MulOverflow(size - 1, stride, span))
    return false;
  return size == 0 || (begin >= 0 && begin < extent && span >= -begin &&
                       span < extent - begin);
}

LogicalResult SliceOp::inferReturnTypes(MLIRContext *,
                                        std::optional<Location> loc,
                                        Adaptor adaptor,
                                        SmallVectorImpl<Type> &types) {
  RankedTensorType input = getRankedType(adaptor.getInput());
  if (!llvm::all_equal({size_t(input.getRank()), adaptor.getBegin().size(),
                        adaptor.getSizes().size(),
                        adaptor.getStrides().size()}))
    return emitOptionalError(loc, "a slice needs one entry per axis of ",
                             input);
  SmallVector<int64_t> shape;
  for (auto [axis, extent, begin, size, stride] :
       llvm::enumerate(input.getShape(), adaptor.getBegin(), adaptor.getSizes(),
                       adaptor.getStrides())) {
    if (!isInside(extent, begin, size, stride))
      return emitOptionalError(loc, "the slice does not lie within axis ", axis,
                               " of ", input);
    shape.push_back(size == -1 ? extent : size);
  }
  return inferTensor(types, shape, input.getElementType());
}

SmallVector<ViewAxis> SliceOp::getViewAxes() {
  SmallVector<ViewAxis> axes;
  for (auto [axis, begin, step] : llvm::enumerate(getBegin(), getStrides()))
    axes.push_back({int64_t(axis), begin, step});
  return axes;
}

LogicalResult ConcatOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  ValueRange inputs = adaptor.getInputs();
  uint64_t joined = adaptor.getAxis();
  if (inputs.empty() || joined >= getShape(inputs.front()).size())
    return emitOptionalError(loc, "no input has axis ", int64_t(joined));
  RankedTensorType first = getRankedType(inputs.front());
  SmallVector<int64_t> shape(first.getShape());
  for (Value input : inputs.drop_front()) {
    RankedTensorType type = getRankedType(input);
    bool fits = type.getRank() == first.getRank() &&
                type.getElementType() == first.getElementType();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      int64_t size = type.getDimSize(axis);
      bool dynamic =
          ShapedType::isDynamic(size) || ShapedType::isDynamic(shape[axis]);
      if (axis != joined) {
        fits = mayBeEqual(shape[axis], size);
        shape[axis] = std::max(shape[axis], size);
      } else if (dynamic) {
        shape[axis] = ShapedType::kDynamic;
      } else {
        fits = !llvm::AddOverflow(shape[axis], size, shape[axis]);
      }
    }
    if (!fits)
      return emitOptionalError(loc, "cannot join ", first, " and ", type,
                               " along axis ", joined);
  }
  return inferTensor(types, shape, first.getElementType());
}

AxisLinks ConcatOp::getAxisLinks(unsigned) {
  AxisLinks links;
  auto joined = int64_t(getAxis());
  int64_t start = 0;
  for (auto [operand, input] : llvm::enumerate(getInputs()))
    for (int64_t axis : llvm::seq(getType().getRank())) {
      if (axis != joined) {
        links.push_back({unsigned(operand), axis, axis});
      } else if (!getType().isDynamicDim(axis)) {
        links.push_back({unsigned(operand), axis, axis, start});
        start += getShape(input)[axis];
      }
    }
  return links;
}

OpFoldResult ConcatOp::deriveSize(SizeResolver &resolver, unsigned,
                                  int64_t axis) {
  if (uint64_t(axis) != getAxis())
    return resolver.getSize(getInputs().front(), axis);
  OpFoldResult sum = resolver.getConstant(0);
  for (Value input : getInputs())
    sum = resolver.add(sum, resolver.getSize(input, axis));
  return sum;
}

LogicalResult PadOp::inferReturnTypes(MLIRContext *,
                                      std::optional<Location> loc,
                                      Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  RankedTensorType input = getRankedType(adaptor.getInput());
  if (!llvm::all_equal({size_t(input.getRank()), adaptor.getLow().size(),
                        adaptor.getHigh().size(),
                        adaptor.getInterior().size()}))
    return emitOptionalError(loc, "padding needs one entry per axis of ",
                             input);
  if (getElementTypeOrSelf(adaptor.getValue()) != input.getElementType())
    return emitOptionalError(loc, "cannot pad ", input, " with ",
                             adaptor.getValue().getType());
  SmallVector<int64_t> shape;
  for (auto [size, low, high, interior] :
       llvm::zip_equal(input.getShape(), adaptor.getLow(), adaptor.getHigh(),
                       adaptor.getInterior())) {
    if (!llvm::isUInt<31>(low | high | interior))
      return emitOptionalError(loc, "padding must be within [0, 2^31)");
    shape.push_back(ShapedType::isDynamic(size)
                        ? size
                        : low + size + high +
                              std::max<int64_t>(size - 1, 0) * interior);
  }
  return inferTensor(types, shape, input.getElementType());
}

AxisLinks PadOp::getAxisLinks(unsigned) {
  AxisLinks links;
  for (int64_t axis : llvm::seq(getType().getRank()))
    if ((getLow()[axis] | getHigh()[axis] | getInterior()[axis]) == 0)
      links.push_back({0, axis, axis});
  return links;
}

OpFoldResult PadOp::deriveSize(SizeResolver &resolver, unsigned, int64_t axis) {
  OpFoldResult size = resolver.getSize(getInput(), axis);
  if (int64_t interior = getInterior()[axis]) {
    OpFoldResult gaps = resolver.max(
        resolver.add(size, resolver.getConstant(-1)), resolver.getConstant(0));
    size =
        resolver.add(size, resolver.mul(gaps, resolver.getConstant(interior)));
  }
  return resolver.add(size,
                      resolver.getConstant(getLow()[axis] + getHigh()[axis]));
}

LogicalResult GatherOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  RankedTensorType input = getRankedType(adaptor.getInput());
  uint64_t axis = adaptor.getAxis();
  if (axis >= uint64_t(input.getRank()))
    return emitOptionalError(loc, "cannot gather along axis ", int64_t(axis),
                             " of ", input);
  SmallVector<int64_t> shape(input.getShape().take_front(axis));
  llvm::append_range(shape, getShape(adaptor.getIndices()));
  llvm::append_range(shape, input.getShape().drop_front(axis + 1));
  return inferTensor(types, shape, input.getElementType());
}

AxisLinks GatherOp::getAxisLinks(unsigned) {
  AxisLinks links;
  auto picked = int64_t(getAxis());
  int64_t count = getRankedType(getIndices()).getRank();
  for (int64_t axis : llvm::seq(getRankedType(getInput()).getRank()))
    if (axis != picked)
      links.push_back({0, axis, axis < picked ? axis : axis + count - 1});
  for (int64_t axis : llvm::seq(count))
    links.push_back({1, axis, picked + axis});
  return links;
}
