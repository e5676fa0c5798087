#include "Emit/Pointwise.h"

#include "Emit/Division.h"
#include "Emit/SoftFloat.h"
#include "Emit/Table.h"
#include "Interfaces.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Numerics/Grid.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr ScalarType kF32 = ScalarType::F32;

std::optional<Tensor> qat::matchSplat(Value tensor) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  auto splat = constant ? dyn_cast<SplatElementsAttr>(constant.getValue())
                        : SplatElementsAttr();
  if (!splat)
    return std::nullopt;
  return Tensor::fromAttr(
      splat.resizeSplat(RankedTensorType::get({}, splat.getElementType())));
}

/// Levels before they are clamped and rounded.
struct PointwiseEmitter::Unrounded {
  Value value;
  /// Added after rounding.
  int64_t zeroPoint;
  int64_t lowest;
  int64_t highest;
  /// Whether `value` is known to be a number that fits `i32`.
  bool fitsInteger;
};

void PointwiseEmitter::bind(Value tensor, Value stored) {
  if (getScalarTypeOf(tensor) == ScalarType::Bool)
    stored = emitCast(e, stored, ScalarType::U8, ScalarType::Bool);
  values[tensor] = stored;
  leaves.insert(tensor);
}

Value PointwiseEmitter::getStored(Value tensor) {
  Value value = get(tensor);
  if (getScalarTypeOf(tensor) == ScalarType::Bool)
    return emitCast(e, value, ScalarType::Bool, ScalarType::U8);
  return value;
}

Value PointwiseEmitter::getFloat(double value) {
  return emitConstant(e, kF32, lanes, value);
}

Value PointwiseEmitter::get(Value tensor) {
  if (Value known = values.lookup(tensor))
    return known;
  Value value;
  if (std::optional<Tensor> element = matchSplat(tensor))
    value = emitSplat(*element);
  else if (Value found = tryEmitLookup(tensor))
    value = found;
  else if (Value level = tryEmitSoftQuantize(tensor))
    value = level;
  else if (std::optional<Unrounded> levels = emitUnrounded(tensor))
    value = emitLevels(*levels, getScalarTypeOf(tensor));
  else
    value = emitOp(tensor.getDefiningOp());
  return values[tensor] = value;
}

Value PointwiseEmitter::tryEmitLookup(Value tensor) {
  std::optional<Table> table = Table::match(
      tensor, e.target, [&](Value value) { return leaves.contains(value); });
  return table ? table->emitLookup(e, get(table->source)) : nullptr;
}

Value PointwiseEmitter::tryEmitSoftQuantize(Value tensor) {
  auto op = tensor.getDefiningOp<QuantizeOp>();
  if (!op || lanes != 1 || !e.instructions.emulatesFloats() ||
      !hasSoftQuantize(getGrid(op)))
    return {};
  auto quotient = getPending<BinaryOp>(op.getInput());
  bool divides = quotient && quotient.getKind() == BinaryKind::Div;
  Value input = get(divides ? quotient.getLhs() : op.getInput());
  Value divisor = divides ? get(quotient.getRhs()) : nullptr;
  ScalarType type = getScalarTypeOf(tensor);
  return emitSoftQuantize(e, getGrid(op), type, input, divisor, [&] {
    // What is computed within the branch is unknown after it.
    PointwiseEmitter exact = *this;
    return exact.emitLevels(*exact.emitUnrounded(tensor), type);
  });
}

Value PointwiseEmitter::emitSplat(const Tensor &element) {
  ScalarType type = element.getType();
  if (type == ScalarType::F16 || type == ScalarType::BF16)
    return emitConstant(e, type, lanes, element.getValues<int16_t>().front());
  if (isFloat(type) || type == ScalarType::Bool)
    return emitConstant(e, type, lanes, element.getFloat(0));
  return e.getInt(e.getVectorType(getStorageType(e.getContext(), type), lanes),
                  element.getInt(0));
}

// The ops on levels are the emitter's own, since it keeps levels as floats
// from one of them to the next.
bool qat::canEmitPointwise(Operation *op) {
  return op->hasTrait<Pointwise>() &&
         isa<ElementInterface, QuantizeOp, DequantizeOp, RequantizeOp>(op);
}

Value PointwiseEmitter::emitOp(Operation *op) {
  Value input = op->getOperand(0);
  if (isa<CastOp>(op))
    return emitCastOp(input, getScalarTypeOf(op->getResult(0)));
  if (isa<DequantizeOp>(op))
    return emitDequantize(input);

  auto in = llvm::map_to_vector(op->getOperands(),
                                [&](Value operand) { return get(operand); });
  return cast<ElementInterface>(op).emitOnElements(e, in);
}

