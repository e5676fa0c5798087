// Checks the run-time shapes of a typed op, and calls its kernel.

#include "Evaluate.h"
#include "Kernels.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;
using kernels::Shape;

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

static FailureOr<SmallVector<int64_t>> inferShape(InferTypeOpInterface op,
                                                  ArrayRef<Tensor> operands) {
  SmallVector<Type> types;
  if (failed(op.inferReturnTypes(
          op.getContext(), op.getLoc(), StaticOperands(op, operands).get(),
          op->getRawDictionaryAttrs(), op->getPropertiesStorage(), {}, types)))
    return failure();
  return llvm::to_vector(cast<ShapedType>(types.front()).getShape());
}

/// The shape of a `qat.reshape` or `qat.broadcast`.
static SmallVector<int64_t> getStatedShape(Operation *op,
                                           ArrayRef<Tensor> operands) {
  SmallVector<int64_t> shape(getShape(op->getResult(0)));
  const Tensor *next = operands.begin() + 1;
  for (int64_t &size : shape)
    if (ShapedType::isDynamic(size))
      size = (next++)->getInt(0);
  return shape;
}

/// Where the operands disagree, `verifyStretching` tells.
static SmallVector<int64_t> getJointShape(ArrayRef<Tensor> operands) {
  SmallVector<int64_t> shape;
  for (const Tensor &operand : operands)
    shape = broadcastShapes(shape, operand.getShape()).value_or(shape);
  return shape;
}

/// Only an axis whose size is 1 by its type may be stretched to `shape`.
static LogicalResult verifyStretching(OpOperand &use, const Tensor &operand,
                                      Shape shape, size_t skippedAxes) {
  for (auto [declared, size, wanted] :
       zip(reverse(getShape(use.get()).drop_back(skippedAxes)),
           reverse(operand.getShape().drop_back(skippedAxes)),
           reverse(shape.drop_back(skippedAxes))))
    if (declared != 1 && size != wanted)
      return use.getOwner()->emitError("cannot broadcast the shape [")
             << operand.getShape() << "] to [" << shape << "]";
  return success();
}

static FailureOr<SmallVector<int64_t>>
getResultShape(Operation *op, ArrayRef<Tensor> operands) {
  FailureOr<SmallVector<int64_t>> shape;
  if (isa<ReshapeOp, BroadcastOp>(op))
    shape = getStatedShape(op, operands);
  else if (op->hasTrait<Pointwise>())
    shape = getJointShape(operands);
  else if (auto inferred = dyn_cast<InferTypeOpInterface>(op))
    shape = inferShape(inferred, operands);
  else
    shape = llvm::to_vector(getShape(op->getResult(0)));
  if (failed(shape))
    return failure();

  // No machine holds this much, and a failed allocation cannot be reported.
  constexpr int64_t kMostElements = int64_t(1) << 33;
  std::optional<int64_t> count = getCheckedByteSize(*shape, 1);
  if (!count || *count > kMostElements)
    return op->emitError("cannot make a tensor of shape [") << *shape << "]";
  if (isa<ReshapeOp>(op) && *count != operands[0].size())
    return op->emitError("cannot reshape ")
           << operands[0].size() << " elements to [" << *shape << "]";

  if (op->hasTrait<Pointwise>() || isa<BroadcastOp, MatMulOp>(op))
    for (auto [use, operand] : llvm::zip_equal(op->getOpOperands(), operands))
      if (isa<TensorType>(use.get().getType()) &&
          failed(verifyStretching(use, operand, *shape,
                                  isa<MatMulOp>(op) ? 2 : 0)))
        return failure();
  return shape;
}

//===----------------------------------------------------------------------===//
// Quantized values
//===----------------------------------------------------------------------===//

static quant::UniformQuantizedType getUniformType(Value tensor) {
  return dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(tensor));
}

static Tensor applyBroadcasting(BinaryKind kind, const Tensor &lhs,
                                const Tensor &rhs) {
  return kernels::binary(kind, lhs, kernels::broadcast(rhs, lhs.getShape()));
}

