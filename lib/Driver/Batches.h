// Feeds stacked samples to a model that fixes its batch size.

#ifndef QAT_LIB_DRIVER_BATCHES_H
#define QAT_LIB_DRIVER_BATCHES_H

#include "ModelFlags.h"

namespace mlir::qat {

class Batches {
public:
  /// One batch of everything, unless a feed has another number of samples than
  /// its input declares.
  static FailureOr<Batches> plan(ArrayRef<Feed> feeds, const Console &console);

  int64_t size() const;

  /// The part of `feed` in a batch. The last sample fills up the last batch,
  /// which leaves the ranges of its values as they are.
  Tensor slice(const Feed &feed, int64_t batch) const;

  /// Puts the result of a batch in its place in `whole`, which starts as null.
  /// Fails if the result has no axis of samples.
  LogicalResult collect(const Tensor &result, int64_t batch,
                        Tensor &whole) const;

private:
  /// Both are zero for one batch of everything.
  int64_t samples = 0;
  int64_t batchSize = 0;
};

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_BATCHES_H
