#include "ScaledLevels.h"

#include "Weights.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/SizeResolver.h"

using namespace mlir;
using namespace mlir::qat;

/// A longer chain is not how a layer lays out its operand.
static constexpr unsigned kMostMoves = 16;

static bool isOne(int64_t size) { return size == 1; }

static std::optional<ScaledLevels> matchProduct(IntegerConverter &converter,
                                                BinaryOp op) {
  if (op.getKind() != BinaryKind::Mul)
    return std::nullopt;
  for (auto [data, other] : {std::pair<Value, Value>(op.getLhs(), op.getRhs()),
                             {op.getRhs(), op.getLhs()}}) {
    Value levels = converter.getLevels(data), factor = other;
    if (!levels || data.getType() != op.getType() ||
        factor.getDefiningOp<ConstantOp>())
      continue;
    RankedTensorType type = getRankedType(factor);
    if (int64_t missing = op.getType().getRank() - type.getRank()) {
      if (!type.hasStaticShape())
        continue;
      SmallVector<int64_t> shape(missing, 1);
      llvm::append_range(shape, type.getShape());
      factor = ReshapeOp::create(converter.builder, type.clone(shape), factor,
                                 ValueRange());
    }
    return ScaledLevels{levels, factor};
  }
  return std::nullopt;
}

/// The fewest last axes of `from` and of `to` that hold as many elements as
/// each other; all of both if none are known to.
static std::pair<size_t, size_t> findLastGroup(SizeResolver &sizes,
                                               ArrayRef<OpFoldResult> from,
                                               ArrayRef<OpFoldResult> to) {
  for (size_t in = 1; in <= from.size(); ++in)
    for (size_t out = 1; out <= to.size(); ++out)
      if (sizes.product(from.take_back(in)) == sizes.product(to.take_back(out)))
        return {in, out};
  return {from.size(), to.size()};
}

/// The shape of `factor` once the tensor that it scales is reshaped. Each group
/// of axes that is split or joined must have all of the factor, or none of it.
static std::optional<SmallVector<int64_t>>
reshapeFactor(ArrayRef<int64_t> factor, ReshapeOp op) {
  SizeResolver sizes(&op->getParentOfType<func::FuncOp>().front());
  SmallVector<OpFoldResult> from = sizes.getSizes(op.getInput());
  SmallVector<OpFoldResult> to = sizes.getSizes(op);
  SmallVector<int64_t> result(getShape(op));
  while (!from.empty() || !to.empty()) {
    auto [in, out] = findLastGroup(sizes, from, to);
    if (llvm::all_of(factor.take_back(in), isOne))
      std::fill_n(result.begin() + (to.size() - out), out, 1);
    else if (factor.take_back(in) !=
             getShape(op.getInput()).slice(from.size() - in, in))
      return std::nullopt;
    factor = factor.drop_back(in);
    from.pop_back_n(in);
    to.pop_back_n(out);
  }
  return result;
}

/// Of the sizes that `op` states, those that `shape` has too.
static SmallVector<Value> getStatedSizes(Operation *op,
                                         ArrayRef<int64_t> shape) {
  SmallVector<Value> sizes;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (ShapedType::isDynamic(size))
      sizes.push_back(op->getOperand(
          1 + getRankedType(op->getResult(0)).getDynamicDimIndex(axis)));
  return sizes;
}

static Value stretchFactor(ImplicitLocOpBuilder &builder, StretchOp op,
                           Value factor) {
  SmallVector<int64_t> shape(getShape(factor)), axes;
  for (int64_t axis : op.getAxes())
    if (shape[axis] != 1)
      shape[axes.emplace_back(axis)] = getShape(op)[axis];
  if (axes.empty())
    return factor;
  return StretchOp::create(builder, getRankedType(factor).clone(shape), factor,
                           getStatedSizes(op, shape), axes);
}

/// The factor for the result of `op`, given that for its input; or null.
static Value moveFactor(ImplicitLocOpBuilder &builder, Operation *op,
                        Value factor) {
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return TransposeOp::create(builder, factor, transpose.getPermutation());
  if (auto stretch = dyn_cast<StretchOp>(op))
    return stretchFactor(builder, stretch, factor);
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    std::optional<SmallVector<int64_t>> shape =
        reshapeFactor(getShape(factor), reshape);
    if (!shape)
      return nullptr;
    return ReshapeOp::create(builder, getRankedType(factor).clone(*shape),
                             factor, getStatedSizes(op, *shape));
  }
  // A slice or padding must leave alone each axis that the factor has.
  SmallVector<int64_t> changed(getShape(factor));
  for (const AxisLink &link : cast<AxesInterface>(op).getAxisLinks(0))
    if (!link.shift)
      changed[link.operandAxis] = 1;
  return llvm::all_of(changed, isOne) ? factor : nullptr;
}

static std::optional<ScaledLevels> trace(IntegerConverter &converter,
                                         Value tensor, unsigned moves) {
  if (Value levels = converter.getLevels(tensor))
    return ScaledLevels{levels, nullptr};
  if (auto product = tensor.getDefiningOp<BinaryOp>())
    return matchProduct(converter, product);
  Operation *op = tensor.getDefiningOp();
  if (moves == 0 ||
      !isa_and_present<ReshapeOp, TransposeOp, SliceOp, PadOp, DynamicSliceOp,
                       DynamicPadOp, StretchOp>(op))
    return std::nullopt;
  std::optional<Tensor> padding;
  if (isa<PadOp, DynamicPadOp>(op)) {
    padding = evaluateConstant(op->getOperand(1));
    if (!padding || padding->getFloat(0) != 0)
      return std::nullopt;
  }

  Value input = op->getOperand(0);
  std::optional<ScaledLevels> inner = trace(converter, input, moves - 1);
  Value factor = inner && inner->factor
                     ? moveFactor(converter.builder, op, inner->factor)
                     : nullptr;
  if (!factor)
    return std::nullopt;
  Value levels = converter.cloneOnLevels(
      op, getElementTypeOrSelf(inner->levels), [&](Value operand) {
        return operand == input ? inner->levels
                                : converter.emitConstantLevels(
                                      *padding, getGridOf(inner->levels));
      });
  return ScaledLevels{levels, factor};
}

std::optional<ScaledLevels> ScaledLevels::find(IntegerConverter &converter,
                                               Value tensor, AxisRange summed) {
  std::optional<ScaledLevels> found = trace(converter, tensor, kMostMoves);
  if (found && found->factor &&
      !llvm::all_of(getShape(found->factor).slice(summed.first, summed.count),
                    isOne))
    return std::nullopt;
  return found;
}
