// Rewrites the quantizers into primitive ops. The formulas are those of
// docs/numerics.md, and every operation is exact: do not reorder any.

#include "Quantizers/ExpandQuantizers.h"

#include "Quantizers/TensorExpression.h"
#include "qat/Codegen/Passes.h"
#include "qat/Dialect/GraphOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Interpreter/Interpreter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cfloat>

namespace mlir::qat {
#define GEN_PASS_DEF_EXPANDQUANTIZERSPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;
using enum Predicate;

static constexpr StringLiteral kReversedRange =
    "the range must have min <= max";

namespace {
/// Both ends of a range, shaped to broadcast against the data.
struct Bounds {
  Expression low;
  Expression high;
};

using Results = FailureOr<SmallVector<Value>>;

/// Expands one quantizer.
class Expander {
public:
  Expander(Operation *op, Value input, std::optional<int64_t> axis)
      : op(op), build(op), data(build.wrap(input)),
        axis(resolveAxis(axis, getRankedType(input).getRank())) {}

  Results expand(FakeQuantOp op);
  Results expand(FakeQuantGradOp op);
  Results expand(EncodeOp op);
  Results expand(DecodeOp op);
  /// Replaces the quantizer, whose results may have other static sizes.
  void replace(ValueRange results);

private:
  LogicalResult requireEqual(OpFoldResult lhs, OpFoldResult rhs,
                             const Twine &message);
  OpFoldResult getChannels();
  Expression shapeForChannels(Value values, OpFoldResult channels);
  FailureOr<Expression> align(Value bound);
  FailureOr<Bounds> align(Value min, Value max);
  template <typename OpT>
  FailureOr<Bounds> getFakeQuantRange(OpT op);
  FailureOr<Bounds> getCodeRange(const CodeSpec &spec, Value min, Value max);
  FailureOr<Bounds> getLevels(FakeQuantOp op);
  Results expandQdq(FakeQuantOp op);

