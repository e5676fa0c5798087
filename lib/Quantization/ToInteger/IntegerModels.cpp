// How each typed op works on the levels of quantized tensors.

#include "BlockLayers.h"
#include "IntegerConverter.h"
#include "ScaledLevels.h"
#include "Weights.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Quantization/Passes.h"

#include <set>

using namespace mlir;
using namespace mlir::qat;

static double getScale(Value quantized) {
  return cast<quant::UniformQuantizedType>(getElementTypeOrSelf(quantized))
      .getScale();
}

//===----------------------------------------------------------------------===//
// Quantizers and arithmetic
//===----------------------------------------------------------------------===//

/// Activations are stored unsigned, which is what x86's byte products take.
static std::optional<Grid> makeUnsigned(Grid grid) {
  int64_t shift = std::min<int64_t>(grid.lowest, 0);
  for (int64_t *level : {&grid.zeroPoint, &grid.lowest, &grid.highest})
    *level -= shift;
  if (!llvm::isUInt<16>(grid.highest) || grid.lowest == grid.highest)
    return std::nullopt;
  return grid;
}

static void convert(FakeQuantOp op, IntegerConverter &converter) {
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
  if (std::optional<Grid> grid = makeUnsigned(*grids.front()))
    converter.setLevels(
        op, converter.emitLevels(isConstant ? op.getResult() : op.getInput(),
                                 *grid));
}

