// The innermost loop of a matrix product: one tile's way along the depth.

#ifndef QAT_LIB_CODEGEN_KERNELS_GEMMSTEPS_H
#define QAT_LIB_CODEGEN_KERNELS_GEMMSTEPS_H

#include "Kernels/GemmPlan.h"

namespace mlir::qat {

/// The columns that the tiles of one task share.
struct GemmPanel {
  Index column;
  Lanes lanes;
  int64_t vectors;
  Index weightStart;
  /// Where the weights of the next panel start.
  Index next;
};

struct GemmTile {
  const GemmPanel &panel;
  /// Its place among the tiles of the task.
  Index number;
  /// The parts of the steps that it needs.
  Index firstPart;
  Index endPart;
  /// The first row of the tile before it, if that is parked.
  Index previousTop = 0;
  SmallVector<Index> rows;
  SmallVector<Index> rowStarts;
  /// The steps before the present part.
  Index stepsBefore = 0;

  GemmTile advance(const Index &steps, const Index &operands) const {
    GemmTile later = *this;
    later.stepsBefore = stepsBefore + steps;
    for (Index &start : later.rowStarts)
      start = start + operands;
    return later;
  }
};

struct TileSteps {
  /// Turns sums, which lie row by row, into what the steps take, and back.
  Emitter::Values enter(Emitter::Values sums, int64_t vectors);
  Emitter::Values leave(Emitter::Values sums, int64_t vectors);

  Emitter::Values emitSteps(const GemmTile &tile, int64_t steps,
                            ValueRange initial);
  Emitter::Values emitTapsWithinLine(const GemmTile &tile,
                                     Emitter::Values sums);

  Emitter &e;
  const GemmPlan &plan;
  const DotProduct &dot;
  Buffer operands, weights;
  /// The present panel, if it is a copy.
  Buffer unpacked;

private:
  Emitter::Values emitStep(const GemmTile &tile, const Index &step,
                           ValueRange sums, bool narrow);
  Emitter::Values emitTwoSteps(const GemmTile &tile, const Index &first,
                               ValueRange sums);
  Emitter::Values emitStepsByLane(const GemmTile &tile, const Index &first,
                                  Emitter::Values sums);
  Emitter::Values emitStepOfPairs(const GemmTile &tile, const Index &step,
                                  Emitter::Values sums);
  void prefetchNextPanel(const GemmTile &tile, const Index &step,
                         int64_t steps);
  Value loadWeights(const GemmPanel &panel, const Index &step, int64_t vector);
  Value broadcastOperands(const Index &offset);
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_GEMMSTEPS_H