/// The `v` of `abs(v) <= 2^31 ? v : 0`, if all of that is yet to be computed.
Value PointwiseEmitter::matchZeroUnlessInteger(Value tensor) {
  auto isSplatOf = [](Value value, double number) {
    std::optional<Tensor> element = matchSplat(value);
    return element && element->getFloat(0) == number;
  };
  auto select = getPending<SelectOp>(tensor);
  auto fits = select ? getPending<CompareOp>(select.getCondition()) : nullptr;
  auto size = fits ? getPending<UnaryOp>(fits.getLhs()) : nullptr;
  bool matches = size && size.getKind() == UnaryKind::Abs &&
                 size.getInput() == select.getOnTrue() &&
                 fits.getKind() == Predicate::Le &&
                 isSplatOf(fits.getRhs(), 0x1p31) &&
                 isSplatOf(select.getOnFalse(), 0);
  return matches ? select.getOnTrue() : Value();
}

/// The end of `qat.encode`, whose guard against NaN some CPUs give for free.
/// Null for any other cast.
Value PointwiseEmitter::tryEmitGuardedCast(Value input, ScalarType to) {
  if (!e.instructions.hasNarrowOrZero(lanes) ||
      getScalarTypeOf(input) != kF32 || isFloat(to) || to == ScalarType::Bool ||
      getByteSize(to) > 2)
    return {};
  auto rounding = getPending<UnaryOp>(input);
  UnaryKind kind = rounding ? rounding.getKind() : UnaryKind::Trunc;
  Value level = matchZeroUnlessInteger(rounding ? rounding.getInput() : input);
  if (!level ||
      !llvm::is_contained(
          {UnaryKind::Trunc, UnaryKind::RoundAway, UnaryKind::RoundEven}, kind))
    return {};
  level = get(level);
  if (kind == UnaryKind::RoundAway)
    level = emitAwayBias(e, level);
  return e.instructions.emitNarrowOrZero(e, level, kind != UnaryKind::RoundEven,
                                         to);
}

Value PointwiseEmitter::emitCastOp(Value input, ScalarType to) {
  if (Value narrowed = tryEmitGuardedCast(input, to))
    return narrowed;
  ScalarType from = getScalarTypeOf(input);
  auto rounding = input.getDefiningOp<UnaryOp>();
  bool absorbsRounding = rounding && !values.contains(input) && from == kF32 &&
                         !isFloat(to) && to != ScalarType::Bool;
  if (absorbsRounding && rounding.getKind() == UnaryKind::RoundAway)
    return emitCast(e, emitAwayBias(e, get(rounding.getInput())), from, to);
  if (absorbsRounding && rounding.getKind() == UnaryKind::RoundEven &&
      (getByteSize(to) < 4 || to == ScalarType::I32)) {
    Value whole = e.instructions.emitRoundToInt(e, get(rounding.getInput()));
    if (getByteSize(to) == 1 && e.instructions.hasSaturatingPack(lanes))
      return e.instructions.emitSaturate(e, whole, isUnsigned(to));
    return emitCast(e, whole, ScalarType::I32, to);
  }
  return emitCast(e, get(input), from, to);
}

static quant::UniformQuantizedType getLevelType(Value tensor) {
  return cast<quant::UniformQuantizedType>(getElementTypeOrSelf(tensor));
}

Value PointwiseEmitter::emitDequantize(Value input) {
  quant::UniformQuantizedType type = getLevelType(input);
  Value centred;
  if (type.getStorageTypeIntegralWidth() <= 16) {
    centred = getLevels(input);
    centred =
        e.createOrFold<arith::SubFOp>(centred, getFloat(type.getZeroPoint()));
  } else {
    centred = emitCast(e, get(input), getScalarTypeOf(input), ScalarType::I64);
    centred = e.emit<arith::SubIOp>(
        centred, e.getInt(centred.getType(), type.getZeroPoint()));
    centred = emitCast(e, centred, ScalarType::I64, kF32);
  }
  return e.emit<arith::MulFOp>(centred, getFloat(type.getScale()));
}

Value PointwiseEmitter::getLevels(Value tensor) {
  if (Value known = floatLevels.lookup(tensor))
    return known;
  if (!values.contains(tensor) && !matchSplat(tensor))
    if (Value found = tryEmitLookup(tensor))
      values[tensor] = found;
  std::optional<Unrounded> levels;
  if (!values.contains(tensor))
    levels = emitUnrounded(tensor);
  Value value;
  if (levels) {
    value = e.instructions.emitRoundEven(e, emitClamp(*levels));
    // Adding even a zero turns -0 into the +0 that an integer would give.
    if (levels->zeroPoint != 0 || levels->lowest < 0)
      value = e.emit<arith::AddFOp>(value, getFloat(levels->zeroPoint));
  } else {
    value = emitCast(e, get(tensor), getScalarTypeOf(tensor), kF32);
  }
  return floatLevels[tensor] = value;
}

/// The largest magnitude in a tensor; infinite unless it is a constant.
static double getLargestMagnitude(Value tensor) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant)
    return INFINITY;
  Tensor values = *Tensor::fromAttr(constant.getValue());
  double largest = 0;
  for (float value : values.getValues<float>())
    largest = std::max<double>(largest,
                               std::isnan(value) ? INFINITY : std::abs(value));
  return largest;
}

