// Checks the run-time shapes of a typed op, and calls its kernel.

#include "Evaluate.h"
#include "Kernels.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Numerics/Quantizers.h"

#include "mlir/IR/TypeUtilities.h"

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

/// Only an axis whose size is 1 by its type has no link, and may be stretched.
static LogicalResult verifyStretching(AxesInterface op,
                                      ArrayRef<Tensor> operands, Shape shape) {
  for (const AxisLink &link : op.getAxisLinks(0))
    if (Shape own = operands[link.operand].getShape();
        !link.shift && own[link.operandAxis] != shape[link.resultAxis])
      return op.emitError("cannot broadcast the shape [")
             << own << "] to [" << shape << "]";
  return success();
}

static FailureOr<SmallVector<int64_t>>
getResultShape(Operation *op, ArrayRef<Tensor> operands) {
  FailureOr<SmallVector<int64_t>> shape;
  if (op->hasTrait<StatedSizes>())
    shape = getStatedShape(op, operands);
  else if (op->hasTrait<Pointwise>())
    shape = getJointShape(operands);
  else if (auto inferred = dyn_cast<InferTypeOpInterface>(op))
    shape = inferShape(inferred, operands);
  else if (getRankedType(op->getResult(0)).hasStaticShape())
    shape = llvm::to_vector(getShape(op->getResult(0)));
  else
    return op->emitOpError("does not tell the sizes of its result");
  if (failed(shape))
    return failure();

  // No machine holds this much, and a failed allocation cannot be reported.
  constexpr int64_t kMostElements = int64_t(1) << 33;
  std::optional<int64_t> count = getCheckedByteSize(*shape, 1);
  if (!count || *count > kMostElements)
    return op->emitError("cannot make a tensor of shape [") << *shape << "]";
  if (auto axes = dyn_cast<AxesInterface>(op);
      axes && failed(verifyStretching(axes, operands, *shape)))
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

// Each `compute` gives its op's result, perhaps in another type than the op's.
// The operands of a pointwise op have been broadcast to `shape`.

using Operands = ArrayRef<Tensor>;

static Tensor compute(SizesOp, Operands in, Shape shape) {
  auto sizes = llvm::map_to_vector(
      in, [](const Tensor &size) { return size.getInt(0); });
  return Tensor::fromInts(shape, sizes, ScalarType::I64);
}

static Tensor compute(UnaryOp op, Operands in, Shape) {
  return kernels::unary(op.getKind(), in[0]);
}

static Tensor compute(BinaryOp op, Operands in, Shape) {
  return kernels::binary(op.getKind(), in[0], in[1]);
}

static Tensor compute(CompareOp op, Operands in, Shape) {
  return kernels::compare(op.getKind(), in[0], in[1]);
}

static Tensor compute(SelectOp, Operands in, Shape) {
  return kernels::select(in[0], in[1], in[2]);
}

static Tensor compute(FmaOp, Operands in, Shape) {
  return kernels::fma(in[0], in[1], in[2]);
}

static Tensor compute(BitcastOp op, Operands in, Shape) {
  return kernels::bitcast(in[0], *getScalarType(op.getType().getElementType()));
}

static Tensor compute(CastOp, Operands in, Shape) { return in[0]; }

static Tensor compute(QuantizeOp op, Operands in, Shape) {
  return quantize(getGrid(op), in[0]);
}

static Tensor compute(DequantizeOp op, Operands in, Shape) {
  auto scale = float(getUniformType(op.getInput()).getScale());
  return applyBroadcasting(
      BinaryKind::Mul,
      kernels::convert(subtractZeroPoints(in[0], op.getInput()),
                       ScalarType::F32),
      Tensor::fromFloats({}, scale));
}

static Tensor compute(RequantizeOp op, Operands in, Shape) {
  size_t count = op.getInputs().size();
  Tensor sum = in.back();
  for (size_t index = 0; index < count; ++index) {
    Tensor term = kernels::binary(BinaryKind::Mul,
                                  kernels::convert(in[index], ScalarType::F32),
                                  in[count + index]);
    sum = kernels::binary(BinaryKind::Add, sum, term);
  }
  return quantize({.lowest = op.getLowest(),
                   .highest = op.getHighest(),
                   .ties = Rounding::HalfEven,
                   .formula = FakeQuantFormula::Qdq},
                  sum);
}

static FailureOr<Tensor> compute(ReshapeOp op, Operands in, Shape shape) {
  if (getCheckedByteSize(shape, 1) != in[0].size())
    return op.emitError("cannot reshape ")
           << in[0].size() << " elements to [" << shape << "]";
  return in[0].reshape(shape);
}

static Tensor compute(BroadcastOp, Operands in, Shape shape) {
  return kernels::broadcast(in[0], shape);
}

static Tensor compute(TransposeOp op, Operands in, Shape) {
  return kernels::transpose(in[0], op.getPermutation());
}

static Tensor compute(SliceOp op, Operands in, Shape shape) {
  return kernels::slice(in[0], op.getBegin(), op.getStrides(), shape);
}

static Tensor compute(ConcatOp op, Operands in, Shape shape) {
  return kernels::concat(in, int64_t(op.getAxis()), shape);
}

static Tensor compute(PadOp op, Operands in, Shape shape) {
  return kernels::pad(in[0], in[1], op.getLow(), op.getInterior(), shape);
}

static Tensor compute(GatherOp op, Operands in, Shape shape) {
  return kernels::gather(in[0], in[1], int64_t(op.getAxis()), shape);
}

static Tensor compute(ReduceOp op, Operands in, Shape shape) {
  Tensor input = op.getKind() == ReduceKind::Sum
                     ? subtractZeroPoints(in[0], op.getInput())
                     : in[0];
  return kernels::reduceRows(op.getKind(), makeRows(input, op.getAxes()))
      .reshape(shape);
}

static Tensor compute(ArgReduceOp op, Operands in, Shape shape) {
  Tensor rows = makeRows(in[0], int64_t(op.getAxis()));
  return kernels::argReduceRows(op.getKind(), rows).reshape(shape);
}

template <typename OpT>
static Tensor convolve(OpT op, Operands in, Shape filterShape) {
  return kernels::convolve(
      subtractZeroPoints(in[0], op.getInput()),
      subtractZeroPoints(in[1], op.getFilter()).reshape(filterShape),
      makeWindow(in[0].getShape(), filterShape, op.getStrides(),
                 op.getDilations(), op.getPadding()));
}

static Tensor compute(Conv2DOp op, Operands in, Shape) {
  return convolve(op, in, in[1].getShape());
}

/// A depthwise filter is one group for each channel.
static Tensor compute(DepthwiseConv2DOp op, Operands in, Shape shape) {
  Shape taps = in[1].getShape();
  return convolve(op, in, {taps[0], taps[1], 1, shape.back()});
}

static Tensor compute(MatMulOp op, Operands in, Shape shape) {
  auto getFactor = [&](unsigned index) {
    SmallVector<int64_t> batched(shape.drop_back(2));
    llvm::append_range(batched, in[index].getShape().take_back(2));
    return kernels::broadcast(
        subtractZeroPoints(in[index], op->getOperand(index)), batched);
  };
  return kernels::matmul(getFactor(0), getFactor(1), shape);
}

static Tensor getMatrix(const Tensor &levels) {
  return levels.reshape(levels.getShape().take_back(2));
}

static Tensor compute(BlockMatMulOp op, Operands in, Shape shape) {
  Tensor rows = subtractZeroPoints(in[0], op.getInput())
                    .reshape({llvm::product_of(shape.drop_back()),
                              in[0].getShape().back()});
  return kernels::blockMatmul(
             rows, kernels::convert(getMatrix(in[1]), rows.getType()), in[2],
             int64_t(op.getBlockSize()))
      .reshape(shape);
}

static Tensor compute(LookupOp op, Operands in, Shape shape) {
  Tensor indices = in[0].reshape(in[0].size());
  auto pick = [&](const Tensor &matrix) {
    return kernels::gather(matrix, indices, 1,
                           {matrix.getShape().front(), indices.size()});
  };
  Tensor columns = kernels::scaleBlocks(pick(getMatrix(in[1])), pick(in[2]),
                                        int64_t(op.getBlockSize()));
  return kernels::transpose(columns, {1, 0}).reshape(shape);
}

static Tensor compute(Pool2DOp op, Operands in, Shape) {
  return kernels::pool(op.getKind(), in[0],
                       makeWindow(in[0].getShape(), op.getExtent(),
                                  op.getStrides(), {1, 1}, op.getPadding()));
}

/// Whether a per-axis type has as many channels as its tensor.
static bool hasFittingChannels(Value value, const Tensor &tensor) {
  auto type =
      dyn_cast<quant::UniformQuantizedPerAxisType>(getElementTypeOrSelf(value));
  return !type || (type.getQuantizedDimension() < tensor.getRank() &&
                   tensor.getShape()[type.getQuantizedDimension()] ==
                       int64_t(type.getZeroPoints().size()));
}

static Results
evaluateWith(Operation *op, Operands operands,
             function_ref<FailureOr<Tensor>(Operands, Shape)> computeResult) {
  for (auto [value, tensor] : llvm::zip_equal(op->getOperands(), operands))
    if (!hasFittingChannels(value, tensor))
      return op->emitError("the scales of ")
             << value.getType() << " do not fit its channels";
  std::optional<ScalarType> type =
      getScalarType(getElementTypeOrSelf(op->getResult(0)));
  if (!type)
    return op->emitOpError("cannot be interpreted");
  FailureOr<SmallVector<int64_t>> shape = getResultShape(op, operands);
  if (failed(shape))
    return failure();
  SmallVector<Tensor> in(operands);
  if (op->hasTrait<Pointwise>())
    for (Tensor &operand : in)
      operand = kernels::broadcast(operand, *shape);
  FailureOr<Tensor> result = computeResult(in, *shape);
  if (failed(result))
    return failure();
  return SmallVector<Tensor>{kernels::convert(*result, *type)};
}

void qat::attachTensorOpEvaluations(MLIRContext *context) {
  attachEvaluation<
      SizesOp, UnaryOp, BinaryOp, CompareOp, SelectOp, FmaOp, BitcastOp, CastOp,
      QuantizeOp, DequantizeOp, RequantizeOp, ReshapeOp, BroadcastOp,
      TransposeOp, SliceOp, ConcatOp, PadOp, GatherOp, ReduceOp, ArgReduceOp,
      Conv2DOp, DepthwiseConv2DOp, MatMulOp, BlockMatMulOp, LookupOp, Pool2DOp>(
      context, [](auto op, Operands operands) {
        return evaluateWith(op, operands, [&](Operands in, Shape shape) {
          return compute(op, in, shape);
        });
      });
  attachEvaluation<CheckOp>(context, [](CheckOp op, Operands in) -> Results {
    if (llvm::is_contained(in[0].getBytes(), 0))
      return op.emitError(op.getMessage());
    return SmallVector<Tensor>();
  });
}
