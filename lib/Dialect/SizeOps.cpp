// The ops that make sizes, and those that take sizes which no type can state.

#include "qat/Dialect/SizeOps.h"

#include "qat/Dialect/Shapes.h"
#include "qat/Dialect/SizeResolver.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/SizeOps.cpp.inc"

void QatDialect::registerSizeOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/SizeOps.cpp.inc"
      >();
}

/// Whether `op` gives the type of its first operand, but for the sizes of
/// `axes`.
static LogicalResult verifyChangedAxes(Operation *op, ArrayRef<int64_t> axes) {
  RankedTensorType input = getRankedType(op->getOperand(0));
  RankedTensorType result = getRankedType(op->getResult(0));
  SmallVector<int64_t> shape(input.getShape());
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= std::min(input.getRank(), result.getRank()))
      return op->emitOpError("has no axis ") << axis;
    shape[axis] = result.getDimSize(axis);
  }
  if (input.clone(shape) != result)
    return op->emitOpError("cannot make ") << result << " of " << input;
  return success();
}

static AxisLinks linkOtherAxes(Value input, ArrayRef<int64_t> axes) {
  AxisLinks links;
  for (int64_t axis : llvm::seq(getRankedType(input).getRank()))
    if (!llvm::is_contained(axes, axis))
      links.push_back({0, axis, axis});
  return links;
}

LogicalResult ScaleSizeOp::verify() {
  APFloat factor = cast<FloatAttr>(getFactor()).getValue();
  if (!factor.isNormal() || factor.isNegative() ||
      !llvm::is_contained(
          {UnaryKind::Trunc, UnaryKind::Ceil, UnaryKind::RoundEven},
          getRounding()))
    return emitOpError(
        "needs a positive factor, and trunc, ceil or round_even");
  return success();
}

int64_t ScaleSizeOp::apply(int64_t size) {
  auto factor = cast<FloatAttr>(getFactor());
  auto scale = [&](auto by) -> double {
    return getDivides() ? decltype(by)(size) / by : decltype(by)(size) * by;
  };
  double value = factor.getType().isF32()
                     ? scale(float(factor.getValueAsDouble()))
                     : scale(factor.getValueAsDouble());
  value = std::clamp(value, 0.0, double(kSizeLimit));
  if (getRounding() == UnaryKind::Trunc)
    return int64_t(value);
  return int64_t(getRounding() == UnaryKind::Ceil ? std::ceil(value)
                                                  : std::nearbyint(value));
}

LogicalResult IotaOp::verify() {
  if (getType().hasStaticShape())
    return emitOpError("must have a dynamic size");
  return success();
}

AxisLinks IotaOp::getAxisLinks(unsigned) { return {}; }

void IotaOp::addSizeRules(SizeRules &rules) {
  rules.nonNegative.push_back(getCount());
}

OpFoldResult IotaOp::deriveSize(SizeResolver &resolver, unsigned, int64_t) {
  return resolver.resolve(getCount());
}

LogicalResult DynamicSliceOp::verify() {
  if (failed(verifyChangedAxes(*this, int64_t(getAxis()))))
    return failure();
  if (getType().isDynamicDim(getAxis()) != bool(getCount()))
    return emitOpError("needs a count if, and only if, its type has none");
  if (getStep() == 0 || !llvm::isInt<32>(getStep()))
    return emitOpError("needs a step of 32 bits that is not zero");
  return success();
}

SmallVector<ViewAxis> DynamicSliceOp::getViewAxes() {
  SmallVector<ViewAxis> axes;
  for (int64_t axis : llvm::seq(getType().getRank()))
    axes.push_back({axis});
  axes[getAxis()].step = getStep();
  axes[getAxis()].dynamicBegin = getBegin();
  return axes;
}

void DynamicSliceOp::addSizeRules(SizeRules &rules) {
  auto axis = int64_t(getAxis());
  rules.spans.push_back(
      {{getResult(), axis}, {getInput(), axis}, getBegin(), getStep()});
}

OpFoldResult DynamicSliceOp::deriveSize(SizeResolver &resolver, unsigned,
                                        int64_t axis) {
  return uint64_t(axis) == getAxis() ? resolver.resolve(getCount())
                                     : resolver.getSize(getInput(), axis);
}

LogicalResult DynamicPadOp::verify() {
  if (failed(verifyChangedAxes(*this, int64_t(getAxis()))))
    return failure();
  if (!getType().isDynamicDim(getAxis()) ||
      getValue().getType().getElementType() != getType().getElementType())
    return emitOpError("needs a dynamic size on its axis, and a value of its "
                       "element type");
  return success();
}

AxisLinks DynamicPadOp::getAxisLinks(unsigned) {
  return linkOtherAxes(getInput(), int64_t(getAxis()));
}

void DynamicPadOp::addSizeRules(SizeRules &rules) {
  rules.nonNegative.append({getLow(), getHigh()});
}

OpFoldResult DynamicPadOp::deriveSize(SizeResolver &resolver, unsigned,
                                      int64_t axis) {
  OpFoldResult size = resolver.getSize(getInput(), axis);
  if (uint64_t(axis) == getAxis())
    for (Value margin : {getLow(), getHigh()})
      size = resolver.add(size, resolver.resolve(margin));
  return size;
}

LogicalResult StretchOp::verify() {
  if (getDynamicSizes().size() != getType().getNumDynamicDims())
    return emitOpError("needs one operand for each dynamic size of ")
           << getType();
  if (getAxes().empty())
    return emitOpError("needs an axis");
  return verifyChangedAxes(*this, getAxes());
}

AxisLinks StretchOp::getAxisLinks(unsigned) {
  return linkOtherAxes(getInput(), getAxes());
}

void StretchOp::addSizeRules(SizeRules &rules) {
  for (int64_t axis : getAxes())
    rules.stretched.push_back({{getInput(), axis}, {getResult(), axis}});
}

OpFoldResult StretchOp::deriveSize(SizeResolver &resolver, unsigned,
                                   int64_t axis) {
  return resolver.resolve(
      getDynamicSizes()[getType().getDynamicDimIndex(axis)]);
}
