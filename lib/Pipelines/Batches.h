// Feeds stacked samples to a model that fixes its batch size.

#ifndef QAT_LIB_PIPELINES_BATCHES_H
#define QAT_LIB_PIPELINES_BATCHES_H

#include "qat/Pipelines/Run.h"

namespace mlir::qat {

class Batches {
public:
  /// One batch of everything, unless a feed has another number of samples than
  /// its input declares.
  static FailureOr<Batches> plan(ArrayRef<Feed> feeds, Location loc);

  int64_t size() const;
  /// Fails if the last batch is short, and `function` may mix its samples.
  LogicalResult verifyFilling(func::FuncOp function) const;

  /// The part of `feed` in a batch. The last sample fills up the last batch.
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

#endif // QAT_LIB_PIPELINES_BATCHES_H