  Operation *op;
  ExpressionBuilder build;
  Expression data;
  std::optional<int64_t> axis;
};
} // namespace

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

LogicalResult Expander::requireEqual(OpFoldResult lhs, OpFoldResult rhs,
                                     const Twine &message) {
  return build.require(
      build.getSizeTensor(lhs).is(Eq, build.getSizeTensor(rhs)), message);
}

OpFoldResult Expander::getChannels() {
  return axis ? build.getSize(data, *axis) : build.getBuilder().getIndexAttr(1);
}

Expression Expander::shapeForChannels(Value values, OpFoldResult channels) {
  SmallVector<OpFoldResult> sizes;
  if (axis) {
    sizes.assign(getShape(data).size() - *axis,
                 build.getBuilder().getIndexAttr(1));
    sizes.front() = channels;
  }
  return build.reshape(values, sizes);
}

FailureOr<Expression> Expander::align(Value bound) {
  OpFoldResult one = build.getBuilder().getIndexAttr(1);
  OpFoldResult channels = getChannels();
  OpFoldResult size = getShape(bound).empty() ? one : build.getSize(bound, 0);
  if (failed(requireEqual(size, channels,
                          axis ? "the range must have one value per channel"
                               : "the range must be a single value")))
    return failure();
  return shapeForChannels(bound, isa<Attribute>(size) ? size : channels);
}

FailureOr<Bounds> Expander::align(Value min, Value max) {
  FailureOr<Expression> low = align(min);
  if (failed(low))
    return failure();
  FailureOr<Expression> high = align(max);
  if (failed(high))
    return failure();
  return Bounds{*low, *high};
}

void Expander::replace(ValueRange results) {
  for (auto [old, fresh] : llvm::zip_equal(op->getResults(), results)) {
    // A result is shaped like the data, or like a range.
    SmallVector<OpFoldResult> sizes;
    for (auto [index, size] : llvm::enumerate(getShape(old)))
      sizes.push_back(
          ShapedType::isStatic(size)   ? build.getBuilder().getIndexAttr(size)
          : old.getResultNumber() == 0 ? build.getSize(data, int64_t(index))
                                       : getChannels());
    Value result = build.reshape(fresh, sizes);
    // Only a result type that says less than the data's is left to cast to.
    if (result.getType() != old.getType())
      result = build.create<tensor::CastOp>(old.getType(), result);
    old.replaceAllUsesWith(result);
  }
  op->erase();
}

//===----------------------------------------------------------------------===//
// Fake quantization
//===----------------------------------------------------------------------===//

template <typename OpT>
FailureOr<Bounds> Expander::getFakeQuantRange(OpT op) {
  if (op.getMin())
    return align(op.getMin(), op.getMax());
  auto materialize = [&](ElementsAttr bound) -> Value {
    return build.create<ConstantOp>(bound.getType(), bound);
  };
  Value min = materialize(op.getStaticMinAttr());
  return align(min, materialize(op.getStaticMaxAttr()));
}

namespace {
/// The range of any formula but `qdq`, moved so that zero is a level.
struct NudgedRange {
  Expression step, inverse, low, high;
  /// Holds for the range `[0, 0]`, which has rules of its own.
  Expression isZero;
};
} // namespace

static NudgedRange nudge(const FakeQuantSpec &spec, const Bounds &range) {
  auto [min, max] = range;
  Expression lowest = min.like(double(spec.getLowestLevel()));
  Expression highest = min.like(double(spec.getHighestLevel()));
  Expression width = max - min, steps = highest - lowest;
  Expression step = width / steps;
  Expression zeroPoint =
      (lowest - min / step).clamp(lowest, highest).apply(UnaryKind::RoundAway);
  Expression minIsZero = min.is(Eq, 0);
  return {step, steps / width, (lowest - zeroPoint) * step,
          (highest - zeroPoint) * step, minIsZero & max.is(Eq, 0)};
}

static Expression roundHalfUp(Expression value) {
  return (value + value.like(0.5)).apply(UnaryKind::Floor);
}

Results Expander::expand(FakeQuantOp op) {
  FakeQuantSpec spec = op.getSpec();
  if (spec.formula == FakeQuantFormula::Qdq)
    return expandQdq(op);
  FailureOr<Bounds> range = getFakeQuantRange(op);
  if (failed(range))
    return failure();
  auto [step, inverse, low, high, isZero] = nudge(spec, *range);
  Expression half = low.like(0.5);
  Expression stepsToZero =
      (-low).multiplyAdd(inverse, half, spec.fused).apply(UnaryKind::Floor);
  Expression offset = -stepsToZero;

  Expression distance = data.clamp(low, high) - low;
  Expression level = spec.formula == FakeQuantFormula::Vars
                         ? distance / step + offset
                         : distance.multiplyAdd(inverse, offset, spec.fused);
  Expression result = roundHalfUp(level) * step;
  return SmallVector<Value>{isZero.select(result.like(0), result)};
}

/// The scale that takes `bound` to `level`, if both lie on one side of zero.
static Expression getSideScale(Expression level, Expression bound) {
  Expression sameSide = (level * bound).is(Gt, 0), scale = level / bound;
  return sameSide.select(
      scale, bound.like(getElementTypeOrSelf(Value(bound)).isF64() ? DBL_MAX
                                                                   : FLT_MAX));
}

/// The lowest and the highest level, as floats.
FailureOr<Bounds> Expander::getLevels(FakeQuantOp op) {
  FakeQuantSpec spec = op.getSpec();
  if (!op.getDynamicBits())
    return Bounds{data.like(double(spec.getLowestLevel())),
                  data.like(double(spec.getHighestLevel()))};

  unsigned fewest = spec.getFewestBits(), most = spec.getMostBits();
  Expression bits = build.wrap(op.getDynamicBits());
  Expression enough = bits.is(Ge, fewest);
  if (failed(build.require(enough & bits.is(Le, most),
                           "num_bits must be within [" + Twine(fewest) + ", " +
                               Twine(most) + "]")))
    return failure();
  auto lookUp = [&](int64_t (FakeQuantSpec::*getLevel)() const) {
    Tensor table(*getScalarType(getElementTypeOrSelf(op.getInput())), most + 1);
    for (spec.numBits = fewest; spec.numBits <= most; ++spec.numBits)
      table.setInt(spec.numBits, (spec.*getLevel)());
    return build.create<GatherOp>(Value(build.constant(table)), Value(bits),
                                  /*axis=*/0);
  };
  return Bounds{lookUp(&FakeQuantSpec::getLowestLevel),
                lookUp(&FakeQuantSpec::getHighestLevel)};
}

Results Expander::expandQdq(FakeQuantOp op) {
  FakeQuantSpec spec = op.getSpec();
  FailureOr<Bounds> levels = getLevels(op), range;
  if (op.isMeasured()) {
    SmallVector<Value> ends = build.createAll<MinMaxOp>(Value(data), axis);
    range = Bounds{shapeForChannels(ends[0], getChannels()),
                   shapeForChannels(ends[1], getChannels())};
  } else {
    range = getFakeQuantRange(op);
    if (succeeded(range) && !axis &&
        failed(build.require(range->low.is(Le, range->high), kReversedRange)))
      return failure();
  }
  if (failed(levels) || failed(range))
    return failure();

  auto [min, max] = *range;
  auto [lowest, highest] = *levels;
  Expression below = getSideScale(lowest, min);
  Expression above = getSideScale(highest, max);
  Expression fromMin = below.is(Lt, above);
  Expression scale = fromMin.select(below, above);
  Expression bound = fromMin.select(min, max);
  Expression step = bound / fromMin.select(lowest, highest);

  Expression value = data;
  if (!op.isMeasured()) {
    Expression low = fromMin.select(min, lowest * step);
    value = value.clamp(low, fromMin.select(highest * step, max));
  }
  Expression level = spec.rounding == Rounding::HalfUp
                         ? value.multiplyAdd(scale, value.like(0.5), spec.fused)
                               .apply(UnaryKind::Floor)
                         : (value * scale).apply(UnaryKind::RoundEven);
  return SmallVector<Value>{level * step};
}

Results Expander::expand(FakeQuantGradOp op) {
  SmallVector<int64_t> summedAxes;
  for (int64_t index : llvm::seq(getRankedType(data).getRank())) {
    OpFoldResult size = build.getSize(data, index);
    if (failed(requireEqual(size, build.getSize(op.getGradient(), index),
                            "the gradient must be shaped like the input")))
      return failure();
    if (index != axis)
      summedAxes.push_back(index);
  }
  FailureOr<Bounds> range = getFakeQuantRange(op);
  if (failed(range))
    return failure();
  NudgedRange nudged = nudge(op.getSpec(), *range);

  // A product, not a selection: the sign of a zero and NaN show the difference.
  Expression gradient = build.wrap(op.getGradient());
  Expression zero = gradient.like(0), one = gradient.like(1);
  auto mask = [&](Expression kept) {
    return gradient * kept.select(one, zero);
  };
  Expression notBelow = data.is(Ge, nudged.low);
  SmallVector<Value> results = {nudged.isZero.select(
      gradient, mask(notBelow & data.is(Le, nudged.high)))};
  if (op.getNumResults() == 1)
    return results;

  for (auto [side, bound] : {std::pair(Lt, nudged.low), {Gt, nudged.high}}) {
    Expression sum = build.create<ReduceOp>(
        ReduceKind::Sum, Value(mask(data.is(side, bound))), summedAxes);
    // Adding zero turns -0 into +0.
    results.push_back(nudged.isZero.select(
        zero, shapeForChannels(sum, getChannels()) + zero));
  }
  return results;
}

//===----------------------------------------------------------------------===//
// Codes
//===----------------------------------------------------------------------===//

FailureOr<Bounds> Expander::getCodeRange(const CodeSpec &spec, Value min,
                                         Value max) {
  if (spec.mode == QuantizeMode::MinFirst &&
      failed(build.require(build.getSizeTensor(getChannels()).is(Le, 1),
                           "min_first takes one range")))
    return failure();
  return align(min, max);
}

static Expression widen(Expression value) {
  return value.cast(Float64Type::get(Value(value).getContext()));
}

static Expression narrow(Expression value) {
  return value.cast(Float32Type::get(Value(value).getContext()));
}

static double getSteps(const CodeSpec &spec) {
  return double(spec.getHighestCode() - spec.getLowestCode());
}

/// Stretches a range to hold zero and to span the minimum.
static Bounds stretch(const CodeSpec &spec, const Bounds &range) {
  auto [min, max] = range;
  Expression zero = min.like(0), low = zero.min(min);
  Expression depth = min.apply(UnaryKind::Abs);
  Expression largest = depth.max(max.apply(UnaryKind::Abs));
  Expression reach = min.like(1).max(largest);
  return {low, zero.max(max.max(reach.multiplyAdd(min.like(spec.minimumRange),
                                                  low, spec.fused)))};
}

/// Makes `level` fit its type as TensorFlow's conversion does: a 32-bit level
/// wraps, and one that is not finite gives 0.
static Expression makeConvertible(const CodeSpec &spec, Expression level) {
  if (spec.type == ScalarType::I32 && spec.mode != QuantizeMode::MinFirst) {
    Expression span = level.like(0x1p32);
    Expression above = level.is(Ge, 0x1p31);
    level = above.select(level - span, level);
    Expression below = level.is(Lt, -0x1p31);
    level = below.select(level + span, level);
  }
  Expression fits = level.apply(UnaryKind::Abs).is(Le, 0x1p31);
  return fits.select(level, level.like(0));
}

Results Expander::expand(EncodeOp op) {
  CodeSpec spec = op.getSpec();
  FailureOr<Bounds> range = getCodeRange(spec, op.getMin(), op.getMax());
  if (failed(range) ||
      failed(build.require(
          range->high.is(Lt, range->low).apply(UnaryKind::LogicalNot),
          kReversedRange)))
    return failure();
  auto [low, high] = stretch(spec, *range);
  Expression lowest = low.like(double(spec.getLowestCode()));
  Expression highest = low.like(double(spec.getHighestCode()));
  Expression width = widen(high - low);
  Expression scale = narrow(width.like(getSteps(spec)) / width);

  Expression level = data;
  switch (spec.mode) {
  case QuantizeMode::Scaled: {
    lowest = low.like(double(spec.getLowestCode() + spec.narrowRange));
    Expression below = getSideScale(lowest, low);
    scale = below.min(getSideScale(highest, high));
    low = lowest / scale;
    high = highest / scale;
    level = data.clamp(low, high) * scale;
    break;
  }
  case QuantizeMode::MinFirst: {
    scale = high.is(Eq, low).select(scale.like(0), scale);
    Expression offset = (low * scale).apply(UnaryKind::RoundAway) - lowest;
    highest = highest.min(low.like(0x1p31 - 128));
    level = ((data * scale).apply(UnaryKind::RoundAway) - offset)
                .clamp(lowest, highest);
    break;
  }
  case QuantizeMode::MinCombined: {
    Expression offset = spec.isSigned() ? lowest : low.like(0.5);
    level =
        (data.clamp(low, high) - low).multiplyAdd(scale, offset, spec.fused);
    break;
  }
  }

  level = makeConvertible(spec, level);
  if (spec.rounding == Rounding::HalfEven)
    level = level.apply(UnaryKind::RoundEven);
  else if (spec.mode == QuantizeMode::Scaled ||
           (spec.mode == QuantizeMode::MinCombined && spec.isSigned()))
    level = level.apply(UnaryKind::RoundAway);
  return SmallVector<Value>{level.cast(getElementTypeOrSelf(op.getResult())),
                            low, high};
}

Results Expander::expand(DecodeOp op) {
  CodeSpec spec = op.getSpec();
  FailureOr<Bounds> range = getCodeRange(spec, op.getMin(), op.getMax());
  if (failed(range))
    return failure();
  auto [min, max] = *range;
  Expression lowest = min.like(double(spec.getLowestCode()));
  Expression highest = min.like(double(spec.getHighestCode()));

  Expression value = data;
  if (spec.mode == QuantizeMode::Scaled) {
    Expression first =
        min.like(double(spec.getLowestCode() + spec.narrowRange));
    Expression step = max / highest;
    if (spec.isSigned())
      step = (min / first).max(step);
    value = narrow(data) * step;
  } else if (spec.mode == QuantizeMode::MinFirst) {
    Expression width = widen(max - min);
    Expression step = narrow(width / width.like(getSteps(spec)));
    Expression rounded = (min / step).apply(UnaryKind::RoundAway) * step;
    Expression first = max.is(Eq, min).select(min, rounded);
    Expression base = (-lowest).multiplyAdd(step, first, spec.fused);
    value = narrow(data).multiplyAdd(step, base, spec.fused);
  } else {
    Expression step = (max - min) / (highest - lowest);
    value = spec.isSigned() ? narrow(data) - lowest : narrow(data);
    value = value.multiplyAdd(step, min, spec.fused);
  }
  return SmallVector<Value>{value.cast(op.getType().getElementType())};
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Evaluates a quantizer of constants whole, which keeps no intermediate data.
static LogicalResult replaceByConstants(Operation *op) {
  auto results =
      evaluate(op, llvm::map_to_vector(op->getOperands(), getConstantTensor));
  if (failed(results))
    return failure();
  OpBuilder builder(op);
  for (auto [old, value] : llvm::zip_equal(op->getResults(), *results))
    if (!old.use_empty())
      old.replaceAllUsesWith(
          ConstantOp::create(builder, op->getLoc(), old.getType(),
                             value.toAttr(op->getContext())));
  op->erase();
  return success();
}

static LogicalResult expandQuantizer(Operation *op) {
  auto isTyped = [](Type type) {
    auto ranked = dyn_cast<RankedTensorType>(type);
    return ranked && ranked.getElementType().isIntOrFloat();
  };
  if (!llvm::all_of(op->getOperandTypes(), isTyped) ||
      !llvm::all_of(op->getResultTypes(), isTyped))
    return op->emitOpError("needs ranked tensors of numbers to be expanded");
  if (llvm::all_of(op->getOperands(),
                   [](Value v) { return matchPattern(v, m_Constant()); }) &&
      llvm::all_of(op->getResults(),
                   [](Value v) { return getRankedType(v).hasStaticShape(); }))
    return replaceByConstants(op);

  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<FakeQuantOp, FakeQuantGradOp, EncodeOp, DecodeOp>([](auto typed) {
        Expander expander(typed, typed.getInput(), typed.getAxis());
        Results results = expander.expand(typed);
        if (succeeded(results))
          expander.replace(*results);
        return LogicalResult(results);
      });
}

LogicalResult qat::expandQuantizers(Operation *root) {
  WalkResult walk = root->walk([](Operation *op) {
    if (!isQuantizer(op) || isa<GraphOp>(op->getParentOp()))
      return WalkResult::advance();
    SetVector<Operation *> constants;
    for (Value operand : op->getOperands())
      if (matchPattern(operand, m_Constant()))
        constants.insert(operand.getDefiningOp());
    if (failed(expandQuantizer(op)))
      return WalkResult::interrupt();
    for (Operation *constant : constants)
      if (constant->use_empty())
        constant->erase();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

namespace {
struct ExpandQuantizersPass
    : qat::impl::ExpandQuantizersPassBase<ExpandQuantizersPass> {
  void runOnOperation() override {
    if (failed(expandQuantizers(getOperation())))
      signalPassFailure();
  }
};
} // namespace
