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

/// Drops `low` elements from the start of `axis`, and `high` from its end.
Value cropAxis(NodeBuilder &b, Value x, int64_t axis, OpFoldResult low,
               OpFoldResult high);

/// The positions of the `count` largest along the last axis, in order.
Value findLargest(NodeBuilder &b, Value x, OpFoldResult count);

/// Replaces `axis` by `count` positions of a window, and by its taps.
Value gatherWindows(NodeBuilder &b, Value x, int64_t axis, OpFoldResult count,
                    const WindowAxis &window);

/// Puts `part` where `positions`, a list for each axis, cross. A null list
/// stands for the whole axis.
Value replaceSlices(NodeBuilder &b, Value x, ArrayRef<Value> positions,
                    Value part);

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
