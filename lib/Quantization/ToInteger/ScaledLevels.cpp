#include "ScaledLevels.h"

#include "Weights.h"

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

/// The shape of `factor` once the tensor that it scales is reshaped. Each group
/// of axes that is split or joined must have all of the factor, or none of it.
static std::optional<SmallVector<int64_t>>
reshapeFactor(ArrayRef<int64_t> factor, ArrayRef<int64_t> from,
              ArrayRef<int64_t> to) {
  SmallVector<int64_t> result(to);
  while (!from.empty() || !to.empty()) {
    // The last group is the shortest with equal sizes. All that is left makes
    // one group, once a size is open.
    size_t in = 1, out = 1;
    while (true) {
      ArrayRef<int64_t> left = from.take_back(in), right = to.take_back(out);
      if (in > from.size() || out > to.size() ||
          ShapedType::isDynamicShape(left) ||
          ShapedType::isDynamicShape(right)) {
        std::tie(in, out) = std::pair(from.size(), to.size());
        break;
      }
      if (llvm::product_of(left) == llvm::product_of(right))
        break;
      ++(llvm::product_of(left) < llvm::product_of(right) ? in : out);
    }
    if (llvm::all_of(factor.take_back(in), isOne))
      std::fill_n(result.begin() + (to.size() - out), out, 1);
    else if (factor.take_back(in) != from.take_back(in))
      return std::nullopt;
    factor = factor.drop_back(in);
    from = from.drop_back(in);
    to = to.drop_back(out);
  }
  return result;
}

/// The factor for the result of `op`, given that for its input; or null.
static Value moveFactor(ImplicitLocOpBuilder &builder, Operation *op,
                        Value factor) {
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return TransposeOp::create(builder, factor, transpose.getPermutation());
  ArrayRef<int64_t> from = getShape(op->getOperand(0));
  ArrayRef<int64_t> to = getShape(op->getResult(0));
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    std::optional<SmallVector<int64_t>> shape =
        reshapeFactor(getShape(factor), from, to);
    if (!shape)
      return nullptr;
    return ReshapeOp::create(builder, getRankedType(factor).clone(*shape),
                             factor,
                             ShapedType::isDynamicShape(*shape)
                                 ? ValueRange(reshape.getDynamicSizes())
                                 : ValueRange());
  }
  auto keepsAxis = [&](size_t axis) {
    if (auto slice = dyn_cast<SliceOp>(op))
      return from[axis] == to[axis] && slice.getStrides()[axis] == 1;
    auto pad = cast<PadOp>(op);
    return (pad.getLow()[axis] | pad.getHigh()[axis] |
            pad.getInterior()[axis]) == 0;
  };
  for (auto [axis, size] : llvm::enumerate(getShape(factor)))
    if (size != 1 && !keepsAxis(axis))
      return nullptr;
  return factor;
}

static std::optional<ScaledLevels> trace(IntegerConverter &converter,
                                         Value tensor, unsigned moves) {
  if (Value levels = converter.getLevels(tensor))
    return ScaledLevels{levels, nullptr};
  if (auto product = tensor.getDefiningOp<BinaryOp>())
    return matchProduct(converter, product);
  Operation *op = tensor.getDefiningOp();
  if (moves == 0 ||
      !isa_and_present<ReshapeOp, TransposeOp, SliceOp, PadOp>(op))
    return std::nullopt;
  std::optional<Tensor> padding;
  if (auto pad = dyn_cast<PadOp>(op)) {
    padding = evaluateConstant(pad.getValue());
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
