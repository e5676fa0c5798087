// Registration of the tensor ops; constants and pointwise ops.

#include "Inference.h"

using namespace mlir;
using namespace mlir::qat;

static ParseResult parseConstantType(OpAsmParser &parser, ElementsAttr value,
                                     Type &type) {
  type = value.getType();
  return succeeded(parser.parseOptionalKeyword("as")) ? parser.parseType(type)
                                                      : success();
}

static void printConstantType(OpAsmPrinter &printer, Operation *,
                              ElementsAttr value, Type type) {
  if (type != value.getType())
    printer << "as " << type;
}

#define GET_OP_CLASSES
#include "qat/Dialect/TensorOps.cpp.inc"

void QatDialect::registerTensorOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/TensorOps.cpp.inc"
      >();
}

void ConstantOp::build(OpBuilder &builder, OperationState &state,
                       const Tensor &tensor) {
  ElementsAttr value = tensor.toAttr(builder.getContext());
  build(builder, state, value.getType(), value);
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

LogicalResult ConstantOp::verify() {
  ShapedType stored = getValue().getShapedType();
  std::optional<ScalarType> scalar = getScalarType(stored.getElementType());
  if (!scalar || scalar != getScalarType(getType().getElementType()) ||
      stored.getShape() != getType().getShape())
    return emitOpError("cannot store ") << getType() << " as " << stored;
  return success();
}

LogicalResult SizesOp::verify() {
  if (int64_t(getSizes().size()) != getType().getNumElements())
    return emitOpError("needs one operand for each element of ") << getType();
  return success();
}

LogicalResult BitcastOp::verify() {
  if (getInput().getType().getElementTypeBitWidth() !=
      getType().getElementTypeBitWidth())
    return emitOpError("cannot change the width of the elements");
  return success();
}

/// Broadcasts `operands`, of which `alike` must share an element type. That is
/// the result's too, unless `resultType` is given.
static LogicalResult inferPointwise(std::optional<Location> loc,
                                    ValueRange operands, ValueRange alike,
                                    SmallVectorImpl<Type> &types,
                                    Type resultType = {}) {
  Type elementType = getElementTypeOrSelf(alike.front());
  if (!elementType.isIntOrFloat())
    return emitOptionalError(loc, "expected numbers, got ", elementType);
  for (Value operand : alike)
    if (getElementTypeOrSelf(operand) != elementType)
      return emitOptionalError(loc, "element types ", elementType, " and ",
                               getElementTypeOrSelf(operand), " differ");
  SmallVector<int64_t> shape;
  for (Value operand : operands) {
    auto joined = broadcastShapes(shape, getShape(operand));
    if (failed(joined))
      return emitOptionalError(loc, operand.getType(),
                               " does not broadcast with ",
                               RankedTensorType::get(shape, elementType));
    shape = std::move(*joined);
  }
  return inferTensor(types, shape, resultType ? resultType : elementType);
}

static bool isDefinedOn(UnaryKind kind, Type type) {
  if (kind == UnaryKind::LogicalNot || type.isInteger(1))
    return kind == UnaryKind::LogicalNot && type.isInteger(1);
  return isa<FloatType>(type) || kind == UnaryKind::Abs ||
         kind == UnaryKind::Neg || kind == UnaryKind::Sign;
}

static bool isDefinedOn(BinaryKind kind, Type type) {
  bool logical =
      kind == BinaryKind::LogicalAnd || kind == BinaryKind::LogicalOr;
  return logical == type.isInteger(1) &&
         (kind != BinaryKind::BitwiseAnd || type.isInteger()) &&
         (kind != BinaryKind::Pow || isa<FloatType>(type));
}

template <typename Adaptor>
static LogicalResult inferFunction(std::optional<Location> loc, Adaptor adaptor,
                                   SmallVectorImpl<Type> &types) {
  ValueRange operands = adaptor.getOperands();
  Type type = getElementTypeOrSelf(operands.front());
  if (!isDefinedOn(adaptor.getKind(), type))
    return emitOptionalError(loc, stringifyEnum(adaptor.getKind()),
                             " is not defined on ", type);
  return inferPointwise(loc, operands, operands, types);
}

LogicalResult UnaryOp::inferReturnTypes(MLIRContext *,
                                        std::optional<Location> loc,
                                        Adaptor adaptor,
                                        SmallVectorImpl<Type> &types) {
  return inferFunction(loc, adaptor, types);
}

LogicalResult BinaryOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  return inferFunction(loc, adaptor, types);
}

LogicalResult CompareOp::inferReturnTypes(MLIRContext *context,
                                          std::optional<Location> loc,
                                          Adaptor adaptor,
                                          SmallVectorImpl<Type> &types) {
  return inferPointwise(loc, adaptor.getOperands(), adaptor.getOperands(),
                        types, IntegerType::get(context, 1));
}

LogicalResult SelectOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  return inferPointwise(loc, adaptor.getOperands(),
                        adaptor.getOperands().drop_front(), types);
}

LogicalResult FmaOp::inferReturnTypes(MLIRContext *,
                                      std::optional<Location> loc,
                                      Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  return inferPointwise(loc, adaptor.getOperands(), adaptor.getOperands(),
                        types);
}
