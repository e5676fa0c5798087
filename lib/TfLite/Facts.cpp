#include "Facts.h"

#include "Curves.h"
#include "Idioms.h"
#include "Simplify.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/Shapes.h"
#include "qat/Numerics/Grid.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

/// A mask adds at least this much.
static constexpr double kHuge = 1e4;

static quant::UniformQuantizedType getLevelType(Value value) {
  return dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(value));
}

static bool holdsLevels(Value value) {
  return isa<quant::QuantizedType>(getElementTypeOrSelf(value));
}

bool litert::isAccumulator(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  Operation *op = value.getDefiningOp();
  return isa_and_present<LayerInterface, ReduceOp>(op) &&
         getElementTypeOrSelf(value).isInteger() &&
         holdsLevels(op->getOperand(0));
}

bool litert::isReal(Value value) {
  return getElementTypeOrSelf(value).isF32() || holdsLevels(value) ||
         isAccumulator(value);
}

double litert::getUnit(Value levels) {
  quant::UniformQuantizedType type = getLevelType(levels);
  return type ? type.getScale() : 1;
}

std::vector<double> litert::getRealValues(Value constant) {
  Tensor stored = getConstant(constant);
  quant::UniformQuantizedType type = getLevelType(constant);
  std::vector<double> values(stored.size());
  for (auto [index, value] : llvm::enumerate(values)) {
    value = stored.getFloat(int64_t(index));
    if (type)
      value = (value - double(type.getZeroPoint())) * type.getScale();
  }
  return values;
}

std::optional<int64_t> litert::countReduced(ReduceOp op) {
  auto sizes = llvm::map_to_vector(op.getAxes(), [&](int64_t axis) {
    return getShape(op.getInput())[axis];
  });
  if (ShapedType::isDynamicShape(sizes))
    return std::nullopt;
  return llvm::product_of(sizes);
}

SmallVector<Term, 2> litert::getTerms(RequantizeOp op) {
  quant::UniformQuantizedType type = getLevelType(op);
  Tensor offset = getConstant(op.getOffset());
  std::optional<Form> shift =
      offset ? Form::adding(offset, getShape(op)) : std::nullopt;
  if (!shift)
    return {};
  for (double &value : shift->offsets)
    value = (value - double(type.getZeroPoint())) * type.getScale();

  SmallVector<Term, 2> terms;
  for (auto [input, multiplier] :
       llvm::zip_equal(op.getInputs(), op.getMultipliers())) {
    Tensor factors = getConstant(multiplier);
    std::optional<Form> form =
        factors ? Form::multiplying(factors, getShape(op)) : std::nullopt;
    if (!form || !isReal(input))
      return {};
    // The op reads stored levels, whose zero point its offset makes up for.
    quant::UniformQuantizedType levels = getLevelType(input);
    Form zero = *form;
    for (int64_t index = 0; index < form->size(); ++index) {
      double factor = form->scales[index] * type.getScale();
      form->scales[index] = factor / getUnit(input);
      zero.offsets[index] = levels ? factor * double(levels.getZeroPoint()) : 0;
      zero.scales[index] = 1;
    }
    if (!(shift = shift->after(zero)))
      return {};
    terms.push_back({input, std::move(*form)});
  }

  // The offset goes to a term that has the whole shape, and is scaled anyway.
  Term *best = nullptr;
  for (Term &term : terms) {
    bool isWhole = getShape(term.value) == getShape(op);
    if (!isWhole && !term.form.isPerChannel(getShape(term.value).empty()
                                                ? 1
                                                : getShape(term.value).back()))
      return {};
    if (isWhole && (!best || !term.form.simplify({}).isNeutral()))
      best = &term;
  }
  std::optional<Form> shifted = best ? shift->after(best->form) : std::nullopt;
  if (!shifted)
    return {};
  best->form = std::move(*shifted);
  return terms;
}

