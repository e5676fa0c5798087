// Calibration samples, cut into the batches that a frozen graph takes.

#ifndef QAT_CALIBRATION_SAMPLES_H
#define QAT_CALIBRATION_SAMPLES_H

#include "qat/Dialect/GraphOps.h"
#include "qat/Formats/Npy.h"

namespace mlir::qat {

class Samples {
public:
  /// `arrays` has the samples of each input of `graph`, stacked on axis 0. An
  /// array of another length, in just the shape that its input declares, serves
  /// every batch.
  static FailureOr<Samples> bind(GraphOp graph, ArrayRef<NamedTensor> arrays);

  ArrayRef<Value> getInputs() const { return inputs; }
  int64_t getCount() const { return count; }
  int64_t getBatchSize() const { return batchSize; }
  int64_t getNumBatches() const { return (count + batchSize - 1) / batchSize; }

  /// One tensor per input. The last batch may be short or, where the model
  /// fixes its batch size, filled up with the first samples.
  SmallVector<Tensor> getBatch(int64_t index) const;

  /// The number of samples in such a batch.
  int64_t getRows(int64_t index) const {
    return isBatchFixed ? batchSize
                        : std::min(batchSize, count - index * batchSize);
  }

  /// The indices of batches of one shape, spread evenly over the samples: as
  /// few as hold `wanted` samples, if there are that many.
  SmallVector<int64_t> pickBatches(int64_t wanted) const;

  /// Reports the first sample that holds NaN or infinity.
  LogicalResult verifyFinite(int64_t index, ArrayRef<Tensor> batch) const;

  /// Lets the system take back the memory of a batch that lies in a file.
  void evict(int64_t index) const;

private:
  LogicalResult chooseBatchSize();
  bool isStacked(const Tensor &array) const;

  SmallVector<Value> inputs;
  SmallVector<Tensor> arrays;
  int64_t count = 1;
  int64_t batchSize = 1;
  bool isBatchFixed = false;
};

/// Told how far a step of long work has come.
using ProgressFn =
    std::function<void(StringRef step, int64_t done, int64_t total)>;

} // namespace mlir::qat

#endif // QAT_CALIBRATION_SAMPLES_H
