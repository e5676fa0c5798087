// Gathers the rows of a product on the stack, a block at a time.

#include "Kernels/GemmPlan.h"

#include "Emit/Arithmetic.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class RowPacker {
public:
  RowPacker(Program &program, Operation *op, const GemmPlan &plan,
            const Buffer &scratch)
      : e(program.e), plan(plan), input(program.getBuffer(op->getOperand(0))),
        scratch(scratch), pixelStride(getShape(op->getOperand(0)).back()),
        images(program.getSizes(op->getOperand(0)).front()) {}

  void packRow(const Index &start, const Index &row, const Index &destination);
  void packPatch(const Index &start, const Index &row, const Index &destination);

private:
  /// Writes `count` operands, in whole vectors.
  void write(const Index &destination, int64_t count,
             function_ref<Value(Index, Lanes)> getStored);
  void copy(const Index &source, const Index &destination, int64_t count);

  Emitter &e;
  const GemmPlan &plan;
  Buffer input, scratch;
  int64_t pixelStride;
  Index images;
};
} // namespace

void RowPacker::write(const Index &destination, int64_t count,
                      function_ref<Value(Index, Lanes)> getStored) {
  int64_t width = e.target.getLanes(getByteSize(plan.dot.operand));
  e.vectorLoop(0, count, width, [&](const Index &position, const Lanes &lanes) {
    Value operands = plan.dot.emitOperand(e, getStored(position, lanes));
    e.store(operands, scratch, destination + position, lanes.width);
  });
}

void RowPacker::copy(const Index &source, const Index &destination,
                     int64_t count) {
  write(destination, count, [&](const Index &position, const Lanes &lanes) {
    return e.load(input, source + position, lanes);
  });
}

void RowPacker::packRow(const Index &start, const Index &row,
                        const Index &destination) {
  copy(start + row * pixelStride, destination, plan.depth);
}

void RowPacker::packPatch(const Index &start, const Index &row,
                          const Index &destination) {
  auto [vertical, horizontal] = *plan.window;
  int64_t channels = pixelStride / plan.groups;
  SmallVector<Index> at =
      e.delinearize(row, {images, vertical.getOutput(), horizontal.getOutput()});
  Index top = at[1] * vertical.stride - vertical.padBefore;
  Index left = at[2] * horizontal.stride - horizontal.padBefore;

  auto forEachTap = [&](int64_t run, function_ref<void(Index, Index, Index, Index)> body) {
    e.loop(0, vertical.taps, 1, [&](const Index &tapRow) {
      Index y = top + tapRow * vertical.dilation;
      e.loop(0, horizontal.taps, run, [&](const Index &tapColumn) {
        Index x = left + tapColumn * horizontal.dilation;
        Index pixel = (at[0] * vertical.input + y) * horizontal.input + x;
        body(y, x, start + pixel * pixelStride,
             destination + (tapRow * horizontal.taps + tapColumn) * channels);
      });
    });
  };
  auto packInside = [&] {
    // Adjacent taps lie side by side in the image.
    int64_t run = horizontal.dilation == 1 && plan.groups == 1 ? horizontal.taps : 1;
    forEachTap(run, [&](Index, Index, Index source, Index target) {
      copy(source, target, run * channels);
    });
  };
  auto packBorder = [&] {
    forEachTap(1, [&](Index y, Index x, Index source, Index target) {
      Value insideRows = e.isWithin(y, vertical.input);
      e.branch(
          e.createOrFold<arith::AndIOp>(insideRows, e.isWithin(x, horizontal.input)),
          [&] { copy(source, target, channels); },
          [&] {
            write(target, channels, [&](const Index &, const Lanes &lanes) {
              return emitConstant(e, plan.dot.input, lanes.width,
                                  plan.dot.zeroPoint);
            });
          });
    });
  };

  Value inside = e.getInt(e.getI1Type(), 1);
  for (auto [axis, origin] : {std::pair(vertical, top), std::pair(horizontal, left)})
    if (axis.padBefore > 0 || axis.padAfter > 0)
      inside = e.createOrFold<arith::AndIOp>(
          e.isWithin(origin, std::max<int64_t>(0, axis.input - axis.getReach() + 1)),
          inside);
  e.branch(inside, packInside, packBorder);
}

void qat::emitPackRow(Program &program, Operation *op, const GemmPlan &plan,
                      const Index &start, const Index &row, const Buffer &scratch,
                      const Index &destination) {
  RowPacker packer(program, op, plan, scratch);
  if (plan.window)
    packer.packPatch(start, row, destination);
  else
    packer.packRow(start, row, destination);
}
