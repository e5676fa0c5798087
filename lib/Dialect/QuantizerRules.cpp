// Verifiers of the quantizers. In a graph, whatever is unknown passes.

#include "qat/Dialect/QuantizerOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

static Type getValueElementType(Type tensor) {
  return getValueType(getElementTypeOrSelf(tensor));
}

static LogicalResult verifyHolds(Operation *op, StringRef role, Type tensor,
                                 Type expected) {
  Type actual = getValueElementType(tensor);
  if (isa<UnknownType>(actual) || actual == getValueType(expected))
    return success();
  return op->emitOpError("expects ")
         << role << " of " << expected << ", got " << tensor;
}

static LogicalResult verifySameShape(Operation *op, StringRef role, Type tensor,
                                     Type data) {
  if (succeeded(verifyCompatibleShape(tensor, data)))
    return success();
  return op->emitOpError("expects ")
         << role << " shaped like " << data << ", got " << tensor;
}

/// The shape of a range of `data`: empty, or the number of channels.
static FailureOr<SmallVector<int64_t>>
getRangeShape(Operation *op, TensorType data, std::optional<int64_t> axis) {
  if (!axis)
    return SmallVector<int64_t>();
  if (!data.hasRank())
    return SmallVector<int64_t>{ShapedType::kDynamic};
  if (*axis < -data.getRank() || *axis >= data.getRank())
    return op->emitOpError("has axis ")
           << *axis << ", which " << data << " lacks";
  return SmallVector<int64_t>{
      data.getDimSize(*resolveAxis(axis, data.getRank()))};
}

static bool mayHaveShape(Type tensor, ArrayRef<int64_t> shape) {
  auto ranked = dyn_cast<RankedTensorType>(tensor);
  return !ranked || succeeded(verifyCompatibleShape(ranked.getShape(), shape));
}

/// With `lenient`, a scalar and a vector of one element stand for each other.
static LogicalResult verifyRange(Operation *op, TypeRange bounds,
                                 ArrayRef<int64_t> shape, Type floatType,
                                 bool lenient = false) {
  lenient &= shape.empty() || shape.front() == 1 ||
             ShapedType::isDynamic(shape.front());
  for (Type bound : bounds) {
    if (failed(verifyHolds(op, "a range", bound, floatType)))
      return failure();
    if (mayHaveShape(bound, shape) ||
        (lenient && (mayHaveShape(bound, {}) || mayHaveShape(bound, 1))))
      continue;
    return op->emitOpError("expects a range of type ")
           << RankedTensorType::get(shape, floatType) << ", got " << bound;
  }
  return success();
}

/// Rules 2 to 4 of `qat.fake_quant`.
template <typename OpT>
static LogicalResult verifyFakeQuantRange(OpT op, Type floatType,
                                          TypeRange rangeResults = {}) {
  FakeQuantFormula formula = op.getFormula();
  StringRef name = stringifyEnum(formula);
  bool dynamic = bool(op.getMin()), fixed = bool(op.getStaticMinAttr());
  if (dynamic != bool(op.getMax()) || fixed != bool(op.getStaticMaxAttr()) ||
      (dynamic && fixed))
    return op.emitOpError("takes both ends of its range from one source");
  if (formula == FakeQuantFormula::Args && !fixed)
    return op.emitOpError("args needs a static range");
  if (formula != FakeQuantFormula::Qdq && !dynamic && !fixed)
    return op.emitOpError() << name << " needs a range";

  bool perChannel = formula == FakeQuantFormula::PerChannel;
  if (formula != FakeQuantFormula::Qdq && perChannel != bool(op.getAxis()))
    return op.emitOpError()
           << name << (perChannel ? " needs an axis" : " has no axis");
  auto shape = getRangeShape(op, op.getInput().getType(), op.getAxis());
  if (failed(shape))
    return failure();

  SmallVector<Type> bounds;
  if (dynamic)
    bounds = {op.getMin().getType(), op.getMax().getType()};
  if (fixed)
    bounds = {op.getStaticMinAttr().getType(), op.getStaticMaxAttr().getType()};
  llvm::append_range(bounds, rangeResults);
  return verifyRange(op, bounds, *shape, floatType);
}

/// Rule 5.
static LogicalResult verifyWidth(Operation *op, const FakeQuantSpec &spec) {
  if (spec.numBits >= spec.getFewestBits() &&
      spec.numBits <= spec.getMostBits())
    return success();
  return op->emitOpError("expects ")
         << spec.getFewestBits() << " to " << spec.getMostBits()
         << " bits, got " << int32_t(spec.numBits);
}

/// Rule 6.
template <typename OpT>
static LogicalResult verifyArgsOrder(OpT op) {
  if (op.getFormula() != FakeQuantFormula::Args)
    return success();
  FailureOr<Tensor> min = Tensor::fromAttr(op.getStaticMinAttr());
  FailureOr<Tensor> max = Tensor::fromAttr(op.getStaticMaxAttr());
  if (failed(min) || failed(max))
    return op.emitOpError("cannot read its range");
  if (min->getFloat(0) < max->getFloat(0))
    return success();
  return op.emitOpError("expects min < max, got [")
         << min->getFloat(0) << ", " << max->getFloat(0) << "]";
}