static bool fitsInteger(RequantizeOp op) {
  double bound = getLargestMagnitude(op.getOffset());
  for (auto [input, multiplier] :
       llvm::zip_equal(op.getInputs(), op.getMultipliers())) {
    ScalarType type = getScalarTypeOf(input);
    int bits = getByteSize(type) * 8 - !isUnsigned(type);
    bound += std::ldexp(getLargestMagnitude(multiplier), bits);
  }
  return bound < 0x1.fp30;
}

/// The level of `value` less the zero point, by the formula of `qat.quantize`.
/// Ties to even are left to the conversion that follows.
static Value emitSteps(Emitter &e, const Grid &grid, Value value,
                       int64_t lanes) {
  auto number = [&](float constant) {
    return emitConstant(e, kF32, lanes, constant);
  };
  auto subtract = [&](Value lhs, float rhs) {
    return rhs == 0 ? lhs : e.emit<arith::SubFOp>(lhs, number(rhs));
  };
  auto scaleAndSubtract = [&](Value lhs, float rhs) -> Value {
    Value inverse = number(grid.inverse);
    if (grid.fused && rhs != 0)
      return e.emit<math::FmaOp>(lhs, inverse, number(-rhs));
    return subtract(e.emit<arith::MulFOp>(lhs, inverse), rhs);
  };
  if (grid.ties != Rounding::HalfUp)
    return scaleAndSubtract(value, 0);
  if (grid.formula == FakeQuantFormula::Qdq)
    return e.emit<math::FloorOp>(scaleAndSubtract(value, -0.5f));

  auto stepsToZero = float(grid.zeroPoint - grid.lowest);
  value = subtract(value, grid.getValue(grid.lowest));
  value = grid.formula == FakeQuantFormula::Vars
              ? subtract(emitDivisionByStep(e, grid, value), stepsToZero)
              : scaleAndSubtract(value, stepsToZero);
  return e.emit<math::FloorOp>(subtract(value, -0.5f));
}

std::optional<PointwiseEmitter::Unrounded>
PointwiseEmitter::emitUnrounded(Value tensor) {
  if (auto op = tensor.getDefiningOp<RequantizeOp>()) {
    Value sum = get(op.getOffset());
    for (auto [input, multiplier] :
         llvm::zip_equal(op.getInputs(), op.getMultipliers())) {
      Value levels = getLevels(input);
      sum = e.emit<arith::AddFOp>(
          sum, e.emit<arith::MulFOp>(levels, get(multiplier)));
    }
    return Unrounded{sum, 0, op.getLowest(), op.getHighest(), fitsInteger(op)};
  }
  auto op = tensor.getDefiningOp<QuantizeOp>();
  if (!op)
    return std::nullopt;
  Grid grid = getGrid(op);
  return Unrounded{emitSteps(e, grid, get(op.getInput()), lanes),
                   grid.zeroPoint, grid.lowest, grid.highest,
                   /*fitsInteger=*/false};
}

Value PointwiseEmitter::emitClamp(const Unrounded &levels) {
  // With the bound on the left, NaN gives the lowest level.
  Value raised =
      emitBinary(e, BinaryKind::Max, kF32,
                 getFloat(levels.lowest - levels.zeroPoint), levels.value);
  return emitBinary(e, BinaryKind::Min, kF32, raised,
                    getFloat(levels.highest - levels.zeroPoint));
}

Value PointwiseEmitter::emitLevels(const Unrounded &levels, ScalarType type) {
  auto addZeroPoint = [&](Value whole) {
    return e.createOrFold<arith::AddIOp>(
        whole, e.getInt(whole.getType(), levels.zeroPoint));
  };
  if (getByteSize(type) > 2) {
    // The bounds of a wide type need not be floats.
    Value whole = addZeroPoint(
        emitCast(e, e.instructions.emitRoundEven(e, emitClamp(levels)), kF32,
                 ScalarType::I64));
    for (auto [kind, bound] : {std::pair(BinaryKind::Max, levels.lowest),
                               std::pair(BinaryKind::Min, levels.highest)})
      whole = emitBinary(e, kind, ScalarType::I64, whole,
                         e.getInt(whole.getType(), bound));
    return emitCast(e, whole, ScalarType::I64, type);
  }
  if (getByteSize(type) == 2 || !e.instructions.hasSaturatingPack(lanes))
    return emitCast(
        e, addZeroPoint(e.instructions.emitRoundToLevel(e, emitClamp(levels))),
        ScalarType::I32, type);

  // The packs saturate, and a narrower clamp covers four times the lanes in
  // bytes.
  Value whole = e.instructions.emitRoundToLevel(
      e, levels.fitsInteger ? levels.value : emitClamp(levels));
  Value bytes =
      e.instructions.emitSaturate(e, addZeroPoint(whole), isUnsigned(type));
  if (!levels.fitsInteger)
    return bytes;
  bytes = emitBinary(e, BinaryKind::Max, type, bytes,
                     e.getInt(bytes.getType(), levels.lowest));
  return emitBinary(e, BinaryKind::Min, type, bytes,
                    e.getInt(bytes.getType(), levels.highest));
}
