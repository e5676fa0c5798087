// What the ops that gather, scatter and search share.

#ifndef QAT_LIB_TENSORFLOW_OPS_INDICES_H
#define QAT_LIB_TENSORFLOW_OPS_INDICES_H

#include "../NodeBuilder.h"

namespace mlir::qat {

/// Operand `index` as `i32` or `i64`.
Value readIndices(NodeBuilder &b, unsigned index);

/// Whether each of `indices` lies on an axis of `extent`.
Value isWithin(NodeBuilder &b, Value indices, OpFoldResult extent);

/// Gathers along `axis`, where `indices` share the axes before it.
Value gatherBatches(NodeBuilder &b, Value x, Value indices, int64_t axis);

/// Positions among the first `depth` axes of a tensor, taken as one.
struct FlatIndices {
  Value positions;
  int64_t depth = 0;
  /// Null unless the node ignores coordinates that are out of range.
  Value isValid;
};

/// `coordinates` lie along the last axis. Follows `bad_indices_policy`.
FlatIndices flattenIndices(NodeBuilder &b, Value coordinates,
                           ArrayRef<OpFoldResult> shape);

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_OPS_INDICES_H
