#include "Kernels/FixedPoint.h"

#include "Emit/Pointwise.h"
#include "qat/Codegen/EntryPoint.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

/// A band is at least this wide, so that layers of one shape get the same code.
static constexpr double kNarrowestBand = 0x1p-11;
/// With a wider one, too many values would take both ways.
static constexpr double kWidestBand = 0x1p-3;

/// How far the levels of `tensor` can lie from their zero point.
static double getReach(Value tensor) {
  auto type = cast<quant::QuantizedType>(getElementTypeOrSelf(tensor));
  SmallVector<int64_t> levels = {type.getStorageTypeMin(),
                                 type.getStorageTypeMax()};
  if (auto uniform = dyn_cast<quant::UniformQuantizedType>(type))
    levels.push_back(uniform.getZeroPoint());
  else if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(type))
    llvm::append_range(levels, perAxis.getZeroPoints());
  return double(*llvm::max_element(levels) - *llvm::min_element(levels));
}

/// A bound on the magnitude of the stored elements of an integer tensor.
static double getBound(Value tensor) {
  ScalarType type = getScalarTypeOf(tensor);
  double bound = std::ldexp(1, int(8 * getByteSize(type)) - !isUnsigned(type));
  Operation *op = tensor.getDefiningOp();
  if (!isa_and_present<LayerInterface, ReduceOp>(op) ||
      !llvm::all_of(op->getOperands(),
                    [](Value operand) {
                      return isa<quant::QuantizedType>(
                          getElementTypeOrSelf(operand));
                    }) ||
      type != ScalarType::I32)
    return bound;
  SmallVector<int64_t> sizes;
  if (auto reduce = dyn_cast<ReduceOp>(op))
    for (int64_t axis : reduce.getAxes())
      sizes.push_back(getShape(reduce.getInput())[axis]);
  else
    sizes.push_back(cast<LayerInterface>(op).getDepth());
  if (ShapedType::isDynamicShape(sizes))
    return bound;
  auto sum = double(llvm::product_of(sizes));
  for (Value operand : op->getOperands())
    sum *= getReach(operand);
  return std::min(bound, sum);
}

/// How far the sum in floats and the sum in fixed point can lie apart, while
/// the result is near its range. Further out the error grows far more slowly
/// than the sum, so both are clamped alike.
static double getLargestError(RequantizeOp op, ArrayRef<double> bounds,
                              double offset, ArrayRef<double> multipliers,
                              int64_t shift) {
  double halfUnit = std::ldexp(0.5, int(-shift));
  double range = std::max(std::abs(double(op.getLowest())),
                          std::abs(double(op.getHighest()))) +
                 2;
  double terms = 0, error = halfUnit;
  for (auto [index, multiplier] : llvm::enumerate(multipliers)) {
    if (multiplier == 0)
      continue;
    // A term is large only if the others cancel it.
    double term = range + std::abs(offset);
    for (auto [other, bound] : llvm::enumerate(bounds))
      term += other == index ? 0 : bound * std::abs(multipliers[other]);
    double input = std::min(bounds[index], term / std::abs(multiplier));
    terms += input * std::abs(multiplier);
    error += input * halfUnit;
  }
  // Each term is converted, multiplied and added.
  double rounded =
      2 * terms + double(multipliers.size()) * (std::abs(offset) + terms);
  return error + rounded * 0x1.1p-24;
}

