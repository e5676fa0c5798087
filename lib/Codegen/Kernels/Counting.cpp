// The kernels that count along an axis: iota, scans and the true positions.

#include "Emit/Arithmetic.h"
#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

Value qat::emitSequence(Emitter &e, Type element, const Index &first,
                        int64_t step, int64_t lanes) {
  Value start = e.emit<arith::IndexCastOp>(element, e.materialize(first));
  if (lanes == 1)
    return start;
  SmallVector<Attribute> offsets;
  for (int64_t lane = 0; lane < lanes; ++lane)
    offsets.push_back(e.getIntegerAttr(element, lane * step));
  Value steps = e.emit<arith::ConstantOp>(
      DenseElementsAttr::get(VectorType::get(lanes, element), offsets));
  return e.emit<arith::AddIOp>(e.splat(start, lanes), steps);
}

void qat::emitIota(Program &program, IotaOp op) {
  Emitter &e = program.e;
  Buffer result = program.getBuffer(op);
  Index count = program.getSizes(op).front();
  program.launch(op, 1, 1, [&](const Index &begin, const Index &end) {
    e.vectorLoop(0, count * (end - begin), e.target.getLanes(),
                 [&](const Index &position, const Lanes &lanes) {
                   e.store(emitSequence(e, result.getElementType(), position, 1,
                                        lanes.width),
                           result, position, lanes);
                 });
  });
}

void qat::emitScan(Program &program, ScanOp op) {
  Emitter &e = program.e;
  SmallVector<Index> sizes = program.getSizes(op);
  Index length = sizes[op.getAxis()];
  Index outer = getProduct(ArrayRef(sizes).take_front(op.getAxis()));
  Index inner = getProduct(ArrayRef(sizes).drop_front(op.getAxis() + 1));
  Buffer input = program.getBuffer(op.getInput());
  Buffer result = program.getBuffer(op);
  ScalarType type = getScalarTypeOf(op);
  auto scan = [&](const Index &start, const Lanes &lanes) {
    Value neutral =
        emitConstant(e, type, lanes.width, op.getKind() == BinaryKind::Mul);
    e.loop(0, length, 1, neutral, [&](const Index &step, ValueRange total) {
      Index offset = start + step * inner;
      Value next = emitBinary(e, op.getKind(), type, total.front(),
                              e.load(input, offset, lanes));
      e.store(next, result, offset, lanes);
      return Emitter::Values{next};
    });
  };
  program.launch(op, outer, getProduct(sizes), [&](Index begin, Index end) {
    e.loop(begin, end, 1, [&](const Index &row) {
      e.vectorLoop(0, inner, e.target.getLanes(), [&](Index at, Lanes lanes) {
        scan(row * length * inner + at, lanes);
      });
    });
  });
}

void qat::emitFindTrue(Program &program, FindTrueOp op) {
  Emitter &e = program.e;
  Buffer flags = program.getBuffer(op.getInput());
  Buffer result = program.getBuffer(op);
  Index count = program.getSizes(op).front();
  Type i64 = e.getI64Type();
  // A position that is false is overwritten by the next, which needs no branch.
  auto append = [&](const Index &position, ValueRange found) {
    Index place(e, found.front());
    e.store(emitSequence(e, i64, position, 0, 1), result, place, 1);
    Value flag = emitCast(e, e.load(flags, position, 1), ScalarType::U8,
                          ScalarType::Bool);
    return Emitter::Values{e.materialize(place + e.select(flag, 1, 0))};
  };
  program.launch(op, 1, 1, [&](const Index &begin, const Index &end) {
    e.loop(begin, end, 1, [&](const Index &) {
      Index found(e, e.loop(0, count, 1, e.materialize(0), append).front());
      e.loop(found, count, 1, [&](const Index &place) {
        e.store(e.getInt(i64, -1), result, place, 1);
      });
    });
  });
}
