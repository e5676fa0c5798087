// Reads sizes from tensors that depend on data, and bounds them.

#include "TensorBuilder.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;

bool TensorBuilder::isInScope(Value value) const {
  return value.getParentBlock() == builder.getInsertionBlock() ||
         value.getParentRegion()->isProperAncestor(
             builder.getInsertionBlock()->getParent());
}

OpFoldResult TensorBuilder::toSize(Value scalar) {
  return sizes.resolve(
      ToSizeOp::create(builder, loc, builder.getIndexType(), scalar));
}

/// The sizes in `tensor`, if it rounds sizes that a constant has scaled.
Sizes TensorBuilder::readScaledSizes(Value tensor, unsigned depth) {
  auto narrowing = tensor.getDefiningOp<CastOp>();
  Value floats = narrowing ? narrowing.getInput() : nullptr;
  if (!floats || !isa<Float32Type, Float64Type>(getElementTypeOrSelf(floats)))
    return {};
  UnaryKind rounding = UnaryKind::Trunc;
  if (auto op = floats.getDefiningOp<UnaryOp>()) {
    rounding = op.getKind() == UnaryKind::Floor ? rounding : op.getKind();
    floats = op.getInput();
  }
  auto scaling = floats.getDefiningOp<BinaryOp>();
  if (!scaling ||
      !llvm::is_contained({BinaryKind::Mul, BinaryKind::Div},
                          scaling.getKind()) ||
      !llvm::is_contained(
          {UnaryKind::Trunc, UnaryKind::Ceil, UnaryKind::RoundEven}, rounding))
    return {};
  bool divides = scaling.getKind() == BinaryKind::Div;
  Value whole = scaling.getLhs(), other = scaling.getRhs();
  if (!divides && folder.isConstant(whole))
    std::swap(whole, other);
  auto widening = whole.getDefiningOp<CastOp>();
  Tensor factors = folder.getTensor(other);
  if (!widening || !factors || getShape(whole) != getShape(tensor) ||
      (factors.size() != 1 && factors.getShape() != getShape(tensor)))
    return {};

  Sizes elements = readSizes(widening.getInput(), depth).value_or(Sizes());
  for (auto [index, element] : llvm::enumerate(elements)) {
    FloatAttr factor =
        builder.getFloatAttr(getElementTypeOrSelf(floats),
                             factors.getFloat(int64_t(index) % factors.size()));
    if (!factor.getValue().isNormal() || factor.getValue().isNegative() ||
        !sizes.isNonNegative(element))
      return {};
    element = sizes.resolve(
        ScaleSizeOp::create(builder, loc, builder.getIndexType(), rounding,
                            sizes.materialize(element), factor, divides));
  }
  return elements;
}

std::optional<Sizes> TensorBuilder::readSizes(Value tensor, unsigned depth) {
  if (std::optional<Sizes> known = unpackSizes(tensor))
    return known;
  if (failed() || !canHoldSizes(tensor.getType()))
    return std::nullopt;
  if (auto known = sizesRead.find(tensor);
      known != sizesRead.end() &&
      llvm::all_of(known->second, [&](OpFoldResult element) {
        return isa<Attribute>(element) || isInScope(cast<Value>(element));
      }))
    return known->second;

  // Following the arithmetic keeps constants static, and lets sums cancel.
  int64_t count = getRankedType(tensor).getNumElements();
  Operation *op = depth > 0 ? tensor.getDefiningOp() : nullptr;
  Sizes elements = op ? readScaledSizes(tensor, depth - 1) : Sizes();
  if (op && elements.empty())
    elements = deriveSizes(
        op, [&](Value operand) { return readSizes(operand, depth - 1); });
  if (std::ssize(elements) != count) {
    elements.clear();
    Value list = reshape(tensor, count);
    for (int64_t index = 0; index < count; ++index)
      if (Value scalar = reshape(sliceAxis(list, 0, index, 1), Ints()))
        elements.push_back(toSize(scalar));
    if (auto choice = dyn_cast_or_null<SelectOp>(op))
      keepBetween(elements, choice, depth - 1);
  }
  if (failed())
    return std::nullopt;
  return sizesRead[tensor] = elements;
}

/// Gives the elements of `choice` the bounds of what it chooses from.
void TensorBuilder::keepBetween(MutableArrayRef<OpFoldResult> elements,
                                SelectOp choice, unsigned depth) {
  std::optional<Sizes> first = readSizes(choice.getOnTrue(), depth);
  std::optional<Sizes> second = readSizes(choice.getOnFalse(), depth);
  for (const std::optional<Sizes> &side : {first, second})
    if (!side || (side->size() != 1 && side->size() != elements.size()))
      return;
  for (auto [index, element] : llvm::enumerate(elements)) {
    OpFoldResult lhs = (*first)[index % first->size()];
    OpFoldResult rhs = (*second)[index % second->size()];
    element =
        sizes.max(sizes.min(element, sizes.max(lhs, rhs)), sizes.min(lhs, rhs));
  }
}

OpFoldResult TensorBuilder::countTrue(Value flags, OpFoldResult most) {
  Value count = reduce(ReduceKind::Sum, convert(flags, builder.getI64Type()),
                       llvm::to_vector(llvm::seq(getRank(flags))));
  if (failed())
    return size(0);
  return clamp(toSize(count), most);
}

OpFoldResult TensorBuilder::clamp(OpFoldResult value, OpFoldResult most) {
  return sizes.max(sizes.min(value, most), size(0));
}

OpFoldResult TensorBuilder::bound(OpFoldResult extent) {
  if (sizes.getBound(extent) ||
      !require(maxSize.has_value(), "a size depends on data, and has no bound; "
                                    "state one with --max-size N"))
    return extent;
  checkAtLeast(size(*maxSize), extent,
               "a size that depends on data is over the stated bound of " +
                   Twine(*maxSize));
  return sizes.min(extent, size(*maxSize));
}

void TensorBuilder::checkAtLeast(OpFoldResult lhs, OpFoldResult rhs,
                                 const Twine &message) {
  checkEqual(sizes.min(lhs, rhs), rhs, message);
}
