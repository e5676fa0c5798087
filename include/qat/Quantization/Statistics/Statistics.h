// What calibration remembers of the values of tensors, in constant memory.

#ifndef QAT_QUANTIZATION_STATISTICS_STATISTICS_H
#define QAT_QUANTIZATION_STATISTICS_STATISTICS_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <limits>
#include <map>
#include <string>
#include <vector>

namespace mlir::qat {

/// Bin `i` counts the values in `[i - kBins / 2, i - kBins / 2 + 1) * width`,
/// other than zero. The width is the least power of two that holds them all, so
/// the counts do not depend on the order in which values are added or merged.
class Histogram {
public:
  static constexpr int kBins = 4096;

  /// `values` are finite, and none is larger in magnitude than `reach`.
  void add(ArrayRef<float> values, float reach);
  void merge(Histogram other);

  bool empty() const { return counts.empty(); }
  ArrayRef<int64_t> getCounts() const { return counts; }
  int64_t getZeros() const { return zeros; }
  double getWidth() const;
  /// The lower edge of a bin.
  double getEdge(int64_t bin) const {
    return (double(bin) - kBins / 2.0) * getWidth();
  }

private:
  friend class Statistics;
  static constexpr int kLeastExponent = -100;
  void coarsen(int newExponent);

  int exponent = kLeastExponent;
  int64_t zeros = 0;
  std::vector<int64_t> counts;
};

struct TensorStatistics {
  /// The extremes of the finite values.
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
  /// Moving averages of the extremes of each batch.
  double averageMin = 0;
  double averageMax = 0;
  int64_t batches = 0;
  /// The number of NaNs and infinities, which count nowhere else.
  int64_t nonFinite = 0;
  Histogram histogram;

  void addBatch(ArrayRef<float> values);
  void merge(const TensorStatistics &other);
  bool empty() const { return min > max; }
  /// Nothing tells the scale of a tensor that was always zero.
  bool showsScale() const { return min < 0 || max > 0; }
};

/// The statistics of a model, by tensor name. docs/accuracy.md has the format.
class Statistics {
public:
  static llvm::Expected<Statistics> read(StringRef path);
  void write(raw_ostream &os) const;
  void merge(const Statistics &other);

  /// Null if there is no entry. `x` and `x:0` are the same.
  const TensorStatistics *lookup(StringRef tensor) const;
  TensorStatistics &operator[](StringRef tensor);

  int64_t samples = 0;

private:
  struct Codec;
  std::map<std::string, TensorStatistics, std::less<>> tensors;
};

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_STATISTICS_STATISTICS_H