std::optional<FixedPoint::Plan> FixedPoint::makePlan(Operation *operation) {
  auto op = cast<RequantizeOp>(operation);
  Plan plan{op};
  SmallVector<Value> operands = {op.getOffset()};
  llvm::append_range(operands, op.getMultipliers());
  SmallVector<Tensor> factors;
  for (Value operand : operands) {
    if (std::optional<Tensor> element = matchSplat(operand)) {
      factors.push_back(*element);
      continue;
    }
    auto constant = operand.getDefiningOp<ConstantOp>();
    if (!constant ||
        (plan.varying && getShape(plan.varying) != getShape(operand)))
      return std::nullopt;
    plan.varying = operand;
    factors.push_back(*Tensor::fromAttr(constant.getValue()));
  }

  SmallVector<double> bounds;
  for (Value input : op.getInputs()) {
    ScalarType type = getScalarTypeOf(input);
    if (getByteSize(type) > 2 && type != ScalarType::I32)
      return std::nullopt;
    bounds.push_back(getBound(input));
  }
  // A function of one byte is a table.
  if (getByteSize(getScalarTypeOf(op)) > 2 ||
      (!plan.varying && bounds.size() == 1 && bounds.front() <= 256 &&
       getByteSize(getScalarTypeOf(op)) == 1))
    return std::nullopt;

  int64_t count =
      plan.varying ? getRankedType(plan.varying).getNumElements() : 1;
  auto getFactors = [&](int64_t element) {
    return llvm::map_to_vector(factors, [&](const Tensor &factor) {
      return factor.getFloat(element % factor.size());
    });
  };
  // The multipliers must fit a word, and so must the whole part of a sum.
  plan.shift = 32;
  for (int64_t element = 0; element < count; ++element) {
    SmallVector<double> numbers = getFactors(element);
    double sum = std::abs(numbers.front());
    for (auto [multiplier, bound] :
         llvm::zip_equal(llvm::drop_begin(numbers), bounds)) {
      sum += std::abs(multiplier) * bound;
      if (multiplier != 0 && std::isfinite(multiplier))
        plan.shift = std::min<int64_t>(plan.shift, 30 - std::ilogb(multiplier));
    }
    if (!std::isfinite(sum) || sum >= 0x1.fp30 || plan.shift < 8)
      return std::nullopt;
  }

  double band = kNarrowestBand;
  for (int64_t element = 0; element < count; ++element) {
    SmallVector<double> numbers = getFactors(element);
    double error = getLargestError(op, bounds, numbers.front(),
                                   ArrayRef(numbers).drop_front(), plan.shift);
    while (band <= 2 * error)
      band *= 2;
  }
  if (band > kWidestBand)
    return std::nullopt;
  // LLVM would test a power of two with a mask, which takes a register.
  plan.band = int64_t(std::ldexp(band, 32)) + 1;

  SmallVector<int64_t> words;
  auto toFixed = [&](double number) {
    return int64_t(std::llround(std::ldexp(number, int(plan.shift))));
  };
  for (int64_t element = 0; element < count; ++element) {
    SmallVector<double> numbers = getFactors(element);
    // With this much more, the whole part is the level, and the band starts at
    // a fraction of 0.
    int64_t offset = toFixed(numbers.front()) + toFixed(0.5 + band / 2);
    words.append({int32_t(offset), offset >> 32});
    for (double multiplier : llvm::drop_begin(numbers))
      words.push_back(toFixed(multiplier));
    for (double number : numbers)
      words.push_back(llvm::bit_cast<int32_t>(float(number)));
  }
  plan.table = program.addConstant(Tensor::fromInts(std::ssize(words), words));
  return plan;
}

void FixedPoint::plan(Value tensor, ArrayRef<Value> leaves) {
  const Emitter &e = program.e;
  if (e.target.vectorBytes || !e.instructions.prefersFixedPoint())
    return;
  SetVector<Value> reached;
  reached.insert(tensor);
  SmallVector<Operation *> ops;
  for (size_t index = 0; index < reached.size(); ++index) {
    Value next = reached[index];
    if (llvm::is_contained(leaves, next) || matchSplat(next))
      continue;
    ++opCount;
    reached.insert_range(next.getDefiningOp()->getOperands());
    if (auto op = next.getDefiningOp<RequantizeOp>())
      ops.push_back(op);
  }
  llvm::sort(ops, std::mem_fn(&Operation::isBeforeInBlock));
  for (Operation *op : ops)
    if (std::optional<Plan> plan = makePlan(op))
      plans.push_back(*plan);
}

