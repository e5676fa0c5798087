// Rewrites the regions between quantizers to integer ops.
//
// One forward sweep builds, beside each float tensor, its levels or its linear
// form in integer tensors. Quantizers that turn out to be connected to an
// integer layer are then replaced, and whatever went unused is erased.

#include "Weights.h"
#include "qat/Conversion/Passes.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Numerics/Grid.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qat {
#define GEN_PASS_DEF_CONVERTTOINTEGERPASS
#include "qat/Conversion/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

/// How far a quantizer moves up through data movement to reach integers.
static constexpr unsigned kMostHoists = 4;

/// Whether rounding to levels gives the same before the op as after it.
static bool commutesWithRounding(Operation *op) {
  if (auto pool = dyn_cast<Pool2DOp>(op))
    return pool.getKind() == PoolKind::Max;
  // The extreme of no elements is infinite.
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return (reduce.getKind() == ReduceKind::Min ||
            reduce.getKind() == ReduceKind::Max) &&
           llvm::all_of(reduce.getAxes(), [&](int64_t axis) {
             return getShape(reduce.getInput())[axis] > 0;
           });
  return op->hasTrait<Movement>();
}

static bool isFloatTensor(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getElementType().isF32();
}

/// Activations are stored unsigned, which is what x86's byte products take.
static quant::UniformQuantizedType getLevelType(MLIRContext *context,
                                                const Grid &grid) {
  int64_t shift = std::min<int64_t>(grid.lowest, 0);
  int64_t highest = grid.highest - shift;
  if (!llvm::isUInt<16>(highest) || grid.lowest == grid.highest)
    return nullptr;
  return quant::UniformQuantizedType::get(
      /*flags=*/0, IntegerType::get(context, highest < 256 ? 8 : 16),
      Float32Type::get(context), grid.scale, grid.zeroPoint - shift,
      grid.lowest - shift, highest);
}

namespace {
class IntegerConverter {
public:
  explicit IntegerConverter(func::FuncOp function)
      : body(function.front()),
        builder(function.getLoc(), function.getContext()) {}

  void run();

private:
  void visit(Operation *op);
  void visitQuantizer(FakeQuantOp op);
  void visitLayer(Operation *op);
  void visitBinary(BinaryOp op);
  void visitMovement(Operation *op);
  void visitMean(ReduceOp op);
  void visitAveragePool(Pool2DOp op);

  void setLevels(Value tensor, Value quantized);
  std::optional<LinearForm> getForm(Value tensor);
  bool reachesForm(Value tensor, unsigned hoists);
  Value emitLevels(Value tensor, Type levelType, bool tiesUp, unsigned hoists);
  Value emitConstantLevels(const Tensor &constant, Type levelType, bool tiesUp);
  Value cloneOnLevels(Operation *op, Type levelType,
                      function_ref<Value(Value)> getOperandLevels);
  Value emitScaled(Value sums, Value multiplier);
  void replaceConnected();

  Block &body;
  ImplicitLocOpBuilder builder;
  DenseMap<Value, Value> levels;
  DenseMap<Value, LinearForm> forms;
  /// The same float values, computed from integers.
  llvm::MapVector<Value, Value> replacements;
  /// Tensors that no layer separates, and those next to an integer layer.
  llvm::EquivalenceClasses<Value> regions;
  SmallVector<Value> nextToLayers;
  SmallVector<std::pair<Operation *, StringRef>> floatLayers;
};
} // namespace

void IntegerConverter::setLevels(Value tensor, Value quantized) {
  levels[tensor] = quantized;
  forms[tensor] = LinearForm::ofLevels(quantized);
  replacements[tensor] =
      DequantizeOp::create(builder, tensor.getType(), quantized);
}

std::optional<LinearForm> IntegerConverter::getForm(Value tensor) {
  if (auto found = forms.find(tensor); found != forms.end())
    return found->second;
  ArrayRef<int64_t> shape = getShape(tensor);
  if (!shape.empty() &&
      llvm::any_of(shape.drop_back(), [](int64_t size) { return size != 1; }))
    return std::nullopt;
  std::optional<Tensor> constant = evaluateConstant(tensor);
  std::optional<Coefficients> values =
      constant ? getCoefficients(*constant) : std::nullopt;
  if (!values ||
      llvm::any_of(*values, [](double value) { return std::isnan(value); }))
    return std::nullopt;
  return LinearForm{{}, *values};
}

