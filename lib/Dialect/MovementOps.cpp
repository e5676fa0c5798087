// Types and rules of the ops that only move elements.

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

LogicalResult ReshapeOp::verify() {
  RankedTensorType input = getInput().getType();
  if (input.hasStaticShape() && getType().hasStaticShape() &&
      input.getNumElements() != getType().getNumElements())
    return emitOpError("cannot reshape ") << input << " to " << getType();
  return verifySizedOp(*this);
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

LogicalResult GatherOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  RankedTensorType input = getRankedType(adaptor.getInput());
  uint64_t axis = adaptor.getAxis();
  if (axis >= uint64_t(input.getRank()) || input.getDimSize(axis) == 0)
    return emitOptionalError(loc, "cannot gather along axis ", int64_t(axis),
                             " of ", input);
  SmallVector<int64_t> shape(input.getShape().take_front(axis));
  llvm::append_range(shape, getShape(adaptor.getIndices()));
  llvm::append_range(shape, input.getShape().drop_front(axis + 1));
  return inferTensor(types, shape, input.getElementType());
}
