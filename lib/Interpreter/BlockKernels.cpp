// Weights as levels, with a scale for each block of a column.

#include "Kernels.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::kernels;

static Tensor multiply(const Tensor &matrix, const Tensor &scales) {
  return binary(BinaryKind::Mul, convert(matrix, ScalarType::F32),
                broadcast(scales, matrix.getShape()));
}

Tensor kernels::scaleBlocks(const Tensor &levels, const Tensor &scales,
                            int64_t blockSize) {
  return multiply(
      levels, scales.gatherRows(levels.getShape().front(),
                                [&](int64_t row) { return row / blockSize; }));
}

Tensor kernels::blockMatmul(const Tensor &lhs, const Tensor &levels,
                            const Tensor &scales, int64_t blockSize) {
  int64_t rows = lhs.getShape().front(), depth = lhs.getShape().back();
  Tensor result(ScalarType::F32, {rows, levels.getShape().back()});
  if (isFloat(lhs.getType()))
    return matmul(lhs, scaleBlocks(levels, scales, blockSize),
                  result.getShape());
  for (int64_t first = 0; first < depth; first += blockSize) {
    int64_t size = std::min(blockSize, depth - first);
    Tensor sums = matmul(slice(lhs, {0, first}, {1, 1}, {rows, size}),
                         levels.sliceRows(first, size), result.getShape());
    result = binary(BinaryKind::Add, result,
                    multiply(sums, scales.sliceRows(first / blockSize, 1)));
  }
  return result;
}