Value IntegerConverter::cloneOnLevels(
    Operation *op, Type levelType,
    function_ref<Value(Value)> getOperandLevels) {
  IRMapping mapping;
  for (Value operand :
       llvm::make_filter_range(op->getOperands(), isFloatTensor)) {
    if (mapping.contains(operand))
      continue;
    Value quantized = getOperandLevels(operand);
    if (!quantized)
      return nullptr;
    mapping.map(operand, quantized);
  }
  Value result = builder.clone(*op, mapping)->getResult(0);
  result.setType(getRankedType(result).clone(levelType));
  return result;
}

Value IntegerConverter::emitConstantLevels(const Tensor &constant,
                                           Type levelType, bool tiesUp) {
  RankedTensorType type = constant.getTensorType(builder.getContext());
  auto rounding =
      QuantizeOp::create(builder, type.clone(levelType),
                         ConstantOp::create(builder, constant), tiesUp);
  Tensor stored = evaluate(rounding, constant)->front();
  return ConstantOp::create(builder, rounding.getType(),
                            stored.toAttr(builder.getContext()));
}

bool IntegerConverter::reachesForm(Value tensor, unsigned hoists) {
  if (forms.contains(tensor))
    return true;
  Operation *op = tensor.getDefiningOp();
  return hoists > 0 && op && commutesWithRounding(op) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return reachesForm(operand, hoists - 1);
         });
}

Value IntegerConverter::emitLevels(Value tensor, Type levelType, bool tiesUp,
                                   unsigned hoists) {
  RankedTensorType type = getRankedType(tensor).clone(levelType);
  if (auto found = forms.find(tensor); found != forms.end()) {
    Value exact = found->second.emitLevels(builder, type, tiesUp);
    return exact ? exact : QuantizeOp::create(builder, type, tensor, tiesUp);
  }
  if (reachesForm(tensor, hoists))
    return cloneOnLevels(tensor.getDefiningOp(), levelType, [&](Value operand) {
      return emitLevels(operand, levelType, tiesUp, hoists - 1);
    });
  if (std::optional<Tensor> constant = evaluateConstant(tensor))
    return emitConstantLevels(*constant, levelType, tiesUp);
  return QuantizeOp::create(builder, type, tensor, tiesUp);
}

void IntegerConverter::visitQuantizer(FakeQuantOp op) {
  // A layer quantizes its weights in its own way; an embedding table is data.
  auto isLookup = [](Operation *user) {
    auto gather = dyn_cast<GatherOp>(user);
    return gather && !gather.getIndices().getDefiningOp<ConstantOp>();
  };
  bool isConstant = op.getInput().getDefiningOp<ConstantOp>() != nullptr;
  if (isConstant && !llvm::all_of(op->getUsers(), isLookup))
    return;
  SmallVector<std::optional<Grid>> grids = getGrids(op);
  if (grids.empty() || !grids.front() || !llvm::all_equal(grids))
    return;
  if (Type type = getLevelType(op.getContext(), *grids.front()))
    setLevels(op,
              emitLevels(isConstant ? op.getResult() : op.getInput(), type,
                         grids.front()->ties == Rounding::HalfUp, kMostHoists));
}

Value IntegerConverter::emitScaled(Value sums, Value multiplier) {
  Value floats = CastOp::create(
      builder, getRankedType(sums).clone(builder.getF32Type()), sums);
  return BinaryOp::create(builder, BinaryKind::Mul, floats, multiplier);
}

static double getScale(Value quantized) {
  return cast<quant::UniformQuantizedType>(getElementTypeOrSelf(quantized))
      .getScale();
}

/// Repeats each channel of NHWC levels, for a depth multiplier.
static Value repeatChannels(ImplicitLocOpBuilder &builder, Value image,
                            int64_t channels, int64_t multiplier) {
  SmallVector<int64_t> sources;
  for (int64_t channel = 0; channel < channels * multiplier; ++channel)
    sources.push_back(channel / multiplier);
  return GatherOp::create(
      builder, image,
      ConstantOp::create(builder, Tensor::fromInts(sources.size(), sources)),
      3);
}

