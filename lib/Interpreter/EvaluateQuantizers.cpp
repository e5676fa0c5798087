// Rejects what TensorFlow's quantization ops reject at run time, and calls the
// numerics library.

#include "Evaluate.h"
#include "Kernels.h"
#include "qat/Numerics/Quantizers.h"

using namespace mlir;
using namespace mlir::qat;

/// `bounds` are the op's range operands, if it has any.
template <typename OpT>
static FailureOr<MinMax> getRange(OpT op, ArrayRef<Tensor> bounds) {
  if (op.getMin())
    return MinMax{bounds[0], bounds[1]};
  FailureOr<Tensor> min = Tensor::fromAttr(op.getStaticMinAttr());
  FailureOr<Tensor> max = Tensor::fromAttr(op.getStaticMaxAttr());
  if (failed(min) || failed(max))
    return op.emitOpError("cannot read its range");
  return MinMax{*min, *max};
}

static Results evaluateOp(FakeQuantOp op, ArrayRef<Tensor> operands) {
  FakeQuantSpec spec = op.getSpec();
  if (op.getDynamicBits()) {
    int64_t bits = operands.back().getInt(0);
    if (bits < spec.getFewestBits() || bits > spec.getMostBits())
      return op.emitError("num_bits must be within [")
             << spec.getFewestBits() << ", " << spec.getMostBits() << "], got "
             << bits;
    spec.numBits = bits;
  }
  if (op.isMeasured())
    return SmallVector<Tensor>{fakeQuantizeMeasured(spec, operands[0])};

  FailureOr<MinMax> range = getRange(op, operands.drop_front());
  if (failed(range))
    return failure();
  if (spec.formula == FakeQuantFormula::Qdq && !spec.axis) {
    double min = range->min.getFloat(0), max = range->max.getFloat(0);
    if (!(min <= max))
      return op.emitError("the range must have min <= max, got [")
             << min << ", " << max << "]";
  }
  return SmallVector<Tensor>{fakeQuantize(spec, operands[0], *range)};
}

static Results evaluateOp(FakeQuantGradOp op, ArrayRef<Tensor> operands) {
  FailureOr<MinMax> range = getRange(op, operands.drop_front(2));
  if (failed(range))
    return failure();
  std::array<Tensor, 3> all =
      getFakeQuantGradients(op.getSpec(), operands[0], operands[1], *range);
  return SmallVector<Tensor>(ArrayRef(all).take_front(op.getNumResults()));
}

static Results evaluateOp(EncodeOp op, ArrayRef<Tensor> operands) {
  MinMax range{operands[1], operands[2]};
  int64_t channels = range.min.size();
  for (int64_t channel = 0; channel < channels; ++channel) {
    double min = range.min.getFloat(channel), max = range.max.getFloat(channel);
    if (max < min)
      return op.emitError("the range must have min <= max, got [")
             << min << ", " << max << "]";
  }
  Encoded encoded = encode(op.getSpec(), operands[0], range);
  auto reshapeLike = [&](const Tensor &bound, TensorType type) {
    return bound.reshape(SmallVector<int64_t>(type.getRank(), channels));
  };
  return SmallVector<Tensor>{
      encoded.codes,
      reshapeLike(encoded.range.min, op.getResultMin().getType()),
      reshapeLike(encoded.range.max, op.getResultMax().getType())};
}

static Results evaluateOp(DecodeOp op, ArrayRef<Tensor> operands) {
  Tensor result = decode(op.getSpec(), operands[0], {operands[1], operands[2]});
  return SmallVector<Tensor>{
      kernels::convert(result, *getScalarType(op.getType().getElementType()))};
}

/// Holds the sizes at hand to the op's own rules.
static LogicalResult verifySizes(Operation *op, ArrayRef<Tensor> operands) {
  StaticOperands sized(op, operands);
  OpBuilder builder(op->getContext());
  FailureOr<Operation *> checked = cloneQuantizer(builder, op, sized.get());
  if (succeeded(checked))
    (*checked)->erase();
  return checked;
}

void qat::attachQuantizerEvaluations(MLIRContext *context) {
  attachEvaluation<FakeQuantOp, FakeQuantGradOp, EncodeOp, DecodeOp>(
      context, [](auto op, ArrayRef<Tensor> operands) -> Results {
        if (failed(verifySizes(op, operands)))
          return failure();
        return evaluateOp(op, operands);
      });
  attachEvaluation<MinMaxOp>(
      context, [](MinMaxOp op, ArrayRef<Tensor> operands) -> Results {
        MinMax range = measureRange(operands[0], op.getAxis());
        return SmallVector<Tensor>{range.min, range.max};
      });
}
