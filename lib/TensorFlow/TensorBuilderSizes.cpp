// Follows dynamic sizes through shape arithmetic, and checks them at run time.

#include "TensorBuilder.h"

#include "qat/Interpreter/Interpreter.h"
#include "qat/Support/OpenSizes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

/// Enough for a pair of paddings on every axis.
static constexpr int64_t kMaxPackedSizes = 2 * kMaxRank;

bool TensorBuilder::requireStatic(bool condition, const Twine &message) {
  if (condition)
    return !failed();
  bool open = llvm::any_of(entry->getArguments(), [](Value input) {
    return !getRankedType(input).hasStaticShape();
  });
  fail(open ? llvm::make_error<NeedsShapesError>(message)
            : llvm::createStringError(message));
  return false;
}

int64_t TensorBuilder::getStaticSize(Value x, int64_t axis) {
  if (failed())
    return 0;
  int64_t extent = getShape(x)[axis];
  requireStatic(ShapedType::isStatic(extent),
                llvm::formatv("axis {0} of {1} must have a static size", axis,
                              x.getType()));
  return failed() ? 0 : extent;
}

bool TensorBuilder::checkShape(ArrayRef<OpFoldResult> shape) {
  if (!require(int64_t(shape.size()) <= kMaxRank,
               "a rank of {0} is over the limit of {1}", shape.size(),
               kMaxRank))
    return false;
  Ints extents;
  double elements = 1;
  for (OpFoldResult extent : shape) {
    extents.push_back(getConstantIntValue(extent).value_or(1));
    elements *= double(std::max<int64_t>(extents.back(), 1));
  }
  return require(llvm::all_of(extents, [](int64_t n) { return n >= 0; }),
                 "the shape [{0}] has a negative size",
                 llvm::iterator_range(extents)) &&
         require(elements <= double(kMaxElements),
                 "the shape [{0}] is over the limit of {1} elements",
                 llvm::iterator_range(extents), kMaxElements);
}

bool TensorBuilder::checkType(RankedTensorType type) {
  return checkShape(llvm::map_to_vector(type.getShape(), [&](int64_t extent) {
    return size(ShapedType::isDynamic(extent) ? 1 : extent);
  }));
}

bool TensorBuilder::canHoldSizes(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.hasStaticShape() &&
         tensor.getNumElements() <= kMaxPackedSizes &&
         (tensor.getElementType().isSignlessInteger(32) ||
          tensor.getElementType().isSignlessInteger(64));
}

Value TensorBuilder::packSizes(ArrayRef<OpFoldResult> elements,
                               ArrayRef<int64_t> shape, Type elementType) {
  if (failed())
    return {};
  auto type = RankedTensorType::get(shape, elementType);
  if (!canHoldSizes(type))
    return fail("{0} cannot hold sizes", type);
  if (std::optional<Ints> known = getConstantIntValues(elements))
    return ints(shape, *known, *getScalarType(elementType));
  auto operands = llvm::map_to_vector(elements, [&](OpFoldResult element) {
    return sizes.materialize(element);
  });
  return SizesOp::create(builder, loc, type, operands);
}

std::optional<Sizes> TensorBuilder::unpackSizes(Value tensor) {
  if (failed() || !canHoldSizes(tensor.getType()))
    return std::nullopt;
  if (auto packed = tensor.getDefiningOp<SizesOp>())
    return llvm::map_to_vector(packed.getSizes(),
                               [&](Value size) { return sizes.resolve(size); });
  if (Tensor known = folder.getTensor(tensor))
    return getAsIndexOpFoldResult(builder.getContext(), known.toInts());
  return std::nullopt;
}