void IntegerConverter::visitLayer(Operation *op) {
  Value input = levels.lookup(op->getOperand(0)), result = op->getResult(0);
  StringRef reason =
      "its input is not quantized per tensor, to at most 16 bits";
  std::optional<IntegerWeights> weights;
  if (input)
    weights = emitIntegerWeights(builder, op, reason);
  if (!weights) {
    floatLayers.emplace_back(op, reason);
    return;
  }

  ArrayRef<int64_t> filter = getShape(op->getOperand(1));
  if (isa<DepthwiseConv2DOp>(op) && filter[3] > 1)
    input = repeatChannels(builder, input, filter[2], filter[3]);
  Value sums =
      TypeSwitch<Operation *, Value>(op)
          .Case<Conv2DOp, DepthwiseConv2DOp, MatMulOp>([&](auto layer) {
            return decltype(layer)::create(builder,
                                           ValueRange{input, weights->levels},
                                           layer.getProperties());
          });
  for (double &scale : weights->scales)
    scale *= getScale(input);
  forms[result] = {{{sums, weights->scales}}};
  replacements[result] =
      emitScaled(sums, emitCoefficients(builder, weights->scales));
  nextToLayers.append({op->getOperand(0), result});
}

void IntegerConverter::visitBinary(BinaryOp op) {
  if (!forms.contains(op.getLhs()) && !forms.contains(op.getRhs()))
    return;
  std::optional<LinearForm> lhs = getForm(op.getLhs()),
                            rhs = getForm(op.getRhs());
  if (!lhs || !rhs)
    return;
  std::optional<LinearForm> form =
      LinearForm::combine(op.getKind(), *lhs, *rhs);
  // A constant must not be what gives the result its shape.
  auto spans = [&](Value operand) {
    return forms.contains(operand) && operand.getType() == op.getType();
  };
  if (!form || !form->isFinite() || llvm::none_of(op->getOperands(), spans))
    return;
  forms[op] = *form;

  // A rectifier keeps its input's grid, since zero is a level.
  for (Value operand : op->getOperands())
    if (Value quantized = levels.lookup(operand);
        quantized && op.getKind() == BinaryKind::Max && form->lowest == 0)
      setLevels(op, form->emitLevels(builder, getRankedType(quantized),
                                     /*tiesUp=*/false));
}

void IntegerConverter::visitMovement(Operation *op) {
  Value input = op->getOperand(0), result = op->getResult(0);
  if (Value first = levels.lookup(input)) {
    Type type = getElementTypeOrSelf(first);
    Value moved = cloneOnLevels(op, type, [&](Value operand) -> Value {
      if (Value quantized = levels.lookup(operand))
        return getElementTypeOrSelf(quantized) == type ? quantized : nullptr;
      std::optional<Tensor> constant = evaluateConstant(operand);
      if (!constant || llvm::any_of(constant->getValues<float>(),
                                    [](float value) { return value != 0; }))
        return nullptr;
      return emitConstantLevels(*constant, type, /*tiesUp=*/false);
    });
    if (moved)
      setLevels(result, moved);
    return;
  }

  // A reshape that keeps the channels lets a bias reach the accumulators.
  auto found = forms.find(input);
  if (!isa<ReshapeOp>(op) || found == forms.end())
    return;
  LinearForm form = found->second;
  if (form.isPerChannel() &&
      getShape(input).take_back() != getShape(result).take_back())
    return;
  for (LinearForm::Term &term : form.terms) {
    if (getShape(term.input) != getShape(input))
      return;
    term.input = cloneOnLevels(op, getElementTypeOrSelf(term.input),
                               [&](Value) { return term.input; });
  }
  forms[result] = form;
}

void IntegerConverter::visitMean(ReduceOp op) {
  Value input = levels.lookup(op.getInput());
  if (!input ||
      (op.getKind() != ReduceKind::Sum && op.getKind() != ReduceKind::Mean))
    return;
  double scale = getScale(input);
  for (int64_t axis : op.getAxes()) {
    int64_t size = getShape(input)[axis];
    if (size <= 0)
      return;
    scale /= op.getKind() == ReduceKind::Mean ? double(size) : 1;
  }
  Value sums = ReduceOp::create(builder, ReduceKind::Sum, input, op.getAxes());
  forms[op] = {{{sums, {scale}}}};
  replacements[op] = emitScaled(sums, emitCoefficients(builder, {scale}));
}

