// `qat.gather`: copies one run of the input for each index.

#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

void qat::emitGather(Program &program, GatherOp op) {
  Emitter &e = program.e;
  SmallVector<Index> sizes = program.getSizes(op.getInput());
  Index choices = sizes[op.getAxis()];
  Index outer = getProduct(ArrayRef(sizes).take_front(op.getAxis()));
  Index inner = getProduct(ArrayRef(sizes).drop_front(op.getAxis() + 1));
  Index picks = getProduct(program.getSizes(op.getIndices()));
  Buffer input = program.getBuffer(op.getInput());
  Buffer indices = program.getBuffer(op.getIndices());
  Buffer result = program.getBuffer(op);
  int64_t width = e.target.getLanes(input.getElementBytes());

  Index tasks = outer * picks;
  program.launch(
      op, tasks, tasks * inner.ceilDiv(width) * 4, [&](Index begin, Index end) {
        e.loop(begin, end, 1, [&](const Index &task) {
          SmallVector<Index> at = e.delinearize(task, {outer, picks});
          Index pick = e.toIndex(e.load(indices, at[1], 1));
          Index source =
              (at[0] * choices + pick.min(choices - 1).max(0)) * inner;
          auto fill = [&](bool copies) {
            e.vectorLoop(0, inner, width, [&](Index position, Lanes lanes) {
              Type type = e.getVectorType(input.getElementType(), lanes.width);
              Value elements =
                  copies ? e.load(input, source + position, lanes)
                         : e.emit<arith::ConstantOp>(e.getZeroAttr(type));
              e.store(elements, result, task * inner + position, lanes);
            });
          };
          e.branch(
              e.isAtLeast(choices, 1), [&] { fill(true); },
              [&] { fill(false); });
        });
      });
}
