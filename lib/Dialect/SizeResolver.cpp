#include "qat/Dialect/SizeResolver.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Shapes.h"
#include "qat/Dialect/SizeOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qat;

/// Longer products stay opaque, since repeated squaring doubles their length.
static constexpr size_t kMaxFactors = 16;

static std::optional<int64_t> getStatic(OpFoldResult size) {
  if (auto attr = dyn_cast<Attribute>(size))
    return cast<IntegerAttr>(attr).getInt();
  return std::nullopt;
}

SizeResolver::SizeResolver(Block *block) : block(block) {}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

OpBuilder SizeResolver::getBuilderAfter(Operation *op) {
  OpBuilder builder(block->getParentOp()->getContext());
  if (op)
    builder.setInsertionPointAfter(op);
  else
    builder.setInsertionPointToStart(block);
  return builder;
}

Value SizeResolver::adopt(Operation *op, bool hoisted) {
  Value value = op->getResult(0);
  if (hoisted)
    last = op;
  else
    pinned.insert(value);
  ages.try_emplace(value, ages.size());
  resolved[value] = value;
  return value;
}

OpFoldResult SizeResolver::getConstant(int64_t size) {
  return Builder(block->getParentOp()->getContext()).getIndexAttr(size);
}

bool SizeResolver::isNonNegative(OpFoldResult size) const {
  std::optional<int64_t> number = getStatic(size);
  return number ? *number >= 0 : nonNegative.contains(cast<Value>(size));
}

bool SizeResolver::dependsOnData(OpFoldResult size) const {
  return pinned.contains(dyn_cast<Value>(size));
}

Value SizeResolver::materialize(OpFoldResult size) {
  std::optional<int64_t> number = getStatic(size);
  if (!number)
    return cast<Value>(size);
  Value &constant = constants[cast<Attribute>(size)];
  if (!constant) {
    OpBuilder builder = getBuilderAfter(last);
    constant = adopt(arith::ConstantIndexOp::create(
        builder, builder.getUnknownLoc(), *number));
    resolved[constant] = size;
  }
  return constant;
}

/// Of two values that are both in scope somewhere, whether `lhs` is defined
/// before `rhs`.
static bool isEarlier(Value lhs, Value rhs) {
  if (lhs.getParentBlock() != rhs.getParentBlock())
    return lhs.getParentRegion()->isAncestor(rhs.getParentRegion());
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  return right && (!left || left->isBeforeInBlock(right));
}

template <typename OpT>
OpFoldResult SizeResolver::create(OpFoldResult lhs, OpFoldResult rhs) {
  Value left = materialize(lhs), right = materialize(rhs);
  Value &result = expressions[{TypeID::get<OpT>(), left, right}];
  if (result)
    return result;
  Value latest;
  for (Value operand : {left, right})
    if (pinned.contains(operand) && (!latest || isEarlier(latest, operand)))
      latest = operand;
  OpBuilder builder = getBuilderAfter(last);
  if (latest)
    builder.setInsertionPointAfterValue(latest);
  result = adopt(OpT::create(builder, builder.getUnknownLoc(), left, right),
                 /*hoisted=*/!latest);
  if (std::is_same_v<OpT, arith::MaxSIOp>
          ? isNonNegative(lhs) || isNonNegative(rhs)
          : isNonNegative(lhs) && isNonNegative(rhs))
    nonNegative.insert(result);
  return result;
}

template OpFoldResult SizeResolver::create<arith::AddIOp>(OpFoldResult,
                                                          OpFoldResult);

/// What the `qat.scale_size` `op` makes of `size`.
OpFoldResult SizeResolver::scale(Operation *op, OpFoldResult size) {
  if (std::optional<int64_t> number = getStatic(size))
    return getConstant(cast<ScaleSizeOp>(op).apply(*number));
  auto input = cast<Value>(size);
  Value &result = scaled[{input, op->getPropertiesAsAttribute()}];
  if (result)
    return result;
  OpBuilder builder = getBuilderAfter(last);
  if (pinned.contains(input))
    builder.setInsertionPointAfterValue(input);
  Operation *copy = builder.clone(*op);
  copy->setOperand(0, input);
  result = adopt(copy, /*hoisted=*/!pinned.contains(input));
  nonNegative.insert(result);
  return result;
}

OpFoldResult SizeResolver::sub(OpFoldResult lhs, OpFoldResult rhs) {
  return add(lhs, mul(rhs, getConstant(-1)));
}

SizeResolver::Product SizeResolver::factorize(OpFoldResult size) {
  if (std::optional<int64_t> number = getStatic(size))
    return {*number, {}};
  auto known = products.find(cast<Value>(size));
  return known != products.end() ? known->second
                                 : Product{1, {cast<Value>(size)}};
}