/// An average pool is a depthwise convolution with ones, and a division.
void IntegerConverter::visitAveragePool(Pool2DOp op) {
  Value input = levels.lookup(op.getInput());
  if (!input || ShapedType::isDynamicShape(getShape(input).drop_front()) ||
      getShape(input)[3] == 0)
    return;
  auto [rows, columns] = op.getWindow();
  Tensor ones(ScalarType::I8, {rows.taps, columns.taps, getShape(input)[3], 1});
  llvm::fill(ones.getMutableValues<int8_t>(), 1);
  Type unit = quant::UniformQuantizedType::get(
      quant::QuantizationFlags::Signed, builder.getI8Type(),
      builder.getF32Type(), 1, 0, 0, 1);
  Value filter =
      ConstantOp::create(builder, RankedTensorType::get(ones.getShape(), unit),
                         ones.toAttr(op.getContext()));
  Value sums = DepthwiseConv2DOp::create(
      builder, input, filter, op.getStridesAttr(),
      builder.getDenseI64ArrayAttr({1, 1}), op.getPaddingAttr());

  auto countTaps = [](const WindowAxis &axis, int64_t position) {
    int64_t first = position * axis.stride - axis.padBefore;
    return std::min(first + axis.taps, axis.input) -
           std::max<int64_t>(first, 0);
  };
  SmallVector<float> scales;
  for (int64_t y = 0; y < rows.getOutput(); ++y)
    for (int64_t x = 0; x < columns.getOutput(); ++x)
      scales.push_back(float(getScale(input) / double(countTaps(rows, y) *
                                                      countTaps(columns, x))));
  SmallVector<int64_t> shape = {1, rows.getOutput(), columns.getOutput(), 1};
  if (!scales.empty() && llvm::all_equal(scales)) {
    shape.clear();
    scales.resize(1);
    forms[op] = {{{sums, {scales.front()}}}};
  }
  replacements[op] = emitScaled(
      sums, ConstantOp::create(builder, Tensor::fromFloats(shape, scales)));
}

void IntegerConverter::visit(Operation *op) {
  builder.setLoc(op->getLoc());
  builder.setInsertionPoint(op);
  if (isa<Conv2DOp, DepthwiseConv2DOp, MatMulOp>(op))
    return visitLayer(op);
  regions.insert(op->getResult(0));
  for (Value operand : op->getOperands())
    if (!operand.getDefiningOp<ConstantOp>())
      regions.unionSets(operand, op->getResult(0));

  if (commutesWithRounding(op))
    return visitMovement(op);
  TypeSwitch<Operation *>(op)
      .Case([&](FakeQuantOp op) { visitQuantizer(op); })
      .Case([&](BinaryOp op) { visitBinary(op); })
      .Case([&](ReduceOp op) { visitMean(op); })
      .Case([&](Pool2DOp op) { visitAveragePool(op); });
}

void IntegerConverter::replaceConnected() {
  DenseSet<Value> leaders;
  for (Value tensor : nextToLayers)
    leaders.insert(regions.getOrInsertLeaderValue(tensor));
  auto isConnected = [&](const std::pair<Value, Value> &entry) {
    return leaders.contains(regions.getOrInsertLeaderValue(entry.first));
  };
  for (auto [tensor, replacement] :
       llvm::make_filter_range(replacements, isConnected))
    tensor.replaceAllUsesWith(replacement);
}

static void eraseDeadOps(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

void IntegerConverter::run() {
  if (body.getOps<FakeQuantOp>().empty())
    return;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body)))
    if (isa<QatDialect>(op->getDialect()) && op->getNumResults() == 1 &&
        isFloatTensor(op->getResult(0)) &&
        llvm::none_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
      visit(op);
  for (auto [layer, reason] : floatLayers)
    emitRemark(layer->getLoc(), "stays in float: ") << reason;
  replaceConnected();
  eraseDeadOps(body);
}

/// Makes the function take and give levels where it would convert them.
static void exposeLevels(func::FuncOp function) {
  Block &body = function.front();
  for (BlockArgument argument : body.getArguments()) {
    auto users =
        llvm::filter_to_vector(argument.getUsers(), [](Operation *user) {
          return user->getNumResults() != 1 ||
                 !user->getResult(0).getType().isIndex();
        });
    if (users.size() != 1 || !isa<QuantizeOp>(users.front()))
      continue;
    argument.setType(users.front()->getResult(0).getType());
    users.front()->getResult(0).replaceAllUsesWith(argument);
  }
  for (OpOperand &result : body.getTerminator()->getOpOperands())
    if (auto dequantize = result.get().getDefiningOp<DequantizeOp>())
      result.set(dequantize.getInput());
  eraseDeadOps(body);
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

namespace {
struct ConvertToIntegerPass
    : qat::impl::ConvertToIntegerPassBase<ConvertToIntegerPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock())
        continue;
      IntegerConverter(function).run();
      if (integerIO)
        exposeLevels(function);
    }
  }
};
} // namespace