LogicalResult FakeQuantOp::verify() {
  // Rule 1.
  bool qdq = getFormula() == FakeQuantFormula::Qdq;
  Type floatType = getType().getElementType();
  if (!qdq || !floatType.isF64())
    floatType = Float32Type::get(getContext());
  Type data = getInput().getType();
  if (failed(verifyHolds(*this, "data", data, floatType)) ||
      failed(verifyHolds(*this, "a result", getType(), floatType)) ||
      failed(verifySameShape(*this, "a result", getType(), data)) ||
      failed(verifyFakeQuantRange(*this, floatType)))
    return failure();

  // Rule 7.
  if (!qdq &&
      (getSignedInput() || getRounding() || getVersion() || getDynamicBits()))
    return emitOpError("has an option that only qdq takes");
  if (getRounding() == Rounding::HalfAway)
    return emitOpError("rounds ties up or to even");
  if (getVersion() && getVersion() != 3 && getVersion() != 4)
    return emitOpError("has version 3 or 4, or none");
  if (getVersion() == 3 && data == RankedTensorType::get({}, floatType))
    return emitOpError("of version 3 takes no scalar");

  if (!getDynamicBits())
    return success(succeeded(verifyWidth(*this, getSpec())) &&
                   succeeded(verifyArgsOrder(*this)));
  Type bits = getDynamicBits().getType();
  if (getNumBits() != 0 || !mayHaveShape(bits, {}))
    return emitOpError("expects one scalar width, got ") << bits;
  return verifyHolds(*this, "a width", bits,
                     IntegerType::get(getContext(), 32));
}

LogicalResult FakeQuantGradOp::verify() {
  // Rules 8 and 9.
  if (getFormula() == FakeQuantFormula::Qdq)
    return emitOpError("is not defined for qdq");
  unsigned results = getFormula() == FakeQuantFormula::Args ? 1 : 3;
  if (getNumResults() != results)
    return emitOpError("expects ")
           << results << " results, got " << getNumResults();
  if (getNumOperands() % 2 != 0)
    return emitOpError("takes both ends of its range from one source");

  Type f32 = Float32Type::get(getContext());
  Type data = getInput().getType();
  for (Type gradient : {Type(getGradient().getType()), getType(0)})
    if (failed(verifyHolds(*this, "a gradient", gradient, f32)) ||
        failed(verifySameShape(*this, "a gradient", gradient, data)))
      return failure();
  return failure(failed(verifyHolds(*this, "data", data, f32)) ||
                 failed(verifyFakeQuantRange(
                     *this, f32, TypeRange(getResults().drop_front()))) ||
                 failed(verifyWidth(*this, getSpec())) ||
                 failed(verifyArgsOrder(*this)));
}

/// Rules 1 to 3 of `qat.encode` and `qat.decode`, but for the float type.
template <typename OpT>
static LogicalResult verifyCodes(OpT op, Type codes, TypeRange rangeResults) {
  if (!getCodeStorage(op.getCodeType()))
    return op.emitOpError("expects a quantized dtype, got ")
           << op.getCodeType();
  TensorType input = op.getInput().getType();
  if (failed(verifyHolds(op, "codes", codes, op.getCodeType())) ||
      failed(verifySameShape(op, "a result", op.getResult().getType(), input)))
    return failure();

  auto shape = getRangeShape(op, input, op.getAxis());
  SmallVector<Type> bounds = {op.getMin().getType(), op.getMax().getType()};
  llvm::append_range(bounds, rangeResults);
  if (failed(shape) ||
      failed(verifyRange(op, bounds, *shape, Float32Type::get(op.getContext()),
                         /*lenient=*/true)))
    return failure();
  if (op.getMode() == QuantizeMode::MinFirst && !shape->empty() &&
      shape->front() > 1)
    return op.emitOpError("min_first takes one range, got ") << shape->front();
  return success();
}

LogicalResult EncodeOp::verify() {
  // Rule 4.
  if (getRounding() == Rounding::HalfUp ||
      (getRounding() == Rounding::HalfEven &&
       getMode() != QuantizeMode::Scaled))
    return emitOpError("cannot round ")
           << stringifyEnum(getRounding()) << " in mode "
           << stringifyEnum(getMode());
  if (failed(verifyHolds(*this, "data", getInput().getType(),
                         Float32Type::get(getContext()))))
    return failure();
  return verifyCodes(*this, getResult().getType(),
                     TypeRange(getResults().drop_front()));
}

LogicalResult DecodeOp::verify() {
  // Rule 4.
  Type floatType = getType().getElementType();
  if (!floatType.isF32() &&
      !(floatType.isBF16() && getMode() == QuantizeMode::MinCombined))
    return emitOpError("cannot give ")
           << floatType << " in mode " << stringifyEnum(getMode());
  return verifyCodes(*this, getInput().getType(), {});
}

LogicalResult MinMaxOp::verify() {
  RankedTensorType data = getInput().getType();
  std::optional<int64_t> axis = getAxis();
  if (axis && *axis < 0)
    return emitOpError("cannot count its axis from the end");
  auto shape = getRangeShape(*this, data, axis);
  if (failed(shape))
    return failure();
  return verifyRange(*this, getMin().getType(), *shape, data.getElementType());
}
