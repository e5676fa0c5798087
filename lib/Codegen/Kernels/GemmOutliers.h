// The few weights that keep a matrix from the faster product of bytes.
//
// That instruction adds products in 16 bits. Trained weights are mostly small,
// so hardly a sum can overflow. The largest weights of those that can are left
// out of the matrix, and their products are added separately and exactly.

#ifndef QAT_LIB_CODEGEN_KERNELS_GEMMOUTLIERS_H
#define QAT_LIB_CODEGEN_KERNELS_GEMMOUTLIERS_H

#include "Kernels/GemmPlan.h"

namespace mlir::qat {

/// Lanes run over rows here, since no two outliers need share a step.
class OutlierSums {
public:
  OutlierSums(Program &program, const GemmPlan &plan);

  /// Call it in the kernel, outside its loops.
  void allocate();
  /// Prepares rows `[begin, end)` of `input`.
  void openBlock(const Buffer &input, const Index &begin, const Index &end);
  /// Sums the outliers of a panel for each row of the block. If there is a
  /// `copy` of the panel's weights, they are cleared in it.
  void openPanel(const Index &number, int64_t vectors, const Buffer &copy);
  /// One vector of those sums; `row` counts from the start of the block.
  Value load(const Index &row, int64_t vector);

private:
  /// Gives its position in the panel; `last` is that of the one before.
  Index addEntry(const Index &place, const Index &last, int64_t vectors,
                 const Buffer &copy);

  Emitter &e;
  const GemmPlan &plan;
  /// The rows of a block, in whole vectors.
  int64_t height;
  /// Of those, the ones that a block has, which may be fewer if rows are open.
  Index usedRows;
  /// The outliers by panel, and where each panel's start.
  Buffer entries, starts;
  /// Operands as `[step][row][group]`, and sums as `[column][row]` and as
  /// `[row][column]`.
  Buffer operands, byColumn, byRow;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_GEMMOUTLIERS_H
