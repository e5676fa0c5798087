// The functions that no typed op computes, in terms of those that one does.

#include "Term.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;
using std::numbers::pi;

/// Beyond this, one half of a hyperbolic function vanishes beside the other.
static constexpr double kFarOut = 80;
/// Beyond this, `1` vanishes beside a square.
static constexpr double kHuge = 0x1p28;

/// `coefficients` begin with that of the highest power.
static Term evaluatePolynomial(Term x, ArrayRef<double> coefficients) {
  Term sum = x.with(coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = sum * x + coefficient;
  return sum;
}

/// `tanh(x / 2) * (exp(x) + 1)`, which does not cancel near zero.
Term terms::expm1(Term x) {
  Term half = (x * 0.5).apply(UnaryKind::Tanh);
  return half * (exp(x) + 1);
}

/// Corrects `log(1 + x)` by the share of `x` that the sum has lost.
Term terms::log1p(Term x) {
  Term sum = x + 1, kept = sum - 1, plain = log(sum);
  Term corrected = plain * (x / kept);
  Term result = where(equal(kept, x), plain, corrected);
  return where(equal(sum, 1), x, result);
}

/// `erfc(a) * exp(a^2)`, by a minimax fit up to 10, where a float's `erfc`
/// ends. Two short chains take less time than a long one.
static Term scaleSingleErfc(Term a) {
  Term above = evaluatePolynomial(
      a, {0.0325545016, 0.228150752, 0.729452391, 1.23645455, 1});
  return above / evaluatePolynomial(a, {0.0577006368, 0.404413615, 1.32133292,
                                        2.39787428, 2.36483411, 1});
}

/// The same. The polynomial interpolates `a + 3` times as much, at the
/// Chebyshev nodes of `(a - 3) / (a + 3)`.
static Term scaleDoubleErfc(Term a) {
  static constexpr double kCoefficients[] = {
      -4.232896256131332e-09,  -3.540176717834472e-09, 4.058994397377335e-08,
      4.991865156114238e-08,   -2.196446535548764e-07, -4.116735857661041e-07,
      9.869878793822319e-07,   2.767777810094168e-06,  -4.742707453845791e-06,
      -1.74716113106912e-05,   3.0395885562610692e-05, 0.00010756179369087047,
      -0.00027677735244260426, -0.0005483097499605397, 0.003034061938959912,
      -0.0012124166205845952,  -0.026827234620471114,  0.1195277612868928,
      -0.3104672619006675,     0.5902283571041115,     -0.8833944531698832,
      1.0740069070883396};
  Term shifted = a + 3;
  return evaluatePolynomial((a - 3) / shifted, kCoefficients) / shifted;
}

Term terms::erfc(Term x) {
  Term a = min(abs(x), x.with(kFarOut));
  Term decay = exp(-(a * a));
  Term scaled = x.isDouble() ? scaleDoubleErfc(a) : scaleSingleErfc(a);
  Term tail = scaled * decay, mirrored = 2 - tail;
  return where(x < 0, mirrored, tail);
}

/// Refines Winitzki's estimate, good to 0.2%, by Halley's method.
Term terms::erfinv(Term x) {
  constexpr double kShape = 0.147;
  Term a = abs(x), rest = 1 - a, isSmall = a < 0.5;
  Term nearZero = log1p(-(a * a));
  Term logarithm = where(isSmall, nearZero, log(rest * (a + 1)));
  Term centre = logarithm * 0.5 + 2 / (pi * kShape);
  Term depth = logarithm / -kShape;
  Term y = sqrt(depth / (sqrt(centre * centre + depth) + centre));
  for (int step = 0; step < (x.isDouble() ? 3 : 2); ++step) {
    Term inner = erf(y) - a;
    Term excess = where(isSmall, inner, rest - erfc(y));
    Term newton = excess * (exp(y * y) * (0.5 / std::numbers::inv_sqrtpi));
    y = y - newton / (y * newton + 1);
  }
  Term isPole = equal(a, 1);
  y = where(isPole, x.with(INFINITY), y);
  return y * sign(x);
}

Term terms::tan(Term x) {
  Term sine = x.apply(UnaryKind::Sin);
  return sine / x.apply(UnaryKind::Cos);
}

/// Halves the angle twice, and sums Taylor's series. `slope` is at most 1.
static Term getAngle(Term slope) {
  for (int step = 0; step < 2; ++step)
    slope = slope / (sqrt(slope * slope + 1) + 1);
  SmallVector<double> coefficients;
  for (int power = slope.isDouble() ? 11 : 5; power >= 0; --power)
    coefficients.push_back((power % 2 ? -4.0 : 4.0) / (2 * power + 1));
  return slope * evaluatePolynomial(slope * slope, coefficients);
}

/// Holds for negative zero too.
static Term isNegative(Term x) {
  Term isBelow = x < 0;
  return isBelow | (1 / x < 0);
}

Term terms::atan2(Term y, Term x) {
  Term rise = abs(y), run = abs(x), isSteep = rise > run;
  Term shorter = where(isSteep, run, rise);
  Term slope = shorter / where(isSteep, rise, run);
  // Two zeros have the slope 0, and two infinities the slope 1.
  Term isDiagonal = equal(rise, run);
  Term angle = getAngle(where(isDiagonal, sign(rise), slope));
  angle = where(isSteep, pi / 2 - angle, angle);
  Term isLeft = isNegative(x);
  angle = where(isLeft, pi - angle, angle);
  Term isBelow = isNegative(y);
  return where(isBelow, -angle, angle);
}

static Term getOtherLeg(Term x) {
  Term below = 1 - x;
  return sqrt(below * (x + 1));
}

Term terms::asin(Term x) { return atan2(x, getOtherLeg(x)); }

Term terms::acos(Term x) { return atan2(getOtherLeg(x), x); }

/// `exp(a) / 2`, which may be finite where `exp(a)` is not.
static Term halveExponential(Term a) {
  Term root = exp(a * 0.5);
  return root * 0.5 * root;
}

Term terms::sinh(Term x) {
  Term a = abs(x), rising = expm1(x), inner = (rising - expm1(-x)) * 0.5;
  Term outer = halveExponential(a);
  outer = outer * sign(x);
  return where(a > kFarOut, outer, inner);
}

Term terms::cosh(Term x) {
  Term a = abs(x), power = exp(a), inner = (power + 1 / power) * 0.5;
  Term outer = halveExponential(a);
  return where(a > kFarOut, outer, inner);
}

/// `log(2 * a)` where `a` is huge, and otherwise `log(1 + excess)`.
static Term getArea(Term a, Term excess) {
  Term outer = log(a) + std::numbers::ln2, inner = log1p(excess);
  return where(a > kHuge, outer, inner);
}

Term terms::asinh(Term x) {
  Term a = abs(x), square = a * a;
  Term area = getArea(a, a + square / (sqrt(square + 1) + 1));
  return area * sign(x);
}

Term terms::acosh(Term x) {
  Term above = x - 1, root = sqrt(above);
  return getArea(x, above + root * sqrt(x + 1));
}

Term terms::atanh(Term x) {
  Term a = abs(x), rest = 1 - a, area = log1p(a / rest * 2) * 0.5;
  return area * sign(x);
}