/// The function that rounds a sum of `terms` products in floats. It takes the
/// bits of the offset and of the multipliers, and then the inputs.
static func::FuncOp getFloatRoutine(Emitter &e, size_t terms) {
  auto module =
      e.getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>();
  std::string name = (kRarePrefix + "requantize" + Twine(terms)).str();
  if (auto known = module.lookupSymbol<func::FuncOp>(name))
    return known;

  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(module.getBody());
  Type i32 = e.getI32Type(), f32 = e.getF32Type();
  auto routine = func::FuncOp::create(
      e, name, e.getFunctionType(SmallVector<Type>(2 * terms + 1, i32), i32));
  routine.setPrivate();
  e.setInsertionPointToEnd(routine.addEntryBlock());
  Value sum = e.bitcast(routine.getArgument(0), f32);
  for (size_t term = 1; term <= terms; ++term) {
    Value input =
        e.emit<arith::SIToFPOp>(f32, routine.getArgument(terms + term));
    sum = e.emit<arith::AddFOp>(
        sum, e.emit<arith::MulFOp>(input,
                                   e.bitcast(routine.getArgument(term), f32)));
  }
  func::ReturnOp::create(e, e.instructions.emitRoundToLevel(e, sum));
  return routine;
}

Value FixedPoint::emit(const Plan &plan, ArrayRef<Value> inputs,
                       const Index &element) const {
  Emitter &e = program.e;
  Type i32 = e.getI32Type(), i64 = e.getI64Type();
  int64_t terms = std::ssize(inputs);
  Index start = element * (2 * terms + 3);
  auto load = [&](int64_t word) { return e.load(plan.table, start + word, 1); };
  auto widen = [&](Value word) {
    return e.resize(word, 64, /*isUnsigned=*/false);
  };

  Value low = e.resize(load(0), 64, /*isUnsigned=*/true);
  Value sum = e.emit<arith::OrIOp>(
      low, e.emit<arith::ShLIOp>(widen(load(1)), e.getInt(i64, 32)));
  for (auto [term, input] : llvm::enumerate(inputs)) {
    Value multiplier = widen(load(2 + int64_t(term)));
    sum = e.emit<arith::AddIOp>(
        sum, e.emit<arith::MulIOp>(widen(input), multiplier));
  }
  Value whole = e.emit<arith::TruncIOp>(
      i32, e.emit<arith::ShRSIOp>(sum, e.getInt(i64, plan.shift)));
  Value fraction = e.emit<arith::ShLIOp>(e.emit<arith::TruncIOp>(i32, sum),
                                         e.getInt(i32, 32 - plan.shift));
  Value isNearTie = e.emit<arith::CmpIOp>(arith::CmpIPredicate::ult, fraction,
                                          e.getInt(i32, plan.band));

  auto emitInFloats = [&] {
    SmallVector<Value> operands;
    for (int64_t word = 0; word <= terms; ++word)
      operands.push_back(load(2 + terms + word));
    llvm::append_range(operands, inputs);
    return Emitter::Values{
        e.emit<func::CallOp>(getFloatRoutine(e, inputs.size()), operands)};
  };
  Value level = e.choose(isNearTie, i32, emitInFloats, [&] {
                   return Emitter::Values{whole};
                 }).front();

  auto op = cast<RequantizeOp>(plan.op);
  level = e.emit<arith::MaxSIOp>(level, e.getInt(i32, op.getLowest()));
  level = e.emit<arith::MinSIOp>(level, e.getInt(i32, op.getHighest()));
  return emitCast(e, level, ScalarType::I32, getScalarTypeOf(op));
}

void FixedPoint::bind(PointwiseEmitter &pointwise, const Lanes &lanes,
                      function_ref<Index(Value)> getOffset) const {
  if (lanes.width != 1)
    return;
  for (const Plan &plan : plans) {
    auto op = cast<RequantizeOp>(plan.op);
    auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) {
      return emitCast(program.e, pointwise.getStored(input),
                      getScalarTypeOf(input), ScalarType::I32);
    });
    pointwise.bind(
        op, emit(plan, inputs, plan.varying ? getOffset(plan.varying) : 0));
  }
}
