// Types, rules and axes of the ops that combine many elements into one.

#include "Inference.h"

using namespace mlir;
using namespace mlir::qat;

/// The largest distance of a level from its zero point.
static double getLargestMagnitude(quant::QuantizedType type) {
  int64_t zero = 0;
  ArrayRef<int64_t> zeroPoints = zero;
  if (auto uniform = dyn_cast<quant::UniformQuantizedType>(type))
    zero = uniform.getZeroPoint();
  else if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(type))
    zeroPoints = perAxis.getZeroPoints();
  return double(
      std::max(type.getStorageTypeMax() - *llvm::min_element(zeroPoints),
               *llvm::max_element(zeroPoints) - type.getStorageTypeMin()));
}

/// The type that holds a sum, over `sizes`, of products of `factors`.
static FailureOr<Type> inferAccumulator(std::optional<Location> loc,
                                        ValueRange factors,
                                        ArrayRef<int64_t> sizes) {
  Type first = getElementTypeOrSelf(factors.front());
  double bound = 1;
  for (Value factor : factors) {
    Type type = getElementTypeOrSelf(factor);
    auto quantized = dyn_cast<quant::QuantizedType>(type);
    if (quantized ? !isa<quant::UniformQuantizedType>(first) : type != first)
      return emitOptionalError(loc, "cannot multiply ", first, " by ", type);
    if (quantized)
      bound *= getLargestMagnitude(quantized);
  }
  if (!isa<quant::QuantizedType>(first))
    return first;
  for (int64_t size : sizes)
    bound *= ShapedType::isDynamic(size) ? 0x1p31 : double(size);
  return Type(IntegerType::get(first.getContext(), bound < 0x1p31 ? 32 : 64));
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  RankedTensorType input = getRankedType(adaptor.getInput());
  ArrayRef<int64_t> axes = adaptor.getAxes();
  SmallVector<int64_t> kept, reduced;
  for (auto [axis, size] : llvm::enumerate(input.getShape()))
    (llvm::is_contained(axes, int64_t(axis)) ? reduced : kept).push_back(size);
  if (reduced.size() != axes.size() || !llvm::is_sorted(axes))
    return emitOptionalError(loc, "[", axes, "] are not ascending axes of ",
                             input);

  ReduceKind kind = adaptor.getKind();
  Type type = input.getElementType();
  if (kind == ReduceKind::Min || kind == ReduceKind::Max)
    return inferTensor(types, kept, type);
  if (type.isInteger(1) || (!type.isIntOrFloat() && kind != ReduceKind::Sum))
    return emitOptionalError(loc, stringifyEnum(kind), " is not defined on ",
                             type);
  FailureOr<Type> sum = inferAccumulator(loc, adaptor.getOperands(), reduced);
  return failed(sum) ? failure() : inferTensor(types, kept, *sum);
}

/// The links of a result that is `input` without the axes `dropped`.
static AxisLinks getReductionLinks(Value input, ArrayRef<int64_t> dropped) {
  AxisLinks links;
  for (int64_t axis : llvm::seq(getRankedType(input).getRank()))
    if (!llvm::is_contained(dropped, axis))
      links.push_back({0, axis, int64_t(links.size())});
  return links;
}

AxisLinks ReduceOp::getAxisLinks(unsigned) {
  return getReductionLinks(getInput(), getAxes());
}

LogicalResult ArgReduceOp::inferReturnTypes(MLIRContext *context,
                                            std::optional<Location> loc,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  if (adaptor.getKind() != ReduceKind::Min &&
      adaptor.getKind() != ReduceKind::Max)
    return emitOptionalError(loc, "only min and max have an index");
  SmallVector<int64_t> shape(getShape(adaptor.getInput()));
  uint64_t axis = adaptor.getAxis();
  if (axis >= shape.size() || shape[axis] == 0)
    return emitOptionalError(loc, "cannot search axis ", int64_t(axis), " of ",
                             adaptor.getInput().getType());
  shape.erase(shape.begin() + axis);
  return inferTensor(types, shape, IntegerType::get(context, 64));
}

AxisLinks ArgReduceOp::getAxisLinks(unsigned) {
  return getReductionLinks(getInput(), int64_t(getAxis()));
}

void ArgReduceOp::addSizeRules(SizeRules &rules) {
  rules.nonEmpty.push_back({getInput(), int64_t(getAxis())});
}