/// The levels less their zero points, as `i64`; any other tensor as it is.
static Tensor subtractZeroPoints(const Tensor &tensor, Value value) {
  Tensor zeroPoints;
  if (auto uniform = getUniformType(value))
    zeroPoints = Tensor::fromInts({}, uniform.getZeroPoint(), ScalarType::I64);
  if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(
          getElementTypeOrSelf(value))) {
    Shape trailing =
        tensor.getShape().drop_front(perAxis.getQuantizedDimension());
    SmallVector<int64_t> shape(trailing.size(), 1);
    shape.front() = int64_t(perAxis.getZeroPoints().size());
    zeroPoints =
        Tensor::fromInts(shape, perAxis.getZeroPoints(), ScalarType::I64);
  }
  if (!zeroPoints)
    return tensor;
  return applyBroadcasting(
      BinaryKind::Sub, kernels::convert(tensor, ScalarType::I64), zeroPoints);
}

static Tensor quantize(QuantizeOp op, const Tensor &input) {
  quant::UniformQuantizedType type = getUniformType(op);
  Tensor inverse = Tensor::fromFloats({}, float(1 / type.getScale()));
  return kernels::roundToLevels(
      applyBroadcasting(BinaryKind::Mul, input, inverse), op.getTiesUp(),
      type.getZeroPoint(), type.getStorageTypeMin(), type.getStorageTypeMax());
}

static Tensor dequantize(DequantizeOp op, const Tensor &input) {
  auto scale = float(getUniformType(op.getInput()).getScale());
  return applyBroadcasting(
      BinaryKind::Mul,
      kernels::convert(subtractZeroPoints(input, op.getInput()),
                       ScalarType::F32),
      Tensor::fromFloats({}, scale));
}

