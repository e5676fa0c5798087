// A quantized constant as a matrix of levels, however the graph has moved it.

#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_LEVELMATRIX_H
#define QAT_LIB_QUANTIZATION_TOINTEGER_LEVELMATRIX_H

#include "LinearForm.h"

namespace mlir::qat {

/// Weight `[k, n]` is `levels[k, n] * scales[k / blockSize, n]`.
struct LevelMatrix {
  int64_t getBlocks() const { return getShape(scales).front(); }

  /// A quantized constant. With one block, its type has the scales too.
  Value levels;
  Value scales;
  int64_t blockSize = 0;
};

/// Rounds each matrix once, straight from the quantizer's input, so that all
/// who read it share one constant.
class LevelMatrices {
public:
  /// The matrix whose columns are the last axis of `tensor` or, if `isTable`,
  /// its first. Its constants stand before the builder's insertion point.
  std::optional<LevelMatrix> get(ImplicitLocOpBuilder &builder, Value tensor,
                                 bool isTable = false);

  /// Element `[k, n]` has the number `rows[k] + columns[n]`.
  struct Numbering {
    bool operator==(const Numbering &) const = default;

    SmallVector<int64_t, 0> rows, columns;
  };

private:
  struct Entry {
    Numbering positions;
    LevelMatrix matrix;
  };

  DenseMap<Operation *, SmallVector<Entry, 1>> byQuantizer;
};

/// A constant whose zero points are 0, with one scale or those of `axis`.
Value emitLevelConstant(ImplicitLocOpBuilder &builder, const Tensor &stored,
                        const Coefficients &scales, int32_t axis,
                        int64_t lowest, int64_t highest);

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_LEVELMATRIX_H
