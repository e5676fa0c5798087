// The sizes of typed tensors in terms of the sizes of a function's arguments.

#ifndef QAT_DIALECT_SIZERESOLVER_H
#define QAT_DIALECT_SIZERESOLVER_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::qat {

/// A size is an index attribute, or an `index` value: `tensor.dim` of an
/// argument, or `arith` on such values. The same expression always gives the
/// same value, so sizes that compare equal are equal. Sums and products are
/// kept in a normal form, so many equal sizes do compare equal.
///
/// A size that is computed from a `qat.to_size` depends on data. It stands
/// right after its last operand, and only a bound on it is known in advance.
///
/// New ops go to the start of the block, where they dominate every use. Size
/// operands already in the IR are rebuilt there too. Do not erase an op that
/// the resolver has seen or made while it is in use.
class SizeResolver {
public:
  /// `block` is the entry block of a function.
  explicit SizeResolver(Block *block);

  /// The size of a ranked tensor along `axis`. A size that no interface of its
  /// op gives is a `tensor.dim` right after that op.
  OpFoldResult getSize(Value tensor, int64_t axis);
  SmallVector<OpFoldResult> getSizes(Value tensor);

  /// An `index` value of the block in the resolver's own terms.
  OpFoldResult resolve(Value index);

  /// Whether `size` is made of sizes of tensors in ways that keep their sign.
  bool isNonNegative(OpFoldResult size) const;
  /// False if no proof is found.
  bool isAtLeast(OpFoldResult lhs, OpFoldResult rhs, unsigned depth = 3);
  bool dependsOnData(OpFoldResult size) const;
  /// A size that does not depend on data, and that `size` never exceeds; null
  /// if none can be proved.
  OpFoldResult getBound(OpFoldResult size) { return getInterval(size).highest; }

  OpFoldResult getConstant(int64_t size);
  Value materialize(OpFoldResult size);

  OpFoldResult add(OpFoldResult lhs, OpFoldResult rhs);
  OpFoldResult sub(OpFoldResult lhs, OpFoldResult rhs);
  OpFoldResult mul(OpFoldResult lhs, OpFoldResult rhs);
  OpFoldResult product(ArrayRef<OpFoldResult> factors);
  /// Rounds down, after cancelling common factors. A divisor counts as at
  /// least 1.
  OpFoldResult floorDiv(OpFoldResult lhs, OpFoldResult rhs);
  OpFoldResult min(OpFoldResult lhs, OpFoldResult rhs);
  OpFoldResult max(OpFoldResult lhs, OpFoldResult rhs);

private:
  /// A constant times values, which are sorted by age.
  struct Product {
    int64_t coefficient = 1;
    SmallVector<Value, 2> factors;
  };

  /// A constant plus multiples of products, which are sorted by age.
  struct Sum {
    int64_t constant = 0;
    SmallVector<std::pair<Value, int64_t>, 2> terms;
  };

  /// A null end is open.
  struct Interval {
    OpFoldResult lowest, highest;
  };

  void derive(Value root);
  OpFoldResult getKnownSize(Value tensor, int64_t axis);
  SmallVector<OpFoldResult> deriveSizes(Value tensor);
  OpFoldResult deriveSize(OpResult tensor, int64_t axis);
  OpFoldResult rebuild(Operation *op);
  OpFoldResult createDim(Value tensor, int64_t axis);
  template <typename OpT>
  OpFoldResult create(OpFoldResult lhs, OpFoldResult rhs);
  OpFoldResult scale(Operation *op, OpFoldResult size);
  Value adopt(Operation *op, bool hoisted = true);
  OpBuilder getBuilderAfter(Operation *op);
  Product factorize(OpFoldResult size);
  OpFoldResult multiplyOut(Product product);

  // SizeSums.cpp
  bool accumulate(Sum &sum, OpFoldResult size, int64_t factor);
  OpFoldResult addUp(Sum sum);
  OpFoldResult divideTerms(OpFoldResult size, int64_t divisor);

  // SizeBounds.cpp
  Interval getInterval(OpFoldResult size);
  Interval deriveInterval(Operation *op);
  Interval multiply(Interval lhs, Interval rhs);

  Block *block;
  /// The last op of the run of size computations at the start of the block.
  Operation *last = nullptr;
  DenseMap<Value, SmallVector<OpFoldResult>> sizes;
  DenseMap<Value, OpFoldResult> resolved;
  DenseMap<Attribute, Value> constants;
  DenseMap<std::tuple<TypeID, Value, Value>, Value> expressions;
  DenseMap<Value, Product> products;
  DenseMap<Value, Sum> sums;
  DenseMap<std::pair<Value, Attribute>, Value> scaled;
  DenseMap<Value, Interval> intervals;
  DenseMap<Value, unsigned> ages;
  /// Values that cannot be computed at the start of the block.
  DenseSet<Value> pinned;
  DenseSet<Value> nonNegative;
};

} // namespace mlir::qat

#endif // QAT_DIALECT_SIZERESOLVER_H
