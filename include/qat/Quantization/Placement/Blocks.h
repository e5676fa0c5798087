// Weights with a range for each block of a channel.

#ifndef QAT_QUANTIZATION_PLACEMENT_BLOCKS_H
#define QAT_QUANTIZATION_PLACEMENT_BLOCKS_H

#include "qat/Support/Tensor.h"

namespace mlir::qat {

/// A per-channel quantizer serves blocks once each block is a column. So a
/// matrix of `depth` rows and `width` columns is stored with its blocks of
/// `size` rows side by side, the last one filled up with zeros.
struct Blocks {
  int64_t size = 0;
  int64_t depth = 0;
  int64_t width = 0;

  int64_t getCount() const { return llvm::divideCeilSigned(depth, size); }

  /// `float32` weights as they are stored. They hold the matrix or, if
  /// `transposed`, its transpose.
  Tensor arrange(const Tensor &weights, bool transposed = false) const;
  Tensor toMatrix(const Tensor &stored) const;
};

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_BLOCKS_H
