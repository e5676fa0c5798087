// The shape, tiling and weight layout of a matrix multiplication.

#ifndef QAT_LIB_CODEGEN_KERNELS_GEMMPLAN_H
#define QAT_LIB_CODEGEN_KERNELS_GEMMPLAN_H

#include "Kernels/DotProduct.h"
#include "Kernels/WindowSides.h"
#include "Program.h"
#include "qat/Dialect/Shapes.h"

namespace mlir::qat {

/// A convolution is a product too: a row is the patch under one window
/// position. Its groups, like the matrices of a batch, are separate slices.
///
/// A direct convolution gathers no patches. Its tiles lie within one line of
/// the result, and read each row of taps from a line of the image. Each image
/// is a slice. With open sides, it works by regions; see GemmRegions.h.
///
/// A tile of the result stays in registers. Tiles above one another share a
/// panel of the weights, and all panels share a block of rows.
struct GemmPlan {
  GemmPlan(Program &program, Operation *op);

  int64_t getPanelWidth() const { return tileVectors * width; }
  int64_t getPanels() const {
    return llvm::divideCeil(columns, getPanelWidth());
  }
  int64_t getSteps() const { return paddedDepth / dot.group; }

  /// Into how many parts a tile's steps fall.
  int64_t getParts() const { return overlapsEpilogue ? tileRows : runs; }
  /// Whether each 16-bit sum is of two steps, whose weights are held together.
  bool takesTwoSteps() const {
    return dot.largestSum != 0 && dot.narrowSteps == 2;
  }
  /// Whether the taps in the padding beside a line are left out too.
  bool skipsSides() const;
  /// The lines of the image that `count` lines of the result read.
  int64_t getLinesRead(int64_t count) const {
    return (count - 1) * (*window)[0].stride + (*window)[0].getReach();
  }
  /// The operands that a thread keeps on its stack.
  int64_t getScratchSize() const;

  Index getBlocks() const;
  Index getFirstRow(const Index &block) const;

  /// The stored elements of a panel of `count` columns, and of all panels.
  int64_t getPanelSize(int64_t count) const;
  int64_t getMatrixSize() const;

  /// The weights as `[matrix][panel][step][column][group]`. With `nibbles`,
  /// each `2 * kNibbleRun` weights, plus 8, share `kNibbleRun` bytes: the first
  /// half takes the low bits.
  Tensor packWeights() const;
  static constexpr int64_t kNibbleRun = 64;

  std::optional<Window> window;
  /// The same, with the sizes that may be open.
  WindowSides sides;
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
  /// Whether weights are stored in four bits. A panel is then unpacked on the
  /// stack before use, which keeps the inner loop free of it.
  bool nibbles = false;
  /// Whether the right-hand side holds levels that are no constant. Each panel
  /// is then laid out on the stack, as constant weights are in memory.
  bool packsPanels = false;
  /// A weight that could make a 16-bit sum overflow; see GemmOutliers.h.
  struct Outlier {
    int64_t depth;
    int64_t column;
    int32_t weight;
  };
  /// These are stored as zeros.
  std::vector<Outlier> outliers;
  int64_t locateInPanel(const Outlier &outlier) const;
  /// A row is read in so many runs, each padded to whole steps.
  int64_t runs = 1;
  int64_t paddedDepth;

  bool isDirect = false;
  /// If direct with open sides: the operands that a region may read.
  int64_t regionSize = 0;
  /// If direct: the operands in a line of the image, with its padding.
  int64_t lineSize = 0;
  /// If direct: whether the rows of taps that lie in the padding are left out.
  bool skipsPadding = false;
  /// Whether rows, or lines, are first gathered and converted on the stack.
  bool packsRows;
  /// The lanes of a register.
  int64_t width;
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  /// The most rows in a block. Static rows are shared out evenly over `blocks`,
  /// unless that is 0.
  int64_t blockRows;
  int64_t blocks = 0;
  /// So are open rows, in blocks of this many.
  Index openBlockRows;
  /// How many elements of the next panel each step asks the cache for.
  int64_t prefetchStride = 0;
  /// Open rows may be few, so the first tiles of a block ask for all of it.
  static constexpr int64_t kPrefetchingTiles = 8;
  /// Whether a tile's sums wait on the stack, to be finished a row at a time
  /// between the steps of the next tile, on units that the products leave idle.
  bool overlapsEpilogue = false;

private:
  void readShape(Program &program, Operation *op);
  void considerOutliers(Program &program, Operation *op);
  void chooseWeightStorage(Operation *op);
  double chooseTile(const TargetInfo &target, int64_t totalRows);
  void considerDirect(Program &program, Operation *op, double patchCost);
  void considerRegions(const TargetInfo &target, double patchCost);
  void chooseBlock(const TargetInfo &target);
  void choosePrefetching(int64_t tiles);
  /// Blocks are made of whole units: tiles, or lines if direct.
  int64_t getUnitRows() const {
    return isDirect ? (*window)[1].getOutput() : tileRows;
  }
};

/// Writes what rows `[begin, end)` of the slice at `start` read to `scratch`,
/// as operands of the dot product. It may write up to a vector beyond the last.
void emitPackRows(Program &program, Operation *op, const GemmPlan &plan,
                  const Index &start, const Index &begin, const Index &end,
                  const Buffer &scratch);

/// The same for the rectangle of the result with these first positions and
/// extents, in lines of `lineSize` operands.
void emitPackRegion(Program &program, Operation *op, const GemmPlan &plan,
                    const Index &start, ArrayRef<std::pair<Index, Index>> spans,
                    const Index &lineSize, const Buffer &scratch);

/// Writes `count` columns of the right-hand side, from `start` on, to `panel`.
void emitPackPanel(Program &program, Operation *op, const GemmPlan &plan,
                   const Index &start, int64_t count, const Buffer &panel);

class PackedMatrix;

/// Emits a product whose weights are stored as `matrix`, for other readers too.
/// False unless this kernel is the faster one for it.
/// `rows` are all of the product's, or none.
bool tryEmitGemm(Program &program, const Step &step, const PackedMatrix &matrix,
                 const Index &rows);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_GEMMPLAN_H
