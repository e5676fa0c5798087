// Turning a mixed-precision graph into its float32 twin.

#ifndef QAT_TRANSFORMS_HALFPRECISION_H
#define QAT_TRANSFORMS_HALFPRECISION_H

#include "qat/Dialect/GraphOps.h"

namespace mlir::qat {

/// What a node's name gains when a cast back to half precision takes that name.
inline constexpr StringLiteral kWidenedSuffix = "/float32";

/// Does what `qat-widen-half-precision` does, and tells whether that was
/// anything.
FailureOr<bool> widenHalfPrecision(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_HALFPRECISION_H
