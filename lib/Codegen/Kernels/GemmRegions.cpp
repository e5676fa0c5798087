#include "Kernels/GemmRegions.h"

#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

/// With fewer lines, too much of a region's input would be copied again for the
/// next.
static constexpr int64_t kLeastLines = 4;

Regions::Regions(Program &program, Operation *op, const GemmPlan &plan)
    : program(program), e(program.e), op(op), plan(plan) {
  auto [vertical, horizontal] = plan.sides;
  int64_t channels = getShape(op->getOperand(0)).back();
  int64_t room = plan.getScratchSize() / channels;
  auto share = [&](size_t side, const Index &most) {
    Index total = plan.sides[side].output;
    counts[side] = total.ceilDiv(most);
    extents[side] = total.ceilDiv(counts[side].max(1)).max(1);
  };
  int64_t lines =
      vertical.output.isStatic()
          ? std::clamp<int64_t>(vertical.output.getStatic(), 1, kLeastLines)
          : kLeastLines;
  int64_t widest = (room / plan.getLinesRead(lines) - horizontal.getReach()) /
                       horizontal.stride +
                   1;
  share(1, std::clamp<int64_t>(widest, 1, plan.blockRows));

  Index width = (extents[1] - 1) * horizontal.stride + horizontal.getReach();
  lineSize = width * channels;
  Index highest =
      (Index(room) / width - vertical.getReach()) / vertical.stride + 1;
  share(0, highest.min(Index(plan.blockRows) / extents[1]));
}

void Regions::allocate() {
  starts = e.allocateScratch(e.getI32Type(), plan.blockRows);
  pixels = e.allocateScratch(e.getI64Type(), plan.blockRows);
}

std::array<std::pair<Index, Index>, 2>
Regions::locate(const Index &number) const {
  std::array<std::pair<Index, Index>, 2> spans;
  for (auto [side, at] : llvm::enumerate(e.delinearize(number, counts))) {
    Index first = at * extents[side];
    spans[side] = {first, (plan.sides[side].output - first).min(extents[side])};
  }
  return spans;
}

Index Regions::countRows(const Index &number) const {
  auto [lines, columns] = locate(number);
  return lines.second * columns.second;
}

Index Regions::read(const Buffer &table, const Index &row) const {
  return {e,
          e.emit<arith::IndexCastOp>(e.getIndexType(), e.load(table, row, 1))};
}

void Regions::pack(const Index &start, const Index &number,
                   const Buffer &scratch) {
  auto spans = locate(number);
  emitPackRegion(program, op, plan, start, spans, lineSize, scratch);

  const WindowSides &sides = plan.sides;
  int64_t step = sides[1].stride * getShape(op->getOperand(0)).back();
  int64_t width = e.target.getLanes(8);
  // The tables have room for a last vector that goes past a line's end.
  auto fill = [&](const Buffer &table, const Index &offset, const Index &first,
                  int64_t distance) {
    e.store(emitSequence(e, table.getElementType(), first, distance, width),
            table, offset, width);
  };
  e.loop(0, spans[0].second, 1, [&](const Index &y) {
    Index row = y * spans[1].second, line = y * sides[0].stride * lineSize;
    Index pixel = (spans[0].first + y) * sides[1].output + spans[1].first;
    e.loop(0, spans[1].second, width, [&](const Index &x) {
      fill(starts, row + x, line + x * step, step);
      fill(pixels, row + x, pixel + x, 1);
    });
  });
}
