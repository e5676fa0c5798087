// Loops, branches, and the kernels that write into what they carry.

#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

LogicalResult qat::emitBlock(Program &program, Block &block) {
  if (failed(emitSteps(program, program.schedule.getSteps(block))))
    return failure();
  program.reach(block.getTerminator());
  return success();
}

LogicalResult qat::emitControl(Program &program, Operation *op) {
  SmallVector<Block *, 2> bodies = getBodies(op);
  program.e.setLoc(op->getLoc());
  if (isa<scf::WhileOp>(op))
    return program.repeat(getPredicate(op),
                          [&] { return emitBlock(program, *bodies.front()); });
  return program.branch(getPredicate(op), [&](bool side) {
    return side || bodies.size() > 1 ? emitBlock(program, *bodies[!side])
                                     : success();
  });
}

void qat::emitOwnCopy(Program &program, CopyOp op) {
  emitCopy(program, op, op.getInput(), program.getView(op));
}

/// The result has the memory of the input. A task takes the indices in order,
/// since the last of equal ones counts.
void qat::emitScatter(Program &program, ScatterOp op) {
  Emitter &e = program.e;
  SmallVector<Index> sizes = program.getSizes(op);
  Index choices = sizes[op.getAxis()];
  Index outer = getProduct(ArrayRef(sizes).take_front(op.getAxis()));
  Index inner = getProduct(ArrayRef(sizes).drop_front(op.getAxis() + 1));
  Index picks = getProduct(program.getSizes(op.getIndices()));
  Buffer indices = program.getBuffer(op.getIndices());
  Buffer updates = program.getBuffer(op.getUpdates());
  Buffer result = program.getBuffer(op);
  int64_t width = e.target.getLanes(result.getElementBytes());

  auto emitRun = [&](const Index &task, const Index &number) {
    // It is compared in 64 bits, which an `index` may not have.
    Value wide = e.resize(e.load(indices, number, 1), 64, /*isUnsigned=*/false);
    Value isWithin = e.emit<arith::CmpIOp>(
        arith::CmpIPredicate::ult, wide,
        e.emit<arith::IndexCastOp>(wide.getType(), e.materialize(choices)));
    Index pick(e, e.emit<arith::IndexCastOp>(e.getIndexType(), wide));
    Index from = (task * picks + number) * inner;
    Index to = (task * choices + pick) * inner;
    e.branch(isWithin, [&] {
      e.vectorLoop(0, inner, width,
                   [&](const Index &position, const Lanes &lanes) {
                     e.store(e.load(updates, from + position, lanes), result,
                             to + position, lanes);
                   });
    });
  };
  program.launch(op, outer, outer * picks * inner.ceilDiv(width) * 4,
                 [&](const Index &begin, const Index &end) {
                   e.loop(begin, end, 1, [&](const Index &task) {
                     e.loop(0, picks, 1, [&](const Index &number) {
                       emitRun(task, number);
                     });
                   });
                 });
}
