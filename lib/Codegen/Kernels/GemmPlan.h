// The shape, tiling and weight layout of a matrix multiplication.

#ifndef QAT_LIB_CODEGEN_KERNELS_GEMMPLAN_H
#define QAT_LIB_CODEGEN_KERNELS_GEMMPLAN_H

#include "Kernels/DotProduct.h"
#include "Program.h"
#include "qat/Dialect/Shapes.h"

namespace mlir::qat {

/// A convolution is a product too: a row is the patch under one window
/// position. Its groups, like the matrices of a batch, are separate slices.
///
/// A tile of the result stays in registers. Tiles above one another share a
/// panel of the weights, and all panels share a block of rows.
struct GemmPlan {
  GemmPlan(Program &program, Operation *op);

  int64_t getPanelWidth() const { return tileVectors * width; }
  int64_t getPanels() const { return llvm::divideCeil(columns, getPanelWidth()); }
  int64_t getSteps() const { return paddedDepth / dot.group; }

  /// The weights as `[matrix][panel][step][column][group]`. With `nibbles`, a
  /// byte holds the weights of two steps, the first in its low half.
  Tensor packWeights() const;

  std::optional<Window> window;
  int64_t groups = 1;
  /// The axes along which a matrix product has several right-hand sides.
  SmallVector<Index> batch;

  /// Of one slice.
  Index rows;
  int64_t depth;
  int64_t columns;

  std::optional<Weights> weights;
  DotProduct dot;
  ScalarType storedWeight;
  bool nibbles = false;
  /// The power of two that unpacked nibbles, and so the sums, are too large by.
  int64_t nibbleShift = 0;
  int64_t paddedDepth;

  /// Whether rows are first gathered, and converted, on the stack.
  bool packsRows;
  /// The lanes of a register.
  int64_t width;
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  int64_t blockRows;

private:
  void readShape(Program &program, Operation *op);
  void chooseWeightStorage(Operation *op);
  void chooseTile(const TargetInfo &target);
  void chooseBlock();
};

/// Writes a row of the slice at `start` to `scratch`, as operands of the dot
/// product. It may write up to a vector beyond the row's end.
void emitPackRow(Program &program, Operation *op, const GemmPlan &plan,
                 const Index &start, const Index &row, const Buffer &scratch,
                 const Index &destination);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_GEMMPLAN_H