/// Runs a movement op on the positions of the elements, to see where they go.
std::optional<Sizes> TensorBuilder::moveSizes(Operation *op,
                                              ArrayRef<Sizes> operands) {
  Sizes pool;
  SmallVector<Tensor> positions;
  for (auto [index, operand, elements] :
       llvm::enumerate(op->getOperands(), operands)) {
    if (isa<GatherOp>(op) && index == 1) {
      if (!positions.emplace_back(folder.getTensor(operand)))
        return std::nullopt;
      continue;
    }
    auto range = llvm::seq<int64_t>(pool.size(), pool.size() + elements.size());
    positions.push_back(
        Tensor::fromInts(getShape(operand), llvm::to_vector(range),
                         *getScalarType(getElementTypeOrSelf(operand))));
    pool.append(elements);
  }
  FailureOr<SmallVector<Tensor>> moved = evaluate(op, positions);
  if (mlir::failed(moved))
    return std::nullopt;
  return llvm::map_to_vector(moved->front().toInts(),
                             [&](int64_t position) { return pool[position]; });
}

/// Null where `kind` is no size arithmetic.
static OpFoldResult combineSizes(SizeResolver &sizes, BinaryKind kind,
                                 OpFoldResult lhs, OpFoldResult rhs) {
  bool divisible = getConstantIntValue(rhs).value_or(0) > 0;
  switch (kind) {
  case BinaryKind::Add:
    return sizes.add(lhs, rhs);
  case BinaryKind::Sub:
    return sizes.sub(lhs, rhs);
  case BinaryKind::Mul:
    return sizes.mul(lhs, rhs);
  case BinaryKind::Min:
    return sizes.min(lhs, rhs);
  case BinaryKind::Max:
    return sizes.max(lhs, rhs);
  case BinaryKind::Div:
    return divisible && sizes.isNonNegative(lhs) ? sizes.floorDiv(lhs, rhs)
                                                 : OpFoldResult();
  case BinaryKind::FloorDiv:
  case BinaryKind::FloorMod: {
    // A product of dynamic sizes is positive in any run that matters.
    if (!divisible && (isa<Attribute>(rhs) || !sizes.isNonNegative(rhs)))
      return {};
    OpFoldResult quotient = sizes.floorDiv(lhs, rhs);
    return kind == BinaryKind::FloorDiv
               ? quotient
               : sizes.sub(lhs, sizes.mul(quotient, rhs));
  }
  default:
    return {};
  }
}

static Sizes combineSizes(SizeResolver &sizes, BinaryOp op,
                          ArrayRef<OpFoldResult> lhs,
                          ArrayRef<OpFoldResult> rhs) {
  size_t count = op.getType().getNumElements();
  for (size_t given : {lhs.size(), rhs.size()})
    if (given != 1 && given != count)
      return {};
  Sizes result;
  for (size_t index = 0; index < count; ++index)
    result.push_back(combineSizes(sizes, op.getKind(), lhs[index % lhs.size()],
                                  rhs[index % rhs.size()]));
  return result;
}

static Sizes reduceSizes(SizeResolver &sizes, ReduceOp op,
                         ArrayRef<OpFoldResult> elements) {
  if (op.getType().getNumElements() != 1 || elements.empty() ||
      op.getKind() == ReduceKind::Mean)
    return {};
  BinaryKind kind = op.getKind() == ReduceKind::Sum    ? BinaryKind::Add
                    : op.getKind() == ReduceKind::Prod ? BinaryKind::Mul
                    : op.getKind() == ReduceKind::Min  ? BinaryKind::Min
                                                       : BinaryKind::Max;
  OpFoldResult result = elements.front();
  for (OpFoldResult element : elements.drop_front())
    result = combineSizes(sizes, kind, result, element);
  return {result};
}

