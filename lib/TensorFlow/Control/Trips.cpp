#include "Trips.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qat/Dialect/ControlOps.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr unsigned kMostDepth = 8;

Trips::Trips(TensorBuilder &b, ArrayRef<Course> integers, Value predicate)
    : b(b), sizes(b.sizes) {
  for (const Course &value : integers)
    if (std::optional<int64_t> step =
            getConstantIntValue(sizes.sub(value.next, value.now));
        step && *step != 0 && llvm::isInt<32>(*step))
      counters.push_back({value, *step});
  steps = readPredicate(predicate, kMostDepth);
  // That is how a loop says that it has no limit.
  if (steps && getConstantIntValue(steps.most).value_or(0) >= 1 << 30)
    steps = {};
}

Limit Trips::makeLimit(OpFoldResult size, bool isExact) {
  return {sizes.getBound(size), isExact && !sizes.dependsOnData(size)};
}

Limit Trips::readComparison(CompareOp test) {
  using enum Predicate;
  std::optional<Sizes> low = b.readSizes(test.getLhs());
  std::optional<Sizes> high = b.readSizes(test.getRhs());
  Predicate kind = test.getKind();
  if (!low || !high || low->size() != 1 || high->size() != 1 || kind == Eq ||
      kind == Ne)
    return {};
  if (kind == Gt || kind == Ge)
    std::swap(low, high);
  // The loop goes on while this is positive.
  OpFoldResult gap = sizes.add(sizes.sub(high->front(), low->front()),
                               b.size(kind == Le || kind == Ge));
  Limit found;
  if (!sizes.dependsOnData(gap))
    return found;
  for (const auto &[value, step] : counters) {
    OpFoldResult moved = sizes.sub(value.next, value.first);
    OpFoldResult first =
        step > 0 ? sizes.add(gap, moved) : sizes.sub(gap, moved);
    Limit count = makeLimit(
        sizes.max(sizes.floorDiv(sizes.add(first, b.size(std::abs(step) - 1)),
                                 b.size(std::abs(step))),
                  b.size(0)),
        /*isExact=*/true);
    if (count.isExact || !found)
      found = count;
    if (found.isExact)
      break;
  }
  return found;
}

Limit Trips::readPredicate(Value predicate, unsigned depth) {
  if (auto reshape = predicate.getDefiningOp<ReshapeOp>())
    predicate = reshape.getInput();
  if (auto test = predicate.getDefiningOp<CompareOp>())
    return readComparison(test);
  SmallVector<Value, 2> conjuncts;
  if (auto both = predicate.getDefiningOp<BinaryOp>();
      both && both.getKind() == BinaryKind::LogicalAnd)
    conjuncts = {both.getLhs(), both.getRhs()};
  // Python's `and` becomes a branch.
  if (auto branch = predicate.getDefiningOp<scf::IfOp>()) {
    Value test = getPredicate(branch);
    Value otherwise = branch.elseYield().getOperand(
        cast<OpResult>(predicate).getResultNumber());
    Tensor known = b.folder.getTensor(otherwise);
    if (otherwise == test || (known.size() == 1 && known.getInt(0) == 0))
      conjuncts = {test, getCarriedSource(predicate)};
  }
  if (conjuncts.empty() || depth == 0)
    return {};
  Limit lhs = readPredicate(conjuncts[0], depth - 1);
  Limit rhs = readPredicate(conjuncts[1], depth - 1);
  if (!lhs || !rhs)
    return {lhs ? lhs.most : rhs.most};
  return {sizes.min(lhs.most, rhs.most), lhs.isExact && rhs.isExact};
}

/// `size` becomes the greatest of several parts, of which this is one.
Limit Trips::projectPart(OpFoldResult part, const Course &size,
                         unsigned depth) {
  if (part == size.now)
    return makeLimit(size.first, /*isExact=*/true);
  if (!sizes.dependsOnData(part))
    return {part, sizes.isAtLeast(size.first, part)};
  for (const auto &[value, step] : counters) {
    OpFoldResult offset = sizes.sub(part, value.next);
    if (sizes.dependsOnData(offset) || !steps)
      continue;
    OpFoldResult start = sizes.add(value.first, offset);
    if (step < 0)
      return makeLimit(sizes.add(start, b.size(step)), /*isExact=*/false);
    return makeLimit(sizes.add(start, sizes.mul(steps.most, b.size(step))),
                     steps.isExact && sizes.isAtLeast(size.first, start));
  }
  auto greater = cast<Value>(part).getDefiningOp<arith::MaxSIOp>();
  if (!greater || depth == 0)
    return {};
  Limit lhs = projectPart(sizes.resolve(greater.getLhs()), size, depth - 1);
  Limit rhs = projectPart(sizes.resolve(greater.getRhs()), size, depth - 1);
  if (!lhs || !rhs)
    return {};
  return {sizes.max(lhs.most, rhs.most), lhs.isExact && rhs.isExact};
}

Limit Trips::project(const Course &size) {
  OpFoldResult first = sizes.getBound(size.first);
  if (sizes.isAtLeast(size.now, size.next))
    return {first};
  OpFoldResult growth = sizes.sub(size.next, size.now);
  if (!sizes.dependsOnData(growth) && sizes.isNonNegative(growth))
    return steps
               ? makeLimit(sizes.add(size.first, sizes.mul(growth, steps.most)),
                           steps.isExact)
               : Limit();
  Limit part = projectPart(size.next, size, kMostDepth);
  if (!part || !first)
    return {};
  // A size that does not build on the last one can fall.
  return {sizes.max(first, part.most),
          part.isExact && sizes.isAtLeast(size.next, size.now)};
}
