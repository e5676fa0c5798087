#include "Quantizers/TensorExpression.h"

#include "qat/Interpreter/Interpreter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

Tensor qat::getConstantTensor(Value tensor) {
  Attribute attr;
  matchPattern(tensor, m_Constant(&attr));
  return Tensor::fromAttr(attr).value_or(Tensor());
}

ExpressionBuilder::~ExpressionBuilder() {
  for (Operation *op : llvm::reverse(created))
    if (op->use_empty())
      op->erase();
}

SmallVector<Value> ExpressionBuilder::fold(Operation *op) {
  created.push_back(op);
  if (op->getNumOperands() == 0 ||
      !llvm::all_of(op->getOperands(), [](Value operand) {
        return isa<TensorType>(operand.getType()) &&
               matchPattern(operand, m_Constant());
      }))
    return op->getResults();
  auto results =
      evaluate(op, llvm::map_to_vector(op->getOperands(), getConstantTensor));
  if (failed(results))
    return op->getResults();
  return llvm::map_to_vector(
      *results, [&](const Tensor &result) { return Value(constant(result)); });
}

Expression ExpressionBuilder::wrap(Value value) { return {*this, value}; }

Expression ExpressionBuilder::constant(const Tensor &value) {
  return create<ConstantOp>(value);
}

OpFoldResult ExpressionBuilder::getSize(Value tensor, int64_t axis) {
  int64_t size = getShape(tensor)[axis];
  if (ShapedType::isStatic(size))
    return builder.getIndexAttr(size);
  Value position = create<arith::ConstantIndexOp>(axis);
  return Value(create<tensor::DimOp>(tensor, position));
}

Expression ExpressionBuilder::getSizeTensor(OpFoldResult size) {
  if (auto value = dyn_cast<Value>(size))
    return create<SizesOp>(RankedTensorType::get({}, builder.getI64Type()),
                           value);
  return constant(
      Tensor::fromInts({}, *getConstantIntValue(size), ScalarType::I64));
}

Expression ExpressionBuilder::reshape(Value tensor,
                                      ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamicSizes] = decomposeMixedValues(sizes);
  if (ArrayRef(shape) == getShape(tensor))
    return wrap(tensor);
  return create<ReshapeOp>(getRankedType(tensor).clone(shape), tensor,
                           dynamicSizes);
}

LogicalResult ExpressionBuilder::require(Expression condition,
                                         const Twine &message) {
  Tensor known = getConstantTensor(condition);
  if (!known)
    CheckOp::create(builder, loc, condition, builder.getStringAttr(message));
  else if (llvm::is_contained(known.getBytes(), 0))
    return emitError(loc, message);
  return success();
}

Expression Expression::like(double number) const {
  Tensor scalar(*getScalarType(getElementTypeOrSelf(value)), {});
  scalar.setFloat(0, number);
  return builder->constant(scalar);
}

Expression Expression::cast(Type elementType) const {
  if (getElementTypeOrSelf(value) == elementType)
    return *this;
  return builder->create<CastOp>(getRankedType(value).clone(elementType),
                                 value);
}

Expression Expression::apply(UnaryKind kind) const {
  return builder->create<UnaryOp>(kind, value);
}

Expression Expression::apply(BinaryKind kind, Expression other) const {
  return builder->create<BinaryOp>(kind, value, other.value);
}

Expression Expression::is(Predicate kind, Expression other) const {
  return builder->create<CompareOp>(kind, value, other.value);
}

Expression Expression::select(Expression onTrue, Expression onFalse) const {
  Tensor known = getConstantTensor(value);
  // A constant folds anyway, and must keep the shape of the condition.
  if (known && !llvm::is_contained(known.getBytes(), 1) &&
      !matchPattern(onFalse.value, m_Constant()))
    return onFalse;
  return builder->create<SelectOp>(value, onTrue.value, onFalse.value);
}

Expression Expression::multiplyAdd(Expression factor, Expression term,
                                   bool fused) const {
  if (fused)
    return builder->create<FmaOp>(value, factor.value, term.value);
  return *this * factor + term;
}
