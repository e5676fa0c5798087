#include "Kernels/WindowSides.h"

using namespace mlir;
using namespace mlir::qat;

WindowSides qat::getWindowSides(Program &program, Operation *op) {
  auto layer = cast<WindowInterface>(op);
  SmallVector<Index> input = program.getSizes(layer.getInput());
  SmallVector<Index> output = program.getSizes(op->getResult(0));
  WindowSides sides;
  for (auto [index, axis, side] : llvm::enumerate(layer.getWindow(), sides)) {
    side = {axis.taps,         axis.stride,    axis.dilation, input[index + 1],
            output[index + 1], axis.padBefore, axis.padAfter};
    if (side.input.isStatic() || layer.getPadding() || side.stride == 1 ||
        side.taps == 1)
      continue;
    Index total =
        ((side.output - 1) * side.stride + side.getReach() - side.input).max(0);
    side.padBefore = total / 2;
    side.padAfter = total - side.padBefore;
  }
  return sides;
}

Value qat::emitIsInside(Emitter &e, const WindowSide &axis, const Index &first,
                        int64_t count) {
  if (!axis.isPadded())
    return e.getInt(e.getI1Type(), 1);
  return e.isWithin(first, (axis.input - (count - 1)).max(0));
}