Facts Facts::apply(const Form &form) const {
  if (form.isIdentity())
    return *this;
  Facts result = {form.apply(range), form.apply(unmasked),
                  grain * form.getGain()};
  if (form.getGain() >= kHuge && result.range.getMagnitude() >= kHuge)
    result.unmasked = {0, 0}, result.grain = 0;
  else if (Interval shift = Interval::of(form.offsets); shift.low <= -kHuge)
    result.unmasked = unmasked * Interval::of(form.scales);
  result.isSteep = isSteep;
  result.followsQuantizer = followsQuantizer;
  return result;
}

Facts Facts::operator+(const Facts &other) const {
  Facts result = {range + other.range, unmasked + other.unmasked,
                  grain + other.grain};
  result.isSteep = isSteep || other.isSteep;
  result.followsQuantizer = followsQuantizer || other.followsQuantizer;
  return result;
}

static Facts within(Interval range) { return {range, range}; }

static Facts getConstantFacts(Value constant) {
  // Only layers read levels that have several scales.
  if (holdsLevels(constant) && !getLevelType(constant)) {
    Facts result = within({-127, 127});
    result.natural = Encoding{ScalarType::I8, 1};
    return result;
  }
  Facts result = within({INFINITY, -INFINITY});
  for (double value : getRealValues(constant)) {
    result.range = result.range.join({value, value});
    value = std::abs(value) < kHuge ? value : 0;
    result.unmasked = result.unmasked.join({value, value});
  }
  return result.range.low <= result.range.high ? result : within({0, 0});
}

static Facts getLookupFacts(LookupOp op) {
  Tensor levels = getConstant(op.getLevels());
  Tensor scales = getConstant(op.getScales());
  if (!levels || !scales)
    return {};
  Interval range = {0, 0};
  int64_t rows = levels.getShape().back();
  for (int64_t index = 0; index < levels.size(); ++index) {
    int64_t block = index / rows / int64_t(op.getBlockSize());
    double value =
        levels.getFloat(index) * scales.getFloat(block * rows + index % rows);
    range = range.join({value, value});
  }
  Facts result = within(range);
  result.followsQuantizer = true;
  return result;
}

static FailureOr<Facts> getGridFacts(Value value, const Grid &grid) {
  if (grid.highest - grid.lowest > 255)
    return emitError(value.getLoc(), "LiteRT cannot express activations of ")
           << llvm::Log2_64_Ceil(grid.highest - grid.lowest + 1)
           << " bits; quantize them to at most 8, with --runtime=litert or "
              "--activations=dynamic";
  Facts result =
      within({grid.getValue(grid.lowest), grid.getValue(grid.highest)});
  result.grain = grid.scale;
  result.natural =
      Encoding{ScalarType::I8, grid.scale, grid.zeroPoint - grid.lowest - 128};
  result.isRounded = result.followsQuantizer = true;
  return result;
}

static Interval getTypeRange(Type type) {
  auto integer = dyn_cast<IntegerType>(type);
  if (!integer || integer.getWidth() > 16)
    return {};
  double count = 1 << integer.getWidth();
  if (integer.isUnsigned() || integer.getWidth() == 1)
    return {0, count - 1};
  return {-count / 2, count / 2 - 1};
}

Value FactTable::findSource(Operation *op) const {
  if (!isa<UnaryOp, BinaryOp, CompareOp, SelectOp, FmaOp, CastOp, BitcastOp>(
          op))
    return nullptr;
  Value source;
  for (Value operand : op->getOperands()) {
    if (auto constant = operand.getDefiningOp<ConstantOp>()) {
      if (!constant.getValue().isSplat())
        return nullptr;
      continue;
    }
    Value own = (*this)[operand].source;
    if (!own && getElementTypeOrSelf(operand).isF32())
      own = operand;
    if (!own || (source && own != source) ||
        getShape(own) != getShape(op->getResult(0)))
      return nullptr;
    source = own;
  }
  return source;
}

static bool isSteep(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return llvm::is_contained({UnaryKind::Exp, UnaryKind::Rsqrt},
                              unary.getKind());
  auto binary = dyn_cast<BinaryOp>(op);
  return binary && llvm::is_contained({BinaryKind::Div, BinaryKind::Pow},
                                      binary.getKind());
}