static Tensor requantize(RequantizeOp op, ArrayRef<Tensor> operands) {
  size_t count = op.getInputs().size();
  Tensor sum = operands.back();
  for (size_t index = 0; index < count; ++index) {
    Tensor term = kernels::binary(
        BinaryKind::Mul, kernels::convert(operands[index], ScalarType::F32),
        operands[count + index]);
    sum = kernels::binary(BinaryKind::Add, sum, term);
  }
  return kernels::roundToLevels(sum, /*tiesUp=*/false, /*zeroPoint=*/0,
                                op.getLowest(), op.getHighest());
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

/// A matrix with a row for each position outside `axes`.
static Tensor makeRows(const Tensor &input, ArrayRef<int64_t> axes) {
  SmallVector<int64_t> order;
  int64_t rows = 1, columns = 1;
  for (int64_t axis = 0; axis < input.getRank(); ++axis) {
    bool reduced = llvm::is_contained(axes, axis);
    (reduced ? columns : rows) *= input.getShape()[axis];
    if (!reduced)
      order.push_back(axis);
  }
  llvm::append_range(order, axes);
  return kernels::transpose(input, order).reshape({rows, columns});
}

static Tensor reduce(ReduceOp op, Tensor input, Shape shape) {
  if (op.getKind() == ReduceKind::Sum)
    input = subtractZeroPoints(input, op.getInput());
  return kernels::reduceRows(op.getKind(), makeRows(input, op.getAxes()))
      .reshape(shape);
}

template <typename OpT>
static Tensor convolve(OpT op, ArrayRef<Tensor> operands, Shape shape) {
  Shape taps = operands[1].getShape();
  Tensor filter = subtractZeroPoints(operands[1], op.getFilter());
  // A depthwise filter is one group for each channel.
  if (std::is_same_v<OpT, DepthwiseConv2DOp>)
    filter = filter.reshape({taps[0], taps[1], 1, shape.back()});
  return kernels::convolve(
      subtractZeroPoints(operands[0], op.getInput()), filter,
      makeWindow(operands[0].getShape(), taps, op.getStrides(),
                 op.getDilations(), op.getPadding()));
}

static Tensor multiply(MatMulOp op, ArrayRef<Tensor> operands, Shape shape) {
  auto getFactor = [&](unsigned index) {
    SmallVector<int64_t> batched(shape.drop_back(2));
    llvm::append_range(batched, operands[index].getShape().take_back(2));
    return kernels::broadcast(
        subtractZeroPoints(operands[index], op->getOperand(index)), batched);
  };
  return kernels::matmul(getFactor(0), getFactor(1), shape);
}

static Tensor pool(Pool2DOp op, const Tensor &image) {
  return kernels::pool(op.getKind(), image,
                       makeWindow(image.getShape(), op.getExtent(),
                                  op.getStrides(), {1, 1}, op.getPadding()));
}

static Tensor collectSizes(ArrayRef<Tensor> operands, Shape shape) {
  auto sizes = llvm::map_to_vector(
      operands, [](const Tensor &size) { return size.getInt(0); });
  return Tensor::fromInts(shape, sizes, ScalarType::I64);
}

static Tensor applyPointwise(Operation *op, ArrayRef<Tensor> operands,
                             Shape shape) {
  SmallVector<Tensor> in;
  for (const Tensor &operand : operands)
    in.push_back(kernels::broadcast(operand, shape));
  return TypeSwitch<Operation *, Tensor>(op)
      .Case([&](UnaryOp op) { return kernels::unary(op.getKind(), in[0]); })
      .Case([&](BinaryOp op) {
        return kernels::binary(op.getKind(), in[0], in[1]);
      })
      .Case([&](CompareOp op) {
        return kernels::compare(op.getKind(), in[0], in[1]);
      })
      .Case([&](SelectOp) { return kernels::select(in[0], in[1], in[2]); })
      .Case([&](FmaOp) { return kernels::fma(in[0], in[1], in[2]); })
      .Case([&](CastOp) { return in[0]; })
      .Case([&](QuantizeOp op) { return quantize(op, in[0]); })
      .Case([&](DequantizeOp op) { return dequantize(op, in[0]); })
      .Case([&](RequantizeOp op) { return requantize(op, in); })
      .Default(Tensor());
}

/// The result, perhaps in another type than the op's; null for an unknown op.
static Tensor apply(Operation *op, ArrayRef<Tensor> in, Shape shape) {
  if (op->hasTrait<Pointwise>())
    return applyPointwise(op, in, shape);
  return TypeSwitch<Operation *, Tensor>(op)
      .Case([&](SizesOp) { return collectSizes(in, shape); })
      .Case([&](ReshapeOp) { return in[0].reshape(shape); })
      .Case([&](BroadcastOp) { return kernels::broadcast(in[0], shape); })
      .Case([&](TransposeOp op) {
        return kernels::transpose(in[0], op.getPermutation());
      })
      .Case([&](SliceOp op) {
        return kernels::slice(in[0], op.getBegin(), op.getStrides(), shape);
      })
      .Case([&](ConcatOp op) {
        return kernels::concat(in, int64_t(op.getAxis()), shape);
      })
      .Case([&](PadOp op) {
        return kernels::pad(in[0], in[1], op.getLow(), op.getInterior(), shape);
      })
      .Case([&](GatherOp op) {
        return kernels::gather(in[0], in[1], int64_t(op.getAxis()), shape);
      })
      .Case([&](ReduceOp op) { return reduce(op, in[0], shape); })
      .Case([&](ArgReduceOp op) {
        Tensor rows = makeRows(in[0], int64_t(op.getAxis()));
        return kernels::argReduceRows(op.getKind(), rows).reshape(shape);
      })
      .Case<Conv2DOp, DepthwiseConv2DOp>(
          [&](auto op) { return convolve(op, in, shape); })
      .Case([&](MatMulOp op) { return multiply(op, in, shape); })
      .Case([&](Pool2DOp op) { return pool(op, in[0]); })
      .Default(Tensor());
}

/// Whether a per-axis type has as many channels as its tensor.
static bool hasFittingChannels(Value value, const Tensor &tensor) {
  auto type =
      dyn_cast<quant::UniformQuantizedPerAxisType>(getElementTypeOrSelf(value));
  return !type || (type.getQuantizedDimension() < tensor.getRank() &&
                   tensor.getShape()[type.getQuantizedDimension()] ==
                       int64_t(type.getZeroPoints().size()));
}

FailureOr<Tensor> qat::evaluateTensorOp(Operation *op,
                                        ArrayRef<Tensor> operands) {
  for (auto [value, tensor] : llvm::zip_equal(op->getOperands(), operands))
    if (!hasFittingChannels(value, tensor))
      return op->emitError("the scales of ")
             << value.getType() << " do not fit its channels";
  FailureOr<SmallVector<int64_t>> shape = getResultShape(op, operands);
  if (failed(shape))
    return failure();
  Tensor result = apply(op, operands, *shape);
  std::optional<ScalarType> type =
      getScalarType(getElementTypeOrSelf(op->getResult(0)));
  if (!result || !type)
    return op->emitOpError("cannot be interpreted");
  return kernels::convert(result, *type);
}