static void convert(BinaryOp op, IntegerConverter &converter) {
  if (!converter.hasForm(op.getLhs()) && !converter.hasForm(op.getRhs()))
    return;
  std::optional<LinearForm> lhs = converter.getForm(op.getLhs()),
                            rhs = converter.getForm(op.getRhs());
  if (!lhs || !rhs)
    return;
  std::optional<LinearForm> form =
      LinearForm::combine(op.getKind(), *lhs, *rhs);
  // A constant must not be what gives the result its shape.
  auto spans = [&](Value operand) {
    return converter.hasForm(operand) && operand.getType() == op.getType();
  };
  if (!form || !form->isFinite() || llvm::none_of(op->getOperands(), spans))
    return;
  converter.setForm(op, *form);

  // A rectifier keeps its input's grid, since zero is a level.
  for (Value operand : op->getOperands())
    if (Value quantized = converter.getLevels(operand);
        quantized && op.getKind() == BinaryKind::Max && form->lowest == 0)
      converter.setLevels(op, form->emitLevels(converter.builder,
                                               getShape(quantized),
                                               getGridOf(quantized)));
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

/// For an op that commutes with rounding.
static void moveLevels(Operation *op, IntegerConverter &converter) {
  Value first = converter.getLevels(op->getOperand(0));
  if (!first)
    return;
  Type type = getElementTypeOrSelf(first);
  Value moved = converter.cloneOnLevels(op, type, [&](Value operand) -> Value {
    if (Value quantized = converter.getLevels(operand))
      return getElementTypeOrSelf(quantized) == type ? quantized : nullptr;
    std::optional<Tensor> constant = evaluateConstant(operand);
    if (!constant || llvm::any_of(constant->getValues<float>(),
                                  [](float value) { return value != 0; }))
      return nullptr;
    return converter.emitConstantLevels(*constant, getGridOf(first));
  });
  if (moved)
    converter.setLevels(op->getResult(0), moved);
}

static void convert(ReshapeOp op, IntegerConverter &converter) {
  Value input = op.getInput();
  if (converter.getLevels(input) || !converter.hasForm(input))
    return moveLevels(op, converter);

  // A reshape that keeps the channels lets a bias reach the accumulators.
  LinearForm form = *converter.getForm(input);
  if (form.isPerChannel() &&
      getShape(input).take_back() != getShape(op).take_back())
    return;
  for (LinearForm::Term &term : form.terms) {
    if (getShape(term.input) != getShape(input))
      return;
    term.input = converter.cloneOnLevels(op, getElementTypeOrSelf(term.input),
                                         [&](Value) { return term.input; });
  }
  converter.setForm(op, form);
}

//===----------------------------------------------------------------------===//
// Reductions and pools
//===----------------------------------------------------------------------===//

static bool commutes(ReduceOp op) {
  // The extreme of no elements is infinite.
  return (op.getKind() == ReduceKind::Min || op.getKind() == ReduceKind::Max) &&
         llvm::all_of(op.getAxes(), [&](int64_t axis) {
           return getShape(op.getInput())[axis] > 0;
         });
}

static void convert(ReduceOp op, IntegerConverter &converter) {
  if (commutes(op))
    return moveLevels(op, converter);
  Value input = converter.getLevels(op.getInput());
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
  Value sums =
      ReduceOp::create(converter.builder, ReduceKind::Sum, input, op.getAxes());
  converter.setForm(op, {{{sums, {scale}, op}}});
  converter.setScaled(op, sums, emitCoefficients(converter.builder, {scale}));
}

/// An average pool is a depthwise convolution with ones, and a division.
static void convertAverage(Pool2DOp op, IntegerConverter &converter) {
  ImplicitLocOpBuilder &builder = converter.builder;
  Value input = converter.getLevels(op.getInput());
  if (!input || getShape(input)[3] <= 0)
    return;
  auto [rows, columns] = op.getWindow();
  // Without padding, one window along an open side stands for all.
  for (WindowAxis *axis : {&rows, &columns}) {
    if (ShapedType::isStatic(axis->input))
      continue;
    if (axis->taps > 1 &&
        (!op.getPadding() || axis->padBefore + axis->padAfter > 0))
      return;
    axis->input = axis->taps;
  }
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
  auto getForm = [&](float scale) { return LinearForm{{{sums, {scale}, op}}}; };
  if (!scales.empty() && llvm::all_equal(scales)) {
    shape.clear();
    scales.resize(1);
    converter.setForm(op, getForm(scales.front()));
  } else {
    for (float scale : std::set(scales.begin(), scales.end()))
      converter.addPartialForm(op, getForm(scale));
  }
  converter.setScaled(
      op, sums,
      ConstantOp::create(builder, Tensor::fromFloats(shape, scales))
          .getResult());
}

static bool commutes(Pool2DOp op) { return op.getKind() == PoolKind::Max; }

static void convert(Pool2DOp op, IntegerConverter &converter) {
  if (commutes(op))
    return moveLevels(op, converter);
  convertAverage(op, converter);
}

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

static LogicalResult convertBlockLayer(LayerInterface op,
                                       IntegerConverter &converter,
                                       const ScaledLevels &input) {
  Value sums =
      emitBlockLayer(converter.builder, converter.matrices, op, input.levels);
  if (!sums)
    return failure();
  SmallVector<Value> factors = {
      emitCoefficients(converter.builder, {getScale(input.levels)})};
  if (input.factor)
    factors.push_back(input.factor);
  converter.setScaled(op->getResult(0), sums, factors);
  converter.noteIntegerLayer(op);
  return success();
}

/// `emitSums` gets the levels of the data and of the weights.
static void convertLayer(LayerInterface op, IntegerConverter &converter,
                         function_ref<Value(Value, Value)> emitSums) {
  Value data = op.getDataOperand().get(), other = op.getWeightsOperand().get();
  bool isProduct = isa<MatMulOp>(op);
  // A window crosses pixels, so an image has one scale.
  std::optional<ScaledLevels> input = ScaledLevels::find(
      converter, data,
      isProduct ? AxisRange{getRankedType(data).getRank() - 1}
                : AxisRange{1, 3});
  if (!input)
    return converter.noteFloatLayer(
        op, "its input is not quantized per tensor, to at most 16 bits");

  StringRef reason;
  std::optional<IntegerWeights> weights =
      emitIntegerWeights(converter.builder, converter.matrices, op, reason);
  SmallVector<Value> factors = {input->factor};
  if (!weights && succeeded(convertBlockLayer(op, converter, *input)))
    return;
  if (!weights && isProduct)
    if (std::optional<ScaledLevels> second = ScaledLevels::find(
            converter, other, {getRankedType(other).getRank() - 2})) {
      weights = IntegerWeights{second->levels, {getScale(second->levels)}};
      factors.push_back(second->factor);
    }
  if (!weights)
    return converter.noteFloatLayer(op, reason);

  Value sums = emitSums(input->levels, weights->levels);
  Value result = op->getResult(0);
  for (double &scale : weights->scales)
    scale *= getScale(input->levels);
  llvm::erase(factors, Value());
  if (factors.empty())
    converter.setForm(result, {{{sums, weights->scales}}});
  factors.insert(factors.begin(),
                 emitCoefficients(converter.builder, weights->scales));
  converter.setScaled(result, sums, factors);
  converter.noteIntegerLayer(op);
}

static void convert(MatMulOp op, IntegerConverter &converter) {
  convertLayer(op, converter, [&](Value input, Value weights) -> Value {
    return MatMulOp::create(converter.builder, input, weights);
  });
}

static void convert(Conv2DOp op, IntegerConverter &converter) {
  convertLayer(op, converter, [&](Value input, Value weights) -> Value {
    return Conv2DOp::create(converter.builder, ValueRange{input, weights},
                            op.getProperties());
  });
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

static void convert(DepthwiseConv2DOp op, IntegerConverter &converter) {
  convertLayer(op, converter, [&](Value input, Value weights) -> Value {
    ArrayRef<int64_t> filter = getShape(op.getFilter());
    if (filter[3] > 1)
      input = repeatChannels(converter.builder, input, filter[2], filter[3]);
    return DepthwiseConv2DOp::create(
        converter.builder, ValueRange{input, weights}, op.getProperties());
  });
}

//===----------------------------------------------------------------------===//
// Registration
//===----------------------------------------------------------------------===//

namespace {
/// Calls the op's `convert`, and its `commutes` if it has one. An op that only
/// moves elements needs neither.
template <typename OpT>
struct IntegerModel : IntegerInterface::ExternalModel<IntegerModel<OpT>, OpT> {
  bool commutesWithRounding(Operation *op) const {
    if constexpr (requires(OpT typed) { commutes(typed); })
      return commutes(cast<OpT>(op));
    return OpT::template hasTrait<Movement>();
  }

  void convertToInteger(Operation *op, IntegerConverter &converter) const {
    if constexpr (requires(OpT typed) { convert(typed, converter); }) {
      convert(cast<OpT>(op), converter);
    } else {
      static_assert(OpT::template hasTrait<Movement>());
      moveLevels(op, converter);
    }
  }
};
} // namespace

template <typename... OpTs>
static void attachModels(MLIRContext *context) {
  (OpTs::template attachInterface<IntegerModel<OpTs>>(*context), ...);
}

void qat::registerIntegerModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QatDialect *) {
    attachModels<FakeQuantOp, BinaryOp, ReshapeOp, BroadcastOp, TransposeOp,
                 SliceOp, ConcatOp, PadOp, DynamicSliceOp, DynamicPadOp,
                 StretchOp, GatherOp, ReduceOp, Pool2DOp, MatMulOp, Conv2DOp,
                 DepthwiseConv2DOp>(context);
  });
}