Facts FactTable::inferCurve(Value curve, Value source) const {
  const Facts &from = (*this)[source];
  Operation *op = curve.getDefiningOp();
  std::optional<Encoding> fixed;
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    if (unary.getKind() == UnaryKind::Sigmoid)
      fixed = kUnitEncoding;
    if (unary.getKind() == UnaryKind::Tanh)
      fixed = kTanhEncoding;
  }
  Facts result;
  if (from.range.isFinite()) {
    Encoding grid =
        from.natural.value_or(Encoding::covering(from.range, Precision::Wide));
    result = within(Interval::of(
        evaluateCurve(curve, source, pickPoints(grid, from.range))));
  } else if (fixed) {
    result = within(fixed->getRange());
  }
  result.isSteep = ::isSteep(op) || (from.isSteep && !fixed);
  // A range that is derived is wider than the values, and a curve may magnify
  // that.
  if (!result.isSteep && result.range.isFinite() && (from.natural || fixed))
    result.grain = Encoding::covering(result.range, Precision::Narrow).scale;
  if (fixed && fixed->scale <= kFixedEncodingSlack * result.grain)
    result.natural = fixed;
  return result;
}

/// For a tensor whose elements each come from one of `operands`.
Facts FactTable::inferJoin(ValueRange operands) const {
  Facts result = (*this)[operands.front()];
  for (Value operand : operands.drop_front()) {
    const Facts &other = (*this)[operand];
    if (other.natural != result.natural && other.range != Interval{0, 0})
      result.natural.reset();
    result.range = result.range.join(other.range);
    result.unmasked = result.unmasked.join(other.unmasked);
    result.grain = std::max(result.grain, other.grain);
    result.isSteep |= other.isSteep;
  }
  result.isRounded = false;
  return result;
}

Facts FactTable::inferBinary(BinaryOp op) const {
  const Facts &lhs = (*this)[op.getLhs()], &rhs = (*this)[op.getRhs()];
  Facts result;
  switch (op.getKind()) {
  case BinaryKind::Add:
    return lhs + rhs;
  case BinaryKind::Sub:
    result = lhs + rhs.apply(Form::scaling(-1));
    if (matchShift(op))
      result.range.high = result.unmasked.high = 0;
    return result;
  case BinaryKind::Min:
  case BinaryKind::Max:
    return inferJoin(op->getOperands());
  case BinaryKind::Mul:
    result = within(lhs.range * rhs.range);
    break;
  case BinaryKind::Div:
    if (rhs.range.getLeastMagnitude() > 0)
      result =
          within(lhs.range * Interval{1 / rhs.range.high, 1 / rhs.range.low});
    break;
  default:
    break;
  }
  result.isSteep = lhs.isSteep || rhs.isSteep || ::isSteep(op);
  return result;
}

Facts FactTable::inferReduction(ReduceOp op) const {
  Facts input = inferJoin(op.getInput());
  if (op.getKind() == ReduceKind::Min || op.getKind() == ReduceKind::Max)
    return input;
  std::optional<int64_t> count = countReduced(op);
  Facts result;
  if (op.getKind() == ReduceKind::Mean) {
    result = within(input.range);
  } else if (op.getKind() == ReduceKind::Sum && count) {
    double factor = double(*count) / getUnit(op.getInput());
    result = within(input.range * Interval{factor, factor});
  }
  if (sumsShiftedPowers(op))
    result.range.low = result.unmasked.low = 1;
  result.isSteep = input.isSteep;
  return result;
}

/// The bounds of any other layer's sums are too far apart to be of use.
Facts FactTable::inferPooling(DepthwiseConv2DOp op) const {
  quant::UniformQuantizedType ones = getLevelType(op.getFilter());
  if (!ones || ones.getStorageTypeMin() != 0 || ones.getStorageTypeMax() != 1)
    return {};
  int64_t taps = llvm::product_of(getShape(op.getFilter()).take_front(2));
  return within((*this)[op.getInput()].range *
                Interval{0, double(taps) / getUnit(op.getInput())});
}