/// The NHWC shape of the result of sliding a window over `image`.
static FailureOr<SmallVector<int64_t>>
inferWindowShape(std::optional<Location> loc, ArrayRef<int64_t> image,
                 ArrayRef<int64_t> taps, ArrayRef<int64_t> strides,
                 ArrayRef<int64_t> dilations,
                 std::optional<ArrayRef<int64_t>> padding, int64_t channels) {
  auto holds = [](ArrayRef<int64_t> values, size_t count, int64_t least) {
    return values.size() == count && llvm::all_of(values, [&](int64_t value) {
             return value >= least && llvm::isUInt<31>(value);
           });
  };
  if (!holds(taps, 2, 1) || !holds(strides, 2, 1) || !holds(dilations, 2, 1))
    return emitOptionalError(
        loc, "a window needs two positive extents, strides and dilations");
  if (padding && !holds(*padding, 4, 0))
    return emitOptionalError(loc, "padding needs four non-negative sizes");
  Window window = makeWindow(image, taps, strides, dilations, padding);
  for (const WindowAxis &axis : window)
    if (ShapedType::isStatic(axis.input) && axis.getOutput() < 0)
      return emitOptionalError(loc, "a window of ", axis.getReach(),
                               " does not fit an image side of ", axis.input);
  return SmallVector<int64_t>{image[0], window[0].getOutput(),
                              window[1].getOutput(), channels};
}

static OpFoldResult deriveWindowSize(WindowInterface op, SizeResolver &resolver,
                                     int64_t axis) {
  OpFoldResult size = resolver.getSize(op.getInput(), axis);
  if (axis == 0 || axis == 3)
    return size;
  WindowAxis window = op.getWindow()[axis - 1];
  int64_t slack = window.stride - 1;
  if (op.getPadding())
    slack += window.padBefore + window.padAfter - (window.getReach() - 1);
  size = resolver.floorDiv(resolver.add(size, resolver.getConstant(slack)),
                           resolver.getConstant(window.stride));
  return slack < 0 ? resolver.max(size, resolver.getConstant(0)) : size;
}

template <typename Adaptor>
static LogicalResult inferConvolution(std::optional<Location> loc,
                                      Adaptor adaptor, bool depthwise,
                                      SmallVectorImpl<Type> &types) {
  ArrayRef<int64_t> image = getShape(adaptor.getInput());
  ArrayRef<int64_t> filter = getShape(adaptor.getFilter());
  bool fits = image.size() == 4 && filter.size() == 4 &&
              llvm::all_of(filter, [](int64_t size) { return size > 0; });
  if (fits && ShapedType::isStatic(image[3]))
    fits = depthwise ? image[3] == filter[2]
                     : image[3] > 0 && image[3] % filter[2] == 0 &&
                           filter[3] % (image[3] / filter[2]) == 0;
  if (!fits)
    return emitOptionalError(loc, "cannot convolve ",
                             adaptor.getInput().getType(), " with the filter ",
                             adaptor.getFilter().getType());
  auto shape =
      inferWindowShape(loc, image, filter.take_front(2), adaptor.getStrides(),
                       adaptor.getDilations(), adaptor.getPadding(),
                       depthwise ? filter[2] * filter[3] : filter[3]);
  if (failed(shape))
    return failure();
  FailureOr<Type> sum = inferAccumulator(loc, adaptor.getOperands(),
                                         filter.take_front(depthwise ? 2 : 3));
  return failed(sum) ? failure() : inferTensor(types, *shape, *sum);
}

template <typename OpT>
static Window getConvolutionWindow(OpT op) {
  return makeWindow(getShape(op.getInput()), getShape(op.getFilter()),
                    op.getStrides(), op.getDilations(), op.getPadding());
}

LogicalResult Conv2DOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  return inferConvolution(loc, adaptor, /*depthwise=*/false, types);
}

Window Conv2DOp::getWindow() { return getConvolutionWindow(*this); }
AxisLinks Conv2DOp::getAxisLinks(unsigned) { return {{0, 0, 0}}; }
OpOperand &Conv2DOp::getDataOperand() { return getInputMutable(); }
OpOperand &Conv2DOp::getWeightsOperand() { return getFilterMutable(); }
AxisRange Conv2DOp::getChannelAxes() { return {3}; }

int64_t Conv2DOp::getDepth() {
  return llvm::product_of(getShape(getFilter()).drop_back(1));
}

