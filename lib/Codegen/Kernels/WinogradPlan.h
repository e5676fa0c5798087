// Winograd's minimal filtering, for 3x3 convolutions of levels.
//
// A square of `side` by `side` results takes one product for each point of the
// patch that it reads, after patch and filter have been transformed. Everything
// is whole numbers, so the sums are exactly those of the plain convolution.

#ifndef QAT_LIB_CODEGEN_KERNELS_WINOGRADPLAN_H
#define QAT_LIB_CODEGEN_KERNELS_WINOGRADPLAN_H

#include "Kernels/DotProduct.h"
#include "qat/Dialect/TensorOps.h"

namespace mlir::qat {

struct WinogradPlan {
  /// Nothing unless no number can overflow, and the CPU gains by it.
  static std::optional<WinogradPlan> choose(const TargetInfo &target,
                                            Conv2DOp op);

  static constexpr int64_t kTaps = 3;

  /// The side of a patch, and its points.
  int64_t getReach() const { return side + kTaps - 1; }
  int64_t getPoints() const { return getReach() * getReach(); }
  int64_t getPanelWidth() const { return tileVectors * width; }
  int64_t getPanels() const {
    return llvm::divideCeilSigned(weights.columns, getPanelWidth());
  }
  int64_t getSteps() const { return channels / dot.group; }

  /// The filter as `[panel][step][tap][column][group]`. The kernel transforms
  /// it a panel at a time, since it would take eight times the space.
  Tensor packWeights() const;

  /// Each transforms one line of a patch, of a filter or of the products.
  Emitter::Values transformOperands(Emitter &e, ValueRange line) const;
  Emitter::Values transformWeights(Emitter &e, ValueRange line) const;
  Emitter::Values transformProducts(Emitter &e, ValueRange line) const;
  /// Removes the factor that keeps the transformed weights whole.
  Value emitDivide(Emitter &e, Value sums) const;

  /// Of the result; a guess where it is open.
  std::array<int64_t, 2> extents;
  int64_t channels;
  Weights weights;
  /// Of 16-bit operands and weights.
  DotProduct dot;
  /// The lanes of a register.
  int64_t width;
  /// 2 or 4.
  int64_t side = 0;
  /// For one point, a tile of squares by columns stays in registers.
  int64_t tileRows = 0;
  int64_t tileVectors = 0;
  /// The squares whose patches are transformed together, in whole tiles.
  int64_t blockSquares = 0;
  /// The channels whose weights are transformed together. They divide all.
  int64_t runChannels = 0;

private:
  /// In one image.
  int64_t getSquares() const {
    return llvm::divideCeilSigned(extents[0], side) *
           llvm::divideCeilSigned(extents[1], side);
  }
  bool isExact(int64_t largestOperand, int64_t largestSum) const;
  void chooseTile(const TargetInfo &target);
  double getCycles() const;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_WINOGRADPLAN_H
