// Gathers the operands of a product on the stack, a block at a time.

#include "Kernels/GemmPlan.h"

#include "Emit/Arithmetic.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class RowPacker {
public:
  RowPacker(Program &program, Operation *op, const GemmPlan &plan,
            const Index &start, const Buffer &scratch)
      : e(program.e), plan(plan), input(program.getBuffer(op->getOperand(0))),
        scratch(scratch), start(start),
        pixelStride(getShape(op->getOperand(0)).back()),
        images(program.getSizes(op->getOperand(0)).front()) {}

  void packRows(const Index &begin, const Index &end);
  void packPatches(const Index &begin, const Index &end);
  void packLines(const Index &begin, const Index &end);
  void packRegion(ArrayRef<std::pair<Index, Index>> spans,
                  const Index &lineSize);

private:
  /// Writes `count` operands, in whole vectors.
  void write(const Index &destination, const Index &count,
             function_ref<Value(Index, Lanes)> getStored);
  void copy(const Index &source, const Index &destination, const Index &count);
  void pad(const Index &destination, const Index &count);
  void packPatch(const Index &image, const Index &top, const Index &left,
                 const Index &destination, bool isInside);

  Emitter &e;
  const GemmPlan &plan;
  Buffer input, scratch;
  Index start;
  int64_t pixelStride;
  Index images;
};
} // namespace

void RowPacker::write(const Index &destination, const Index &count,
                      function_ref<Value(Index, Lanes)> getStored) {
  int64_t width = e.target.getLanes(getByteSize(plan.dot.operand));
  width *= width > 1 ? 2 : 1;
  e.vectorLoop(0, count, width, [&](const Index &position, const Lanes &lanes) {
    Value operands = plan.dot.emitOperand(e, getStored(position, lanes));
    e.store(operands, scratch, destination + position, lanes.width);
  });
}

void RowPacker::copy(const Index &source, const Index &destination,
                     const Index &count) {
  write(destination, count, [&](const Index &position, const Lanes &lanes) {
    return e.load(input, start + source + position, lanes);
  });
}

void RowPacker::pad(const Index &destination, const Index &count) {
  write(destination, count, [&](const Index &, const Lanes &lanes) {
    return emitConstant(e, plan.dot.input, lanes.width, plan.dot.zeroPoint);
  });
}

void RowPacker::packRows(const Index &begin, const Index &end) {
  e.loop(begin, end, 1, [&](const Index &row) {
    copy(row * pixelStride, (row - begin) * plan.paddedDepth, plan.depth);
  });
}

void RowPacker::packPatch(const Index &image, const Index &top,
                          const Index &left, const Index &destination,
                          bool isInside) {
  auto [vertical, horizontal] = plan.sides;
  int64_t channels = pixelStride / plan.groups;
  // Adjacent taps lie side by side in the image.
  bool adjacent = isInside && horizontal.dilation == 1 && plan.groups == 1;
  int64_t run = adjacent ? horizontal.taps : 1;
  e.loop(0, vertical.taps, 1, [&](const Index &tapRow) {
    Index y = top + tapRow * vertical.dilation;
    e.loop(0, horizontal.taps, run, [&](const Index &tapColumn) {
      Index x = left + tapColumn * horizontal.dilation;
      Index pixel = (image * vertical.input + y) * horizontal.input + x;
      Index target =
          destination + (tapRow * horizontal.taps + tapColumn) * channels;
      auto copyTaps = [&] {
        copy(pixel * pixelStride, target, run * channels);
      };
      if (isInside)
        return copyTaps();
      Value insideRows = e.isWithin(y, vertical.input);
      Value inside = e.createOrFold<arith::AndIOp>(
          insideRows, e.isWithin(x, horizontal.input));
      e.branch(inside, copyTaps, [&] { pad(target, channels); });
    });
  });
}

/// Walks the block by lines of the result, so that no patch needs a division.
void RowPacker::packPatches(const Index &begin, const Index &end) {
  auto [vertical, horizontal] = plan.sides;
  Index length = horizontal.output;
  e.loop(begin / length, end.ceilDiv(length), 1, [&](const Index &line) {
    SmallVector<Index> at = e.delinearize(line, {images, vertical.output});
    Index top = at[1] * vertical.stride - vertical.padBefore;
    Value insideRows = emitIsInside(e, vertical, top, vertical.getReach());
    Index first = begin - line * length;
    e.loop(first.max(0), (end - line * length).min(length), 1,
           [&](const Index &x) {
             Index left = x * horizontal.stride - horizontal.padBefore;
             Index destination = (x - first) * plan.paddedDepth;
             e.branch(
                 e.createOrFold<arith::AndIOp>(
                     insideRows,
                     emitIsInside(e, horizontal, left, horizontal.getReach())),
                 [&] {
                   packPatch(at[0], top, left, destination, /*isInside=*/true);
                 },
                 [&] {
                   packPatch(at[0], top, left, destination, /*isInside=*/false);
                 });
           });
  });
}

void RowPacker::packLines(const Index &begin, const Index &end) {
  auto [vertical, horizontal] = *plan.window;
  int64_t length = horizontal.getOutput();
  int64_t left = horizontal.padBefore * pixelStride;
  int64_t width = horizontal.input * pixelStride;
  Index top = begin / length * vertical.stride - vertical.padBefore;
  Index count =
      ((end - begin) / length - 1) * vertical.stride + vertical.getReach();
  e.loop(0, count, 1, [&](const Index &line) {
    Index destination = line * plan.lineSize;
    e.branch(
        e.isWithin(top + line, vertical.input),
        [&] {
          pad(destination, left);
          copy((top + line) * width, destination + left, width);
          pad(destination + (left + width), plan.lineSize - left - width);
        },
        [&] { pad(destination, plan.lineSize); });
  });
}

void RowPacker::packRegion(ArrayRef<std::pair<Index, Index>> spans,
                           const Index &lineSize) {
  auto [vertical, horizontal] = plan.sides;
  Index top = spans[0].first * vertical.stride - vertical.padBefore;
  Index left = spans[1].first * horizontal.stride - horizontal.padBefore;
  Index lines = (spans[0].second - 1) * vertical.stride + vertical.getReach();
  Index width =
      (spans[1].second - 1) * horizontal.stride + horizontal.getReach();
  Index before = (left * -1).max(0).min(width);
  Index inside = (horizontal.input - left).max(before).min(width) - before;
  e.loop(0, lines, 1, [&](const Index &line) {
    Index count = e.select(e.isWithin(top + line, vertical.input), inside, 0);
    Index destination = line * lineSize, end = before + count;
    pad(destination, before * pixelStride);
    copy(((top + line) * horizontal.input + left + before) * pixelStride,
         destination + before * pixelStride, count * pixelStride);
    pad(destination + end * pixelStride, (width - end) * pixelStride);
  });
}

void qat::emitPackRegion(Program &program, Operation *op, const GemmPlan &plan,
                         const Index &start,
                         ArrayRef<std::pair<Index, Index>> spans,
                         const Index &lineSize, const Buffer &scratch) {
  RowPacker(program, op, plan, start, scratch).packRegion(spans, lineSize);
}

void qat::emitPackRows(Program &program, Operation *op, const GemmPlan &plan,
                       const Index &start, const Index &begin, const Index &end,
                       const Buffer &scratch) {
  RowPacker packer(program, op, plan, start, scratch);
  if (plan.isDirect)
    packer.packLines(begin, end);
  else if (plan.window)
    packer.packPatches(begin, end);
  else
    packer.packRows(begin, end);
}