OpFoldResult SizeResolver::multiplyOut(Product product) {
  if (product.factors.empty() || product.coefficient == 0)
    return getConstant(product.coefficient);
  llvm::sort(product.factors, [&](Value lhs, Value rhs) {
    return ages.lookup(lhs) < ages.lookup(rhs);
  });
  OpFoldResult result = product.factors.front();
  for (Value factor : llvm::drop_begin(product.factors))
    result = create<arith::MulIOp>(result, factor);
  if (product.coefficient != 1)
    result = create<arith::MulIOp>(result, getConstant(product.coefficient));
  if (product.factors.size() <= kMaxFactors)
    products.try_emplace(cast<Value>(result), std::move(product));
  return result;
}

OpFoldResult SizeResolver::mul(OpFoldResult lhs, OpFoldResult rhs) {
  Product left = factorize(lhs), right = factorize(rhs);
  left.coefficient = uint64_t(left.coefficient) * right.coefficient;
  left.factors.append(right.factors);
  // A sum keeps its sign within it.
  if (Sum sum; left.coefficient < 0 && left.factors.size() == 1 &&
               sums.contains(left.factors.front()) &&
               accumulate(sum, left.factors.front(), left.coefficient))
    return addUp(std::move(sum));
  return multiplyOut(std::move(left));
}

OpFoldResult SizeResolver::product(ArrayRef<OpFoldResult> factors) {
  OpFoldResult result = getConstant(1);
  for (OpFoldResult factor : factors)
    result = mul(result, factor);
  return result;
}

OpFoldResult SizeResolver::floorDiv(OpFoldResult lhs, OpFoldResult rhs) {
  Product top = factorize(lhs), bottom = factorize(rhs);
  llvm::erase_if(bottom.factors, [&](Value factor) {
    auto *match = llvm::find(top.factors, factor);
    if (match == top.factors.end())
      return false;
    top.factors.erase(match);
    return true;
  });
  if (bottom.coefficient < 0 && bottom.factors.empty() && !getStatic(rhs))
    for (Product *side : {&top, &bottom})
      side->coefficient = int64_t(-uint64_t(side->coefficient));
  if (bottom.coefficient > 0) {
    int64_t common =
        std::gcd(top.coefficient % bottom.coefficient, bottom.coefficient);
    top.coefficient /= common;
    bottom.coefficient /= common;
  }
  lhs = multiplyOut(std::move(top));
  rhs = max(multiplyOut(std::move(bottom)), getConstant(1));
  if (getStatic(rhs) == 1)
    return lhs;
  if (getStatic(lhs) && getStatic(rhs))
    return getConstant(
        llvm::divideFloorSigned(*getStatic(lhs), *getStatic(rhs)));
  if (std::optional<int64_t> divisor = getStatic(rhs))
    if (OpFoldResult quotient = divideTerms(lhs, *divisor))
      return quotient;
  return create<arith::FloorDivSIOp>(lhs, rhs);
}

OpFoldResult SizeResolver::min(OpFoldResult lhs, OpFoldResult rhs) {
  if (isAtLeast(rhs, lhs))
    return lhs;
  return isAtLeast(lhs, rhs) ? rhs : create<arith::MinSIOp>(lhs, rhs);
}

OpFoldResult SizeResolver::max(OpFoldResult lhs, OpFoldResult rhs) {
  if (isAtLeast(lhs, rhs))
    return lhs;
  return isAtLeast(rhs, lhs) ? rhs : create<arith::MaxSIOp>(lhs, rhs);
}

//===----------------------------------------------------------------------===//
// The sizes of tensors
//===----------------------------------------------------------------------===//

static bool isSizeArithmetic(Operation *op) {
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::FloorDivSIOp,
             arith::MinSIOp, arith::MaxSIOp, arith::DivSIOp, arith::DivUIOp,
             arith::CeilDivSIOp, arith::RemSIOp, arith::RemUIOp, ScaleSizeOp>(
      op);
}

static bool hasDynamicSize(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && !type.hasStaticShape();
}

OpFoldResult SizeResolver::getSize(Value tensor, int64_t axis) {
  if (getRankedType(tensor).isDynamicDim(axis))
    derive(tensor);
  return getKnownSize(tensor, axis);
}

SmallVector<OpFoldResult> SizeResolver::getSizes(Value tensor) {
  return llvm::map_to_vector(
      llvm::seq(getRankedType(tensor).getRank()),
      [&](int64_t axis) { return getSize(tensor, axis); });
}

OpFoldResult SizeResolver::resolve(Value index) {
  derive(index);
  return resolved.lookup(index);
}