/// The elements of the result of `op`, if it is arithmetic on sizes; or else
/// nothing.
Sizes TensorBuilder::deriveSizes(
    Operation *op, function_ref<std::optional<Sizes>(Value)> getElements) {
  auto unary = dyn_cast<UnaryOp>(op);
  if ((!op->hasTrait<Movement>() && !isa<CastOp, BinaryOp, ReduceOp>(op) &&
       !(unary && unary.getKind() == UnaryKind::Neg)) ||
      !llvm::all_of(op->getOperandTypes(), canHoldSizes))
    return {};
  SmallVector<Sizes> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Sizes> elements = getElements(operand);
    if (!elements)
      return {};
    operands.push_back(std::move(*elements));
  }

  Sizes result = operands[0];
  if (op->hasTrait<Movement>())
    result = moveSizes(op, operands).value_or(Sizes());
  else if (auto binary = dyn_cast<BinaryOp>(op))
    result = combineSizes(sizes, binary, operands[0], operands[1]);
  else if (auto reduction = dyn_cast<ReduceOp>(op))
    result = reduceSizes(sizes, reduction, operands[0]);
  else if (unary)
    for (OpFoldResult &element : result)
      element = sizes.sub(size(0), element);
  return llvm::is_contained(result, OpFoldResult()) ? Sizes() : result;
}

/// Turns an op on packed sizes into packed sizes, so that the static ones among
/// them stay known.
Value TensorBuilder::foldSizes(Operation *op) {
  RankedTensorType type = getRankedType(op->getResult(0));
  if (!canHoldSizes(type) ||
      llvm::none_of(op->getOperands(), [](Value operand) {
        return operand.getDefiningOp<SizesOp>();
      }))
    return {};
  Sizes result =
      deriveSizes(op, [&](Value operand) { return unpackSizes(operand); });
  if (std::ssize(result) != type.getNumElements())
    return {};
  return packSizes(result, type.getShape(), type.getElementType());
}

void TensorBuilder::check(Value condition, const Twine &message) {
  if (failed())
    return;
  Tensor known = folder.getTensor(condition);
  if (!known)
    CheckOp::create(builder, loc, condition, message.str());
  else if (llvm::is_contained(known.getBytes(), 0))
    fail("{0}", message.str());
}

void TensorBuilder::checkEqual(OpFoldResult lhs, OpFoldResult rhs,
                               const Twine &message) {
  if (failed() || lhs == rhs)
    return;
  if (isa<Value>(lhs) || isa<Value>(rhs))
    if (!checkedPairs.insert({sizes.materialize(lhs), sizes.materialize(rhs)})
             .second)
      return;
  if (isa<Value>(lhs) || isa<Value>(rhs))
    equalSizes.unionSets(sizes.materialize(lhs), sizes.materialize(rhs));
  Type type = builder.getI64Type();
  Value left = packSizes(lhs, {}, type), right = packSizes(rhs, {}, type);
  check(compare(Predicate::Eq, left, right), message);
}

/// Typed ops take for granted that sizes which may be equal are.
void TensorBuilder::checkOperandSizes(Operation *op) {
  if (llvm::all_of(op->getOperandTypes(), [](Type type) {
        return !isa<ShapedType>(type) ||
               cast<ShapedType>(type).hasStaticShape();
      }))
    return;
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(op);
  auto match = [&](Value x, int64_t axis, OpFoldResult expected) {
    checkEqual(expected, sizes.getSize(x, axis),
               "the sizes of the operands differ");
  };
  auto matchBroadcast = [&](int64_t skipped) {
    Sizes result = getSizes(op->getResult(0));
    for (Value x : op->getOperands())
      for (int64_t axis = 0, rank = getRank(x); axis < rank - skipped; ++axis)
        if (getShape(x)[axis] != 1)
          match(x, axis, result[result.size() - rank + axis]);
  };
  if (op->hasTrait<Pointwise>()) {
    matchBroadcast(0);
  } else if (auto product = dyn_cast<MatMulOp>(op)) {
    matchBroadcast(2);
    match(product.getRhs(), getRank(product.getRhs()) - 2,
          getSizes(product.getLhs()).back());
  } else if (auto join = dyn_cast<ConcatOp>(op)) {
    for (auto [axis, extent] : llvm::enumerate(getSizes(join)))
      for (Value part : join.getInputs())
        if (axis != join.getAxis())
          match(part, axis, extent);
  }
}
