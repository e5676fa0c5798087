// Lets the build functions write pointwise formulas as formulas.

#ifndef QAT_LIB_TENSORFLOW_TERM_H
#define QAT_LIB_TENSORFLOW_TERM_H

#include "TensorBuilder.h"

#include <cmath>

namespace mlir::qat {

/// A tensor whose operators emit typed ops. A number beside one takes its
/// element type.
struct Term {
  TensorBuilder *b;
  Value value;

  operator Value() const { return value; }
  Term with(Value other) const { return {b, other}; }
  Term with(double number) const { return {b, b->scalar(number, value)}; }
  Term apply(UnaryKind kind) const { return with(b->unary(kind, value)); }
  Term apply(BinaryKind kind, Value other) const {
    return with(b->binary(kind, value, other));
  }
  Term test(Predicate kind, Value other) const {
    return with(b->compare(kind, value, other));
  }
  bool isDouble() const { return value && getElementTypeOrSelf(value).isF64(); }
};

#define QAT_TERM_OPERATOR(SYMBOL, METHOD, KIND)                                \
  inline Term operator SYMBOL(Term x, Term y) { return x.METHOD(KIND, y); }    \
  inline Term operator SYMBOL(Term x, double y) {                              \
    return x.METHOD(KIND, x.with(y));                                          \
  }                                                                            \
  inline Term operator SYMBOL(double x, Term y) {                              \
    return y.with(x).METHOD(KIND, y);                                          \
  }
QAT_TERM_OPERATOR(+, apply, BinaryKind::Add)
QAT_TERM_OPERATOR(-, apply, BinaryKind::Sub)
QAT_TERM_OPERATOR(*, apply, BinaryKind::Mul)
QAT_TERM_OPERATOR(/, apply, BinaryKind::Div)
QAT_TERM_OPERATOR(<, test, Predicate::Lt)
QAT_TERM_OPERATOR(<=, test, Predicate::Le)
QAT_TERM_OPERATOR(>, test, Predicate::Gt)
QAT_TERM_OPERATOR(>=, test, Predicate::Ge)
#undef QAT_TERM_OPERATOR

inline Term operator-(Term x) { return x.apply(UnaryKind::Neg); }
inline Term operator!(Term x) { return x.apply(UnaryKind::LogicalNot); }
inline Term operator&(Term x, Term y) {
  return x.apply(BinaryKind::LogicalAnd, y);
}
inline Term operator|(Term x, Term y) {
  return x.apply(BinaryKind::LogicalOr, y);
}

/// The functions have a namespace, so as not to hide those of the C library.
namespace terms {

inline Term equal(Term x, Term y) { return x.test(Predicate::Eq, y); }
inline Term equal(Term x, double y) { return equal(x, x.with(y)); }
inline Term where(Term condition, Term x, Term y) {
  return x.with(x.b->select(condition, x, y));
}
inline Term min(Term x, Term y) { return x.apply(BinaryKind::Min, y); }
inline Term max(Term x, Term y) { return x.apply(BinaryKind::Max, y); }
inline Term clamp(Term x, double low, double high) {
  Term raised = max(x, x.with(low));
  return min(raised, x.with(high));
}
inline Term abs(Term x) { return x.apply(UnaryKind::Abs); }
inline Term sign(Term x) { return x.apply(UnaryKind::Sign); }
inline Term sqrt(Term x) { return x.apply(UnaryKind::Sqrt); }
inline Term exp(Term x) { return x.apply(UnaryKind::Exp); }
inline Term log(Term x) { return x.apply(UnaryKind::Log); }
inline Term erf(Term x) { return x.apply(UnaryKind::Erf); }
inline Term isNan(Term x) { return x.test(Predicate::Ne, x); }
inline Term isFinite(Term x) { return abs(x) < INFINITY; }

// For `f32` and `f64`. Each has a small relative error, and overflows only
// where its result does.
Term expm1(Term x);
Term log1p(Term x);
Term erfc(Term x);
Term erfinv(Term x);
Term tan(Term x);
Term asin(Term x);
Term acos(Term x);
Term atan2(Term y, Term x);
Term sinh(Term x);
Term cosh(Term x);
Term asinh(Term x);
Term acosh(Term x);
Term atanh(Term x);

} // namespace terms
} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_TERM_H