OpFoldResult SizeResolver::getKnownSize(Value tensor, int64_t axis) {
  int64_t size = getShape(tensor)[axis];
  return ShapedType::isStatic(size) ? getConstant(size) : sizes[tensor][axis];
}

/// Visits what `root`, a tensor or an index, depends on before `root` itself.
void SizeResolver::derive(Value root) {
  auto isPending = [&](Value value) {
    return value.getType().isIndex()
               ? !resolved.contains(value)
               : hasDynamicSize(value) && !sizes.contains(value);
  };
  SmallVector<Value> stack{root};
  while (!stack.empty()) {
    Value value = stack.back();
    if (!isPending(value)) {
      stack.pop_back();
      continue;
    }
    Operation *op = value.getDefiningOp();
    size_t depth = stack.size();
    if (op && (isa<AxesInterface, SizeInterface, tensor::DimOp>(op) ||
               isSizeArithmetic(op)))
      llvm::copy_if(op->getOperands(), std::back_inserter(stack), isPending);
    if (Value source = getCarriedSource(value); source && isPending(source))
      stack.push_back(source);
    if (stack.size() > depth)
      continue;
    if (value.getType().isIndex()) {
      OpFoldResult size = op ? rebuild(op) : OpFoldResult();
      if (!size && op)
        pinned.insert(value);
      ages.try_emplace(value, ages.size());
      resolved[value] = size ? size : value;
    } else {
      SmallVector<OpFoldResult> derived = deriveSizes(value);
      sizes[value] = std::move(derived);
    }
  }
}

OpFoldResult SizeResolver::rebuild(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantIndexOp>(op))
    return getConstant(constant.value());
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
    if (!axis || !type || *axis < 0 || *axis >= type.getRank())
      return {};
    return getKnownSize(dim.getSource(), *axis);
  }
  if (!isSizeArithmetic(op))
    return {};
  OpFoldResult lhs = resolved.lookup(op->getOperand(0));
  if (isa<ScaleSizeOp>(op))
    return scale(op, lhs);
  OpFoldResult rhs = resolved.lookup(op->getOperand(1));
  return TypeSwitch<Operation *, OpFoldResult>(op)
      .Case([&](arith::AddIOp) { return add(lhs, rhs); })
      .Case([&](arith::SubIOp) { return sub(lhs, rhs); })
      .Case([&](arith::MulIOp) { return mul(lhs, rhs); })
      .Case([&](arith::FloorDivSIOp) { return floorDiv(lhs, rhs); })
      .Case([&](arith::MinSIOp) { return min(lhs, rhs); })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::CeilDivSIOp, arith::RemSIOp,
            arith::RemUIOp>(
          [&](auto opaque) { return create<decltype(opaque)>(lhs, rhs); })
      .Default([&](Operation *) { return max(lhs, rhs); });
}

OpFoldResult SizeResolver::createDim(Value tensor, int64_t axis) {
  Value index = materialize(getConstant(axis));
  Operation *producer = tensor.getDefiningOp();
  OpBuilder builder = getBuilderAfter(producer ? producer : last);
  return adopt(tensor::DimOp::create(builder, tensor.getLoc(), tensor, index),
               /*hoisted=*/!producer);
}

SmallVector<OpFoldResult> SizeResolver::deriveSizes(Value tensor) {
  SmallVector<OpFoldResult> derived;
  auto result = dyn_cast<OpResult>(tensor);
  for (auto [axis, size] : llvm::enumerate(getShape(tensor))) {
    OpFoldResult known;
    if (ShapedType::isStatic(size))
      known = getConstant(size);
    else if (Value source = getCarriedSource(tensor))
      known = getKnownSize(source, int64_t(axis));
    else if (result)
      known = deriveSize(result, axis);
    derived.push_back(known ? known : createDim(tensor, axis));
    // Where it depends on data, an earlier op may rely on clamping it.
    if (auto value = dyn_cast<Value>(derived.back());
        value && (!known || !pinned.contains(value)))
      nonNegative.insert(value);
  }
  return derived;
}

/// Null if the op does not tell.
OpFoldResult SizeResolver::deriveSize(OpResult tensor, int64_t axis) {
  Operation *op = tensor.getOwner();
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
    return {};
  if (auto computed = dyn_cast<SizeInterface>(op))
    return computed.deriveSize(*this, tensor.getResultNumber(), axis);
  if (auto axes = dyn_cast<AxesInterface>(op))
    for (const AxisLink &link : axes.getAxisLinks(tensor.getResultNumber()))
      if (link.resultAxis == axis && !link.shift)
        return getKnownSize(op->getOperand(link.operand), link.operandAxis);
  return {};
}
