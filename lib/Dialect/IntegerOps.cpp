#include "qat/Dialect/IntegerOps.h"

#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/Shapes.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/IntegerOps.cpp.inc"

void QatDialect::registerIntegerOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/IntegerOps.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/BlockOps.cpp.inc"
      >();
}

LogicalResult QuantizeOp::verify() {
  // Rule 1.
  if (getFormula() && getFormula() != FakeQuantFormula::Qdq && !getTiesUp())
    return emitOpError("needs ties_up with the formula ")
           << stringifyEnum(*getFormula());
  // Rule 2.
  if (std::optional<APFloat> inverse = getInverse();
      inverse && (!inverse->isFiniteNonZero() || inverse->isNegative()))
    return emitOpError("needs a positive and finite inverse");
  return success();
}

// Bytecode holds one optional attribute: a dictionary of the properties or, in
// files of version 0.1.0, `ties_up` alone.
void QuantizeOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeOptionalAttribute(
      getPropertiesAsAttr(getContext(), getProperties()));
}

LogicalResult QuantizeOp::readProperties(DialectBytecodeReader &reader,
                                         OperationState &state) {
  auto &properties = state.getOrAddProperties<Properties>();
  Attribute stored;
  if (failed(reader.readOptionalAttribute(stored)))
    return failure();
  properties.ties_up = dyn_cast_if_present<UnitAttr>(stored);
  if (!stored || properties.ties_up)
    return success();
  return setPropertiesFromAttr(properties, stored,
                               [&] { return reader.emitError(); });
}

LogicalResult RequantizeOp::verify() {
  // Rule 1.
  if (getInputs().empty() || getNumOperands() % 2 == 0)
    return emitOpError("needs one multiplier for each of one or more inputs");
  FailureOr<SmallVector<int64_t>> shape = SmallVector<int64_t>();
  for (Value operand : getOperands())
    if (succeeded(shape))
      shape = broadcastShapes(*shape, getShape(operand));
  if (failed(shape) || ArrayRef(*shape) != getType().getShape())
    return emitOpError("operands do not broadcast to ") << getType();

  // Rule 2.
  auto levels = cast<quant::QuantizedType>(getType().getElementType());
  if (getLowest() > getHighest() || getLowest() < levels.getStorageTypeMin() ||
      getHighest() > levels.getStorageTypeMax())
    return emitOpError("bounds must be ordered and within [")
           << levels.getStorageTypeMin() << ", " << levels.getStorageTypeMax()
           << "]";
  return success();
}
