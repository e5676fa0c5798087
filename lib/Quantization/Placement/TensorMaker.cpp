#include "TensorMaker.h"

#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

TensorMaker::TensorMaker(Value origin, std::string scope, NodeIndex *index)
    : builder(origin.getLoc(), origin.getContext()), origin(origin),
      scope(std::move(scope)), index(index) {
  builder.setInsertionPointAfterValue(origin);
}

void TensorMaker::inheritDevice(Operation *node) const {
  cast<NodeInterface>(node).setDeviceAttr(
      origin.getDefiningOp<NodeInterface>().getDeviceAttr());
}

void TensorMaker::adopt(Operation *node, const Twine &name) {
  if (!index)
    return;
  index->setName(node, name);
  inheritDevice(node);
}

Value TensorMaker::constant(const Tensor &value, const Twine &name) {
  if (!index)
    return ConstantOp::create(builder, value);
  NodeOp node = index->createConst(builder, name, value);
  inheritDevice(node);
  return node.getResult(0);
}

Value TensorMaker::createIntegers(ArrayRef<int64_t> values, const Twine &name) {
  return constant(Tensor::fromInts(std::ssize(values), values),
                  getScopedName(name.str()));
}

Value TensorMaker::createNode(Primitive kind, ValueRange operands,
                              StringRef name) {
  auto graph = cast<GraphInterface>(builder.getBlock()->getParentOp());
  Operation *node = graph.createPrimitive(builder, *index, getScopedName(name),
                                          kind, operands);
  inheritDevice(node);
  return node->getResult(0);
}

Value TensorMaker::reshape(Value tensor, ArrayRef<int64_t> shape,
                           StringRef name) {
  if (!index)
    return ReshapeOp::create(builder, getRankedType(tensor).clone(shape),
                             tensor, ValueRange());
  return createNode(Primitive::ToShape,
                    {tensor, createIntegers(shape, name + "/argument")}, name);
}

Value TensorMaker::transpose(Value tensor, ArrayRef<int64_t> order,
                             StringRef name) {
  if (!index)
    return TransposeOp::create(builder, tensor, order);
  return createNode(Primitive::ToOrder,
                    {tensor, createIntegers(order, name + "/argument")}, name);
}

Value TensorMaker::crop(Value tensor, ArrayRef<int64_t> shape, StringRef name) {
  SmallVector<int64_t> zeros(shape.size()), ones(shape.size(), 1);
  if (!index)
    return SliceOp::create(builder, tensor, zeros, shape, ones);
  return createNode(Primitive::Window,
                    {tensor, createIntegers(zeros, name + "/begin"),
                     createIntegers(shape, name + "/size")},
                    name);
}

Value TensorMaker::multiply(Value lhs, Value rhs, StringRef name) {
  return index ? createNode(Primitive::Product, {lhs, rhs}, name)
               : BinaryOp::create(builder, BinaryKind::Mul, lhs, rhs);
}

Value TensorMaker::divide(Value lhs, Value rhs, StringRef name) {
  return index ? createNode(Primitive::Quotient, {lhs, rhs}, name)
               : BinaryOp::create(builder, BinaryKind::Div, lhs, rhs);
}

static Value reduceToOnes(ImplicitLocOpBuilder &builder, Value tensor,
                          ArrayRef<int64_t> axes) {
  auto shape = llvm::to_vector(getShape(tensor));
  auto resolved = llvm::map_to_vector(axes, [&](int64_t axis) {
    return axis < 0 ? axis + std::ssize(shape) : axis;
  });
  llvm::sort(resolved);
  for (int64_t axis : resolved)
    shape[axis] = 1;
  SmallVector<Value> sizes;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (ShapedType::isDynamic(size))
      sizes.push_back(tensor::DimOp::create(builder, tensor, int64_t(axis)));
  return ReshapeOp::create(
      builder, getRankedType(tensor).clone(shape),
      ReduceOp::create(builder, ReduceKind::Max, tensor, resolved), sizes);
}

Value TensorMaker::measure(Value tensor, ArrayRef<int64_t> axes, float floor,
                           StringRef name) {
  Value least =
      constant(Tensor::fromFloats({}, floor), getScopedName(name) + "/least");
  if (!index) {
    Value magnitudes = UnaryOp::create(builder, UnaryKind::Abs, tensor);
    return BinaryOp::create(builder, BinaryKind::Max,
                            reduceToOnes(builder, magnitudes, axes), least);
  }
  Value magnitudes =
      createNode(Primitive::Magnitude, tensor, name.str() + "/abs");
  Value greatest = createNode(
      Primitive::Greatest, {magnitudes, createIntegers(axes, name + "/axes")},
      name.str() + "/max");
  return createNode(Primitive::Greater, {greatest, least}, name);
}
