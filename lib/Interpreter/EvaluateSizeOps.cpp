// The reference results of the ops of SizeOps.td.

#include "Evaluate.h"
#include "Kernels.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/SizeOps.h"

using namespace mlir;
using namespace mlir::qat;

using Operands = ArrayRef<Tensor>;
using Ints = SmallVector<int64_t>;

/// No machine holds this much, and a failed allocation cannot be reported.
static LogicalResult verifyShape(Operation *op, ArrayRef<int64_t> shape) {
  constexpr int64_t kMostElements = int64_t(1) << 33;
  if (getCheckedByteSize(shape, 1).value_or(INT64_MAX) > kMostElements)
    return op->emitError("cannot make a tensor of shape [") << shape << "]";
  return success();
}

static FailureOr<Tensor> compute(ToSizeOp, Operands in) {
  return Tensor::fromInts({},
                          std::clamp(in[0].getInt(0), -kSizeLimit, kSizeLimit),
                          ScalarType::I64);
}

static FailureOr<Tensor> compute(ScaleSizeOp op, Operands in) {
  return Tensor::fromInts({}, op.apply(in[0].getInt(0)), ScalarType::I64);
}

static FailureOr<Tensor> compute(IotaOp op, Operands in) {
  int64_t count = in[0].getInt(0);
  if (failed(verifyShape(op, count)))
    return failure();
  return Tensor::fromInts(count, llvm::to_vector(llvm::seq(count)),
                          *getScalarType(op.getType().getElementType()));
}

static FailureOr<Tensor> compute(DynamicSliceOp op, Operands in) {
  Ints shape(in[0].getShape()), begins(shape.size(), 0), steps(shape.size(), 1);
  uint64_t axis = op.getAxis();
  int64_t extent = shape[axis], begin = in[1].getInt(0), span = 0;
  int64_t count = op.getCount() ? in[2].getInt(0) : getShape(op)[axis];
  if (count != 0 && (count < 0 || begin < 0 || begin >= extent ||
                     llvm::MulOverflow(count - 1, op.getStep(), span) ||
                     span < -begin || span >= extent - begin))
    return op.emitError("the slice does not lie within the tensor");
  shape[axis] = count;
  begins[axis] = count == 0 ? 0 : begin;
  steps[axis] = op.getStep();
  return kernels::slice(in[0], begins, steps, shape);
}

static FailureOr<Tensor> compute(DynamicPadOp op, Operands in) {
  Ints shape(in[0].getShape()), none(shape.size(), 0), lows = none;
  int64_t low = in[2].getInt(0), high = in[3].getInt(0);
  if (failed(verifyShape(op, low)) || failed(verifyShape(op, high)))
    return failure();
  lows[op.getAxis()] = low;
  shape[op.getAxis()] += low + high;
  if (failed(verifyShape(op, shape)))
    return failure();
  return kernels::pad(in[0], in[1], lows, none, shape);
}

static FailureOr<Tensor> compute(StretchOp op, Operands in) {
  Ints shape(getShape(op));
  const Tensor *next = in.begin() + 1;
  for (auto [axis, size, own] : llvm::enumerate(shape, in[0].getShape())) {
    if (ShapedType::isDynamic(size))
      size = (next++)->getInt(0);
    if (own != size &&
        (own != 1 || !llvm::is_contained(op.getAxes(), int64_t(axis))))
      return op.emitError("cannot broadcast a size of ")
             << own << " to " << size;
  }
  if (failed(verifyShape(op, shape)))
    return failure();
  return kernels::broadcast(in[0], shape);
}

void qat::attachSizeOpEvaluations(MLIRContext *context) {
  attachEvaluation<ToSizeOp, ScaleSizeOp, IotaOp, DynamicSliceOp, DynamicPadOp,
                   StretchOp>(context, [](auto op, Operands in) -> Results {
    FailureOr<Tensor> result = compute(op, in);
    if (failed(result))
      return failure();
    return SmallVector<Tensor>{*result};
  });
}
