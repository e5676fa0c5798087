#include "qat/Dialect/TrainingOps.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/TrainingOps.cpp.inc"

void QatDialect::registerTrainingOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/TrainingOps.cpp.inc"
      >();
}

void ObserveOp::build(OpBuilder &builder, OperationState &state, Value input,
                      UpdateRule rule, std::optional<int64_t> axis,
                      std::optional<int64_t> channels) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.rule = UpdateRuleAttr::get(builder.getContext(), rule);
  SmallVector<int64_t> shape;
  if (axis) {
    properties.axis = builder.getIntegerAttr(
        builder.getIntegerType(64, /*isSigned=*/true), *axis);
    shape.push_back(channels.value_or(ShapedType::kDynamic));
  }
  if (channels)
    properties.channels = builder.getI64IntegerAttr(*channels);
  Type range = RankedTensorType::get(shape, builder.getF32Type());
  state.addOperands(input);
  state.addTypes({range, range});
}

LogicalResult ObserveOp::verify() {
  // Rule 1.
  Type dtype = getValueType(getInput().getType().getElementType());
  if (!isa<FloatType, UnknownType>(dtype))
    return emitOpError("expected a float input, got ") << dtype;
  // Rule 2.
  double decay = getDecay().convertToDouble();
  if (std::isnan(decay) || decay <= 0 || decay >= 1)
    return emitOpError("expected a decay between 0 and 1, got ") << decay;
  // Rule 3.
  if (getInitialMin() > getInitialMax())
    return emitOpError("has an initial minimum above its initial maximum");
  // Rule 4.
  if (IntegerAttr delay = getDelayAttr(); delay && delay.getInt() < 1)
    return emitOpError("expected a positive delay, got ") << delay.getInt();
  // Rule 5.
  if (IntegerAttr channels = getChannelsAttr();
      channels && (channels.getInt() < 1 || !getAxis()))
    return emitOpError("expected a positive number of channels, with an axis");
  // Rule 6.
  if (getMinVariable() && getMinVariable() == getMaxVariable())
    return emitOpError("keeps both bounds in the variable ")
           << getMinVariableAttr();
  return success();
}

LogicalResult FoldNormOp::verify() {
  // Rule 1.
  if (getEpsilon().isNegative())
    return emitOpError("has a negative epsilon");
  // Rule 2.
  if (getWeightAxis() != -1 && getWeightAxis() != -2)
    return emitOpError("expected a weight axis of -1 or -2, got ")
           << getWeightAxis();
  // Rule 3.
  if (IntegerAttr delay = getFreezeDelayAttr();
      delay && (delay.getInt() < 0 || !getBatch()))
    return emitOpError("expected a freeze delay of at least 0, with a batch");
  return success();
}