Facts FactTable::inferUnrounded(Operation *op) const {
  Value result = op->getResult(0);
  if (!isReal(result))
    return within(getTypeRange(getElementTypeOrSelf(result)));
  if (std::optional<Term> term = matchTerm(op))
    return (*this)[*term];
  if (matchSoftmax(op)) {
    Facts found = within(kUnitEncoding.getRange());
    found.grain = kUnitEncoding.scale;
    found.natural = kUnitEncoding;
    return found;
  }
  if (std::optional<Resize> resize = matchResize(op))
    return inferJoin(resize->image);
  if (Value source = findSource(op))
    return inferCurve(result, source);
  if (isa<ConcatOp, PadOp>(op))
    return inferJoin(op->getOperands());
  if (op->hasTrait<Movement>() || isa<DequantizeOp, CastOp, Pool2DOp>(op))
    return inferJoin(op->getOperand(0));
  return TypeSwitch<Operation *, Facts>(op)
      .Case([&](ConstantOp) { return getConstantFacts(result); })
      .Case([&](LookupOp lookup) { return getLookupFacts(lookup); })
      .Case([&](BinaryOp binary) { return inferBinary(binary); })
      .Case([&](ReduceOp reduce) { return inferReduction(reduce); })
      .Case([&](DepthwiseConv2DOp sums) { return inferPooling(sums); })
      .Case([&](SelectOp) { return inferJoin(op->getOperands().drop_front()); })
      .Default(Facts());
}

FailureOr<Facts> FactTable::infer(Operation *op) const {
  Value result = op->getResult(0);
  std::optional<Grid> grid;
  if (auto quantizer = dyn_cast<FakeQuantOp>(op)) {
    SmallVector<std::optional<Grid>> grids = getGrids(quantizer);
    if (grids.empty() || !grids.front() || !llvm::all_equal(grids))
      return emitError(op->getLoc(),
                       "LiteRT cannot express a quantizer of activations whose "
                       "range is empty, not constant, or per channel");
    grid = grids.front();
  } else if (getLevelType(result) && !isa<ConstantOp>(op)) {
    grid = getGrid(getLevelType(result));
  }
  if (!grid)
    return inferUnrounded(op);
  bool hasRunTimeScale = op->hasAttr(kRunTimeScaleAttr) ||
                         (!isa<QuantizeOp, RequantizeOp, FakeQuantOp>(op) &&
                          (*this)[op->getOperand(0)].runTimeBits);
  if (!hasRunTimeScale)
    return getGridFacts(result, *grid);
  Facts found = inferJoin(op->getOperand(0));
  found.runTimeBits = llvm::Log2_64_Ceil(grid->highest - grid->lowest + 1);
  found.followsQuantizer = true;
  return found;
}

void FactTable::record(Value value, Facts found) {
  SmallPtrSet<Operation *, 4> readers;
  for (Operation *user : value.getUsers())
    if (!isa<tensor::DimOp>(user))
      readers.insert(user);
  found.isShared = readers.size() > 1;
  facts[value.getAsOpaquePointer()] = found;
}

LogicalResult FactTable::analyze(Block &body) {
  for (Value input : body.getArguments()) {
    FailureOr<Facts> found = within(getTypeRange(getElementTypeOrSelf(input)));
    if (quant::UniformQuantizedType type = getLevelType(input))
      found = getGridFacts(input, getGrid(type));
    if (failed(found))
      return failure();
    record(input, *found);
  }
  for (Operation &op : body.without_terminator()) {
    if (op.getNumResults() != 1 || op.getNumRegions() != 0)
      return emitError(op.getLoc(), "LiteRT cannot express ") << op.getName();
    bool isTensor = isa<RankedTensorType>(op.getResult(0).getType());
    FailureOr<Facts> found = isTensor ? infer(&op) : Facts();
    if (failed(found))
      return failure();
    found->source = findSource(&op);
    found->followsQuantizer |=
        isTensor && llvm::any_of(op.getOperands(), [&](Value operand) {
          return (*this)[operand].followsQuantizer;
        });
    record(op.getResult(0), *found);
  }
  return success();
}
