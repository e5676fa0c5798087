// Typed tensor ops written as arithmetic, folded as they are built.

#ifndef QAT_LIB_CODEGEN_QUANTIZERS_TENSOREXPRESSION_H
#define QAT_LIB_CODEGEN_QUANTIZERS_TENSOREXPRESSION_H

#include "qat/Dialect/TensorOps.h"

namespace mlir::qat {

class Expression;

/// Builds ops in front of one op. When it is destroyed, it erases those that
/// have found no use.
class ExpressionBuilder {
public:
  explicit ExpressionBuilder(Operation *before)
      : builder(before), loc(before->getLoc()) {}
  ExpressionBuilder(const ExpressionBuilder &) = delete;
  ~ExpressionBuilder();

  /// The results of a new op, as constants if its operands are.
  template <typename OpT, typename... Args>
  SmallVector<Value> createAll(Args &&...args) {
    return fold(OpT::create(builder, loc, std::forward<Args>(args)...));
  }
  template <typename OpT, typename... Args>
  Expression create(Args &&...args);

  Expression wrap(Value value);
  Expression constant(const Tensor &value);

  OpFoldResult getSize(Value tensor, int64_t axis);
  /// A scalar `i64` tensor.
  Expression getSizeTensor(OpFoldResult size);
  Expression reshape(Value tensor, ArrayRef<OpFoldResult> sizes);

  /// Fails at once if `condition` is a constant that is not true throughout.
  LogicalResult require(Expression condition, const Twine &message);

  OpBuilder &getBuilder() { return builder; }

private:
  SmallVector<Value> fold(Operation *op);

  OpBuilder builder;
  Location loc;
  SmallVector<Operation *> created;
};

/// The value of a constant tensor; null for any other.
Tensor getConstantTensor(Value tensor);

/// A tensor under construction. A number beside it takes its element type.
class Expression {
public:
  Expression(ExpressionBuilder &builder, Value value)
      : builder(&builder), value(value) {}
  operator Value() const { return value; }

  /// A scalar of this tensor's element type.
  Expression like(double number) const;
  Expression cast(Type elementType) const;
  Expression apply(UnaryKind kind) const;
  Expression apply(BinaryKind kind, Expression other) const;
  Expression is(Predicate kind, Expression other) const;
  Expression is(Predicate kind, double other) const {
    return is(kind, like(other));
  }
  /// Picks by this condition; one that is false throughout builds nothing.
  Expression select(Expression onTrue, Expression onFalse) const;
  /// `*this * factor + term`, rounded once if `fused`.
  Expression multiplyAdd(Expression factor, Expression term, bool fused) const;

  Expression min(Expression other) const {
    return apply(BinaryKind::Min, other);
  }
  Expression max(Expression other) const {
    return apply(BinaryKind::Max, other);
  }
  /// NaN passes, a zero keeps its sign, and `low` wins if the bounds cross.
  Expression clamp(Expression low, Expression high) const {
    return min(high).max(low);
  }

  Expression operator-() const { return apply(UnaryKind::Neg); }
  Expression operator+(Expression other) const {
    return apply(BinaryKind::Add, other);
  }
  Expression operator-(Expression other) const {
    return apply(BinaryKind::Sub, other);
  }
  Expression operator*(Expression other) const {
    return apply(BinaryKind::Mul, other);
  }
  Expression operator/(Expression other) const {
    return apply(BinaryKind::Div, other);
  }
  Expression operator&(Expression other) const {
    return apply(BinaryKind::LogicalAnd, other);
  }

private:
  ExpressionBuilder *builder;
  Value value;
};

template <typename OpT, typename... Args>
Expression ExpressionBuilder::create(Args &&...args) {
  return wrap(createAll<OpT>(std::forward<Args>(args)...).front());
}

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_QUANTIZERS_TENSOREXPRESSION_H
