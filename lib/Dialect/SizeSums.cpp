// The normal form of sums of sizes, and what it proves.

#include "qat/Dialect/SizeResolver.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qat;

/// Longer sums stay opaque, so that adding takes constant time.
static constexpr size_t kMaxTerms = 16;

/// Adds `lhs * rhs` to `total`, unless that comes close to overflow.
static bool addProduct(int64_t &total, int64_t lhs, int64_t rhs) {
  int64_t product = 0;
  return !llvm::MulOverflow(lhs, rhs, product) &&
         !llvm::AddOverflow(total, product, total) && llvm::isInt<63>(total);
}

/// Adds `factor * size` to `sum`; false if the result has no normal form.
bool SizeResolver::accumulate(Sum &sum, OpFoldResult size, int64_t factor) {
  Product product = factorize(size);
  int64_t scale = 0;
  if (!addProduct(scale, std::exchange(product.coefficient, 1), factor))
    return false;
  if (product.factors.empty())
    return addProduct(sum.constant, scale, 1);

  auto unit = cast<Value>(multiplyOut(std::move(product)));
  Sum parts = sums.lookup_or(unit, Sum{0, {{unit, 1}}});
  for (auto [value, count] : parts.terms) {
    auto *term = llvm::find_if(
        sum.terms, [&, value = value](auto own) { return own.first == value; });
    if (term == sum.terms.end())
      term = &sum.terms.emplace_back(value, 0);
    if (!addProduct(term->second, count, scale))
      return false;
    if (term->second == 0)
      sum.terms.erase(term);
  }
  return addProduct(sum.constant, parts.constant, scale) &&
         sum.terms.size() <= kMaxTerms;
}

/// The common divisor stays a factor, which a division can cancel.
OpFoldResult SizeResolver::addUp(Sum sum) {
  if (sum.terms.empty())
    return getConstant(sum.constant);
  auto getMultiple = [&](Value value, int64_t count) {
    Product product = factorize(value);
    product.coefficient = count;
    return multiplyOut(std::move(product));
  };
  if (sum.terms.size() == 1 && sum.constant == 0)
    return getMultiple(sum.terms[0].first, sum.terms[0].second);

  llvm::sort(sum.terms, [&](const auto &lhs, const auto &rhs) {
    return ages.lookup(lhs.first) < ages.lookup(rhs.first);
  });
  int64_t common = sum.constant;
  for (int64_t count : llvm::make_second_range(sum.terms))
    common = std::gcd(common, count);
  OpFoldResult total;
  for (auto &[value, count] : sum.terms) {
    OpFoldResult term = getMultiple(value, count /= common);
    total = total ? create<arith::AddIOp>(total, term) : term;
  }
  if ((sum.constant /= common) != 0)
    total = create<arith::AddIOp>(total, getConstant(sum.constant));
  sums.try_emplace(cast<Value>(total), std::move(sum));
  return getMultiple(cast<Value>(total), common);
}

OpFoldResult SizeResolver::add(OpFoldResult lhs, OpFoldResult rhs) {
  if (isa<Attribute>(lhs) && isa<Attribute>(rhs))
    return getConstant(int64_t(uint64_t(*getConstantIntValue(lhs)) +
                               uint64_t(*getConstantIntValue(rhs))));
  if (Sum sum; accumulate(sum, lhs, 1) && accumulate(sum, rhs, 1))
    return addUp(std::move(sum));
  return create<arith::AddIOp>(lhs, rhs);
}

/// Null unless `divisor` divides all of `size` but its constant.
OpFoldResult SizeResolver::divideTerms(OpFoldResult size, int64_t divisor) {
  Sum sum;
  if (!accumulate(sum, size, 1))
    return {};
  for (int64_t &count : llvm::make_second_range(sum.terms)) {
    if (count % divisor != 0)
      return {};
    count /= divisor;
  }
  sum.constant = llvm::divideFloorSigned(sum.constant, divisor);
  return addUp(std::move(sum));
}

bool SizeResolver::isAtLeast(OpFoldResult lhs, OpFoldResult rhs,
                             unsigned depth) {
  if (isa<Attribute>(lhs) && isa<Attribute>(rhs))
    return *getConstantIntValue(lhs) >= *getConstantIntValue(rhs);
  if (lhs == rhs || (isa<Attribute>(rhs) && *getConstantIntValue(rhs) <= 0 &&
                     isNonNegative(lhs)))
    return true;
  if (Sum gap; accumulate(gap, lhs, 1) && accumulate(gap, rhs, -1) &&
               gap.constant >= 0 &&
               llvm::all_of(gap.terms, [&](const auto &term) {
                 return term.second > 0 && isNonNegative(term.first);
               }))
    return true;

  auto getOperands = [&](OpFoldResult size, StringRef name) {
    auto value = dyn_cast<Value>(size);
    Operation *op = value && depth > 0 ? value.getDefiningOp() : nullptr;
    SmallVector<OpFoldResult, 2> operands;
    if (op && op->getName().getStringRef() == name)
      for (Value operand : op->getOperands())
        operands.push_back(resolve(operand));
    return operands;
  };
  return llvm::any_of(getOperands(lhs, arith::MaxSIOp::getOperationName()),
                      [&](OpFoldResult part) {
                        return isAtLeast(part, rhs, depth - 1);
                      }) ||
         llvm::any_of(getOperands(rhs, arith::MinSIOp::getOperationName()),
                      [&](OpFoldResult part) {
                        return isAtLeast(lhs, part, depth - 1);
                      });
}