OpFoldResult Conv2DOp::deriveSize(SizeResolver &resolver, unsigned,
                                  int64_t axis) {
  return deriveWindowSize(*this, resolver, axis);
}

LogicalResult
DepthwiseConv2DOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                    Adaptor adaptor,
                                    SmallVectorImpl<Type> &types) {
  return inferConvolution(loc, adaptor, /*depthwise=*/true, types);
}

Window DepthwiseConv2DOp::getWindow() { return getConvolutionWindow(*this); }
AxisLinks DepthwiseConv2DOp::getAxisLinks(unsigned) { return {{0, 0, 0}}; }
OpOperand &DepthwiseConv2DOp::getDataOperand() { return getInputMutable(); }
OpOperand &DepthwiseConv2DOp::getWeightsOperand() { return getFilterMutable(); }
AxisRange DepthwiseConv2DOp::getChannelAxes() { return {2, 2}; }

int64_t DepthwiseConv2DOp::getDepth() {
  return llvm::product_of(getShape(getFilter()).drop_back(2));
}

OpFoldResult DepthwiseConv2DOp::deriveSize(SizeResolver &resolver, unsigned,
                                           int64_t axis) {
  return deriveWindowSize(*this, resolver, axis);
}

LogicalResult MatMulOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  ArrayRef<int64_t> lhs = getShape(adaptor.getLhs());
  ArrayRef<int64_t> rhs = getShape(adaptor.getRhs());
  FailureOr<SmallVector<int64_t>> shape = failure();
  if (lhs.size() >= 2 && rhs.size() >= 2 &&
      mayBeEqual(lhs.back(), rhs.end()[-2]))
    shape = broadcastShapes(lhs.drop_back(2), rhs.drop_back(2));
  if (failed(shape))
    return emitOptionalError(loc, "cannot multiply the matrices ",
                             adaptor.getLhs().getType(), " and ",
                             adaptor.getRhs().getType());
  shape->append({lhs.end()[-2], rhs.back()});
  FailureOr<Type> sum = inferAccumulator(loc, adaptor.getOperands(),
                                         std::max(lhs.back(), rhs.end()[-2]));
  return failed(sum) ? failure() : inferTensor(types, *shape, *sum);
}

AxisLinks MatMulOp::getAxisLinks(unsigned) {
  AxisLinks links = getBroadcastLinks(*this, /*skipped=*/2);
  int64_t rank = getType().getRank();
  links.push_back({0, getLhs().getType().getRank() - 2, rank - 2});
  links.push_back({1, getRhs().getType().getRank() - 1, rank - 1});
  return links;
}

void MatMulOp::addSizeRules(SizeRules &rules) {
  rules.equal.push_back({{getLhs(), getLhs().getType().getRank() - 1},
                         {getRhs(), getRhs().getType().getRank() - 2}});
}

OpOperand &MatMulOp::getDataOperand() { return getLhsMutable(); }
OpOperand &MatMulOp::getWeightsOperand() { return getRhsMutable(); }

AxisRange MatMulOp::getChannelAxes() {
  return {getRhs().getType().getRank() - 1};
}

int64_t MatMulOp::getDepth() {
  return std::max(getShape(getLhs()).back(), getShape(getRhs()).end()[-2]);
}

LogicalResult Pool2DOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  RankedTensorType image = getRankedType(adaptor.getInput());
  if (image.getRank() != 4 || (adaptor.getKind() == PoolKind::Average &&
                               !isa<FloatType>(image.getElementType())))
    return emitOptionalError(loc, "cannot pool ", image);
  auto shape = inferWindowShape(loc, image.getShape(), adaptor.getExtent(),
                                adaptor.getStrides(), {1, 1},
                                adaptor.getPadding(), image.getDimSize(3));
  return failed(shape) ? failure()
                       : inferTensor(types, *shape, image.getElementType());
}

Window Pool2DOp::getWindow() {
  return makeWindow(getShape(getInput()), getExtent(), getStrides(), {1, 1},
                    getPadding());
}

AxisLinks Pool2DOp::getAxisLinks(unsigned) { return {{0, 0, 0}, {0, 3, 3}}; }

OpFoldResult Pool2DOp::deriveSize(SizeResolver &resolver, unsigned,
                                  int64_t axis) {
  return deriveWindowSize(*this, resolver, axis);
}
