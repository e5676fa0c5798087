// A tensor as a list of rows, each with a value per channel.

#ifndef QAT_LIB_CALIBRATION_POSITIONS_H
#define QAT_LIB_CALIBRATION_POSITIONS_H

#include "qat/Quantization/Placement/Roles.h"
#include "qat/Support/Tensor.h"

#include <random>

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

  /// Of the input of a layer.
  Positions(const Tensor &input, const PlacementRole &layer)
      : Positions(input, layer.resultAxis,
                  layer.rows ? layer.rows->depthAxes : 1) {}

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

  /// One position at random from each run of that length.
  SmallVector<int64_t> pick(int64_t run, std::minstd_rand &random) const {
    SmallVector<int64_t> picked;
    for (int64_t at = 0; at + run <= count; at += run)
      picked.push_back(at + int64_t(random() % run));
    return picked;
  }

private:
  const float *values;
  std::vector<float> row;
  int64_t inner, count;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_POSITIONS_H
