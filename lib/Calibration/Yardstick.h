// Measures copies of one output against its exact values.

#ifndef QAT_LIB_CALIBRATION_YARDSTICK_H
#define QAT_LIB_CALIBRATION_YARDSTICK_H

#include "qat/Calibration/Score.h"
#include "qat/Support/Tensor.h"

namespace mlir::qat {

/// The tensors that were joined into an output.
struct JoinedParts {
  std::vector<std::string> names;
  /// For each element of a batch, a position in `names`, or -1.
  std::vector<int16_t> owners;
};

class Yardstick {
public:
  struct Sums {
    double count = 0, sum = 0, squares = 0;

    void add(double value) { ++count, sum += value, squares += value * value; }
    Sums &operator+=(const Sums &other);
    double getPower() const { return count > 0 ? squares / count : 0; }
    double getVariance() const;
  };

  /// The values of a tensor, or the errors of a copy of it.
  struct Tally {
    /// By position on the last axis.
    std::vector<Sums> columns;
    std::vector<Sums> parts;
    /// Of each row from the exact one.
    Sums divergence;
  };

  /// `batches` are `float32`, of one shape, with `columns` values to a row.
  Yardstick(std::string name, std::vector<Tensor> batches, int64_t columns,
            bool mayBeLogits, JoinedParts joined);

  const Tensor &getExact(int64_t batch) const { return batches[batch]; }
  void addErrors(int64_t batch, const Tensor &copy, Tally &errors) const;
  /// `errors` may be of only some of the batches.
  void appendScores(const Tally &errors,
                    std::vector<Score::Part> &scores) const;

private:
  enum class Rows : uint8_t { Plain, Logits, Probabilities };

  void addTo(Tally &tally, const Tensor &exact, const Tensor *copy) const;
  void classifyRows(bool mayBeLogits);
  void findSmallColumns();
  Sums sumColumns(const Tally &tally, std::optional<bool> small) const;

  std::string name;
  std::vector<Tensor> batches;
  int64_t columns;
  JoinedParts joined;
  Tally values;
  Rows rows = Rows::Plain;
  /// How much a row's distribution tells of its sample, in nats.
  double information = 0;
  /// Empty unless some columns are far smaller than the others.
  std::vector<bool> isSmall;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_YARDSTICK_H
