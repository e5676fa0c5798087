#include "qat/Dialect/IntegerOps.h"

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
