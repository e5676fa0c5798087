// A tensor as a list of rows, each with a value per channel.

#ifndef QAT_LIB_CALIBRATION_POSITIONS_H
#define QAT_LIB_CALIBRATION_POSITIONS_H

#include "qat/Support/Tensor.h"

namespace mlir::qat {

class Positions {
public:
  /// The channels lie on `axes` axes, the last of which is `channelAxis`,
  /// counted from the end.
  Positions(const Tensor &tensor, int64_t channelAxis, int64_t axes = 1)
      : values(tensor.getValues<float>().data()),
        row(llvm::product_of(
            tensor.getShape().drop_back(-channelAxis - 1).take_back(axes))),
        inner(llvm::product_of(tensor.getShape().take_back(-channelAxis - 1))),
        count(row.empty() ? 0 : tensor.size() / std::ssize(row)) {}

  int64_t size() const { return count; }
  int64_t getWidth() const { return std::ssize(row); }
  /// The result lasts until the next call.
  ArrayRef<float> operator[](int64_t position) {
    const float *first =
        values + position / inner * inner * row.size() + position % inner;
    if (inner == 1)
      return {first, row.size()};
    for (auto [channel, value] : llvm::enumerate(row))
      value = first[channel * inner];
    return row;
  }

private:
  const float *values;
  std::vector<float> row;
  int64_t inner, count;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_POSITIONS_H
