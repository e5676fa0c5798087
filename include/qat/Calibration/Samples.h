// Calibration samples, cut into the batches that a model takes.

#ifndef QAT_CALIBRATION_SAMPLES_H
#define QAT_CALIBRATION_SAMPLES_H

#include "qat/Formats/Npy.h"
#include "qat/Quantization/CalibrationModel.h"

namespace mlir::qat {

/// Copies are cheap, and each may hold only some of the batches.
class Samples {
public:
  /// `arrays` has the samples of each input of `model`, stacked on axis 0. An
  /// array of another length, in just the shape that its input declares, serves
  /// every batch.
  static FailureOr<Samples> bind(const CalibrationModel &model,
                                 ArrayRef<NamedTensor> arrays);

  /// The inputs of a copy of the model, in the order of a batch's tensors.
  FailureOr<SmallVector<Value>> findInputs(const CalibrationModel &model) const;

  int64_t getCount() const;
  int64_t getBatchSize() const { return batchSize; }
  int64_t getNumBatches() const { return std::ssize(starts); }

  /// One tensor per input. The last batch may be short or, where the model
  /// fixes its batch size, filled up with the first samples.
  SmallVector<Tensor> getBatch(int64_t index) const;

  /// The number of samples in such a batch.
  int64_t getRows(int64_t index) const {
    return isBatchFixed ? batchSize
                        : std::min(batchSize, total - starts[index]);
  }

  /// Batches of one shape, spread evenly over these: as few as hold `wanted`
  /// samples, if there are that many. Of a stream, these are the first.
  Samples pick(int64_t wanted) const;
  Samples takeFront(int64_t batches) const;
  /// Takes some batches of one shape out, unless there are too few to spare.
  std::optional<Samples> holdOut();

  /// Reports the first sample that holds NaN or infinity.
  LogicalResult verifyFinite(int64_t index, ArrayRef<Tensor> batch) const;

  /// Lets the system take back the memory of a batch that lies in a file.
  void evict(int64_t index) const;

private:
  struct Input {
    std::string name;
    TensorType declared;
    Tensor array;

    /// Whether it has no batch axis, and so takes one sample at a time.
    bool hasExtraAxis() const;
    /// Whether the array is just one value of the input, as a setting is.
    bool isWhole() const;
  };

  LogicalResult findFixedBatchSize(ArrayRef<Value> tensors);
  void chooseBatchSize(const CalibrationModel &model);
  bool isStacked(const Tensor &array) const;
  int64_t countWholeBatches() const;

  SmallVector<Input, 2> inputs;
  /// The first row of each batch, in ascending order.
  std::vector<int64_t> starts = {0};
  int64_t total = 1;
  int64_t batchSize = 1;
  bool isBatchFixed = false;
  /// Whether the batches pass through a state, so that none can be left out.
  bool isStream = false;
};

/// Told how far a step of long work has come.
using ProgressFn =
    std::function<void(StringRef step, int64_t done, int64_t total)>;

} // namespace mlir::qat

#endif // QAT_CALIBRATION_SAMPLES_H
