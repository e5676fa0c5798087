#include "qat/Quantization/Placement/Blocks.h"

using namespace mlir;
using namespace mlir::qat;

static int64_t getStoredRow(const Blocks &blocks, int64_t row) {
  return row % blocks.size * blocks.getCount() + row / blocks.size;
}

Tensor Blocks::arrange(const Tensor &weights, bool transposed) const {
  Tensor stored(ScalarType::F32, {size, getCount() * width});
  const float *from = weights.getValues<float>().data();
  float *to = stored.getMutableValues<float>().data();
  // So many columns of a transpose stay in the cache.
  constexpr int64_t kColumnsAtOnce = 64;
  for (int64_t first = 0; first < width; first += kColumnsAtOnce)
    for (int64_t row = 0; row < depth; ++row) {
      float *line = to + getStoredRow(*this, row) * width;
      for (int64_t at = first; at < std::min(first + kColumnsAtOnce, width);
           ++at)
        line[at] = from[transposed ? at * depth + row : row * width + at];
    }
  return stored;
}

Tensor Blocks::toMatrix(const Tensor &stored) const {
  return stored.reshape({size * getCount(), width})
      .gatherRows(depth, [&](int64_t row) { return getStoredRow(*this, row); });
}
