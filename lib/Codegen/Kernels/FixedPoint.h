// Requantization in integers, which gives the levels that floats would.

#ifndef QAT_LIB_CODEGEN_KERNELS_FIXEDPOINT_H
#define QAT_LIB_CODEGEN_KERNELS_FIXEDPOINT_H

#include "Program.h"

namespace mlir::qat {

class PointwiseEmitter;

/// The sum of a `qat.requantize` is taken in 64-bit fixed point. It is known
/// how far that can lie from the sum in floats, so the two round alike outside
/// a narrow band around each tie. Only within the band are floats used.
class FixedPoint {
public:
  explicit FixedPoint(Program &program) : program(program) {}

  /// Takes on what it can of the ops that compute `tensor` from `leaves`. That
  /// is nothing unless the target prefers fixed point.
  void plan(Value tensor, ArrayRef<Value> leaves);

  /// Binds the results of those ops, once the leaves are bound. `getOffset`
  /// tells which element of a constant leaf is the present one.
  void bind(PointwiseEmitter &pointwise, const Lanes &lanes,
            function_ref<Index(Value)> getOffset) const;

  /// Whether that is all that there is to compute, and so takes little code.
  bool coversAll() const { return plans.size() == opCount; }

private:
  struct Plan {
    Operation *op;
    /// One of the factors, unless all are splats.
    Value varying;
    /// For each of its elements: the offset in two words, the multipliers, and
    /// the bits of the same numbers as floats.
    Buffer table;
    /// The bits after the point.
    int64_t shift;
    /// The width of the band, in units of 2^-32.
    int64_t band;
  };

  std::optional<Plan> makePlan(Operation *op);
  Value emit(const Plan &plan, ArrayRef<Value> inputs,
             const Index &element) const;

  Program &program;
  SmallVector<Plan, 0> plans;
  size_t opCount = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_FIXEDPOINT_H
