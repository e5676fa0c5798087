// A float tensor as an affine function of integer tensors.

#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_LINEARFORM_H
#define QAT_LIB_QUANTIZATION_TOINTEGER_LINEARFORM_H

#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Numerics/Grid.h"

#include <cmath>

namespace mlir::qat {

/// One number, or one for each channel of the last axis.
using Coefficients = SmallVector<double, 1>;

/// The coefficients of a constant that varies along the last axis at most.
std::optional<Coefficients> getCoefficients(const Tensor &constant);

/// The element type for the levels of `grid`, which are unsigned.
Type getLevelType(MLIRContext *context, const Grid &grid);
/// The grid of a quantized tensor, with the rounding of a plain `qat.quantize`.
Grid getGridOf(Value levels);

/// `clamp(sum(input * multiplier) + offset, lowest, highest)`. Coefficients are
/// kept in double, and rounded once when the form is emitted.
struct LinearForm {
  struct Term {
    /// An accumulator or a quantized tensor.
    Value input;
    Coefficients multiplier;
    /// The float sum or average that the accumulator stands for, unless it is a
    /// layer's.
    Value average;
  };

  /// The real values of a quantized tensor.
  static LinearForm ofLevels(Value levels);

  /// The form of `lhs kind rhs`, if there is one.
  static std::optional<LinearForm> combine(BinaryKind kind, LinearForm lhs,
                                           const LinearForm &rhs);

  bool isConstant() const { return terms.empty(); }
  bool isClamped() const { return lowest != -INFINITY || highest != INFINITY; }
  bool isPerChannel() const;
  /// Whether every coefficient is a finite float.
  bool isFinite() const;

  /// Whether many values fall between two levels of `grid`, where the rounding
  /// errors of the float ops that the form stands for choose one. That is never
  /// so after a layer, whose order of summation is nobody's to reproduce.
  bool hasInexactTies(const Grid &grid) const;

  /// Rounds the form to `grid`. Null if its terms are so much larger than a
  /// level that `f32` would lose the result when they cancel, if its ties
  /// would go the wrong way, or if the grid passes `leastCeiling`.
  Value emitLevels(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                   const Grid &grid) const;

  SmallVector<Term, 2> terms;
  Coefficients offset = {0};
  double lowest = -INFINITY;
  double highest = INFINITY;
  /// Where each channel has an upper bound of its own, the least of those. The
  /// form then holds only on a grid that ends below it.
  double leastCeiling = INFINITY;
};

Value emitCoefficients(ImplicitLocOpBuilder &builder,
                       const Coefficients &values);

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_LINEARFORM_H
