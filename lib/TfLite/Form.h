// Scales, offsets and a clamp, on their way from the reader of a tensor back to
// an op that can apply them for free.

#ifndef QAT_LIB_TFLITE_FORM_H
#define QAT_LIB_TFLITE_FORM_H

#include "Encoding.h"

#include "qat/Dialect/TensorOps.h"

#include <vector>

namespace mlir::qat::litert {

/// `clamp(scale * x + offset)`. The element at the row-major position `i` takes
/// the coefficients `(i / stride) % size()`, so a reshape changes nothing.
struct Form {
  static Form scaling(double factor) { return {{factor}}; }
  static Form clamping(Interval bounds) { return {.bounds = bounds}; }
  /// Multiplies a tensor of `shape` by `constant`, or adds that to it.
  static std::optional<Form> multiplying(const Tensor &constant,
                                         ArrayRef<int64_t> shape);
  static std::optional<Form> adding(const Tensor &constant,
                                    ArrayRef<int64_t> shape);

  int64_t size() const { return std::ssize(scales); }
  bool isUniform() const { return size() == 1; }
  bool isClamped() const { return bounds != Interval(); }
  /// Whether it does no more than clamp.
  bool isNeutral() const {
    return isUniform() && scales[0] == 1 && offsets[0] == 0;
  }
  bool isIdentity() const { return isNeutral() && !isClamped(); }
  bool isIncreasing() const;
  /// Whether it varies along a last axis of `channels` at most.
  bool isPerChannel(int64_t channels) const {
    return isUniform() ||
           (stride == 1 && channels > 0 && channels % size() == 0);
  }
  double getGain() const { return Interval::of(scales).getMagnitude(); }

  double apply(double value, int64_t position = 0) const;
  Interval apply(Interval range) const;
  /// Arguments beyond this give results beyond `range`, or clamped ones.
  Interval invert(Interval range) const;

  /// `inner` and then this, if that is a form.
  std::optional<Form> after(const Form &inner) const;
  /// Leaves out what would not show in `encoding`.
  Form simplify(Encoding encoding) const;
  /// The form for the input of `op`, given this for its result.
  std::optional<Form> before(TransposeOp op) const;

  std::vector<double> scales = {1}, offsets = {0};
  int64_t stride = 1;
  Interval bounds;
};

/// The real values of `form` applied to `value`.
struct Term {
  Value value;
  Form form;
};

/// The value of a `qat.constant`, or null.
Tensor getConstant(Value value);

/// `op` as a term, if it scales, shifts or clamps a float tensor by a constant.
std::optional<Term> matchTerm(Operation *op);

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_FORM_H
