// The register-blocked kernel of matrix products and convolutions.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/GemmOutliers.h"
#include "Kernels/GemmPlan.h"
#include "Kernels/GemmRegions.h"
#include "Kernels/GemmSteps.h"
#include "Kernels/PackedMatrix.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qat;

/// Even one row of operands must fit a thread's stack.
static constexpr int64_t kLongestPackedRowBytes = 2 << 20;

namespace {
/// Where one slice of the product lies in its tensors.
struct Slice {
  Index input;
  /// The number of its matrix of weights or, if panels are packed, its offset.
  Index matrix;
  Index firstRow;
  Index firstColumn;
};

class GemmKernel {
public:
  GemmKernel(Program &program, const Step &step, const GemmPlan &plan,
             const PackedMatrix *shared = nullptr);
  void emit();

private:
  Slice locate(const Index &slice);
  GemmPanel openPanel(const Slice &slice, const Index &number, int64_t count);
  void emitTilesOfRows(const Slice &slice, const GemmPanel &panel,
                       const Index &firstRow, const Index &endRow);
  void emitTilesOfRegion(const Slice &slice, const GemmPanel &panel,
                         const Index &count);
  void emitTilesOfLines(const Slice &slice, const GemmPanel &panel,
                        const Index &firstRow, const Index &endRow);
  Emitter::Values getInitialSums(const Slice &slice, const GemmTile &tile);
  void emitTile(const Slice &slice, const GemmTile &tile);
  void finishRow(const Slice &slice, const GemmPanel &panel, const Index &row,
                 Value sums);
  void finishParkedRow(const Slice &slice, const GemmPanel &panel,
                       const Index &top, const Index &offset);
  void prefetchResults(const Slice &slice, const GemmTile &tile);
  void unpackPanel(const Index &start, int64_t count);
  void copySharedPanel(const Index &column, int64_t vectors);

  Program &program;
  Emitter &e;
  Operation *op;
  Value result;
  const GemmPlan &plan;
  const DotProduct &dot;
  /// Holds the weights, if others read them too.
  const PackedMatrix *shared;
  Buffer input, weights, scratch, unpacked, parked;
  std::optional<Buffer> corrections;
  std::optional<OutlierSums> outliers;
  std::optional<Regions> regions;
  /// The first row of the present block.
  Index blockStart;
  Epilogue epilogue;
};
} // namespace

GemmKernel::GemmKernel(Program &program, const Step &step, const GemmPlan &plan,
                       const PackedMatrix *shared)
    : program(program), e(program.e), op(step.anchor),
      result(step.root->getResult(0)), plan(plan), dot(plan.dot),
      shared(shared), input(program.getBuffer(op->getOperand(0))),
      epilogue(program, step) {
  if (plan.regionSize != 0)
    regions.emplace(program, op, plan);
  if (!plan.weights) {
    weights = program.getBuffer(op->getOperand(1));
    return;
  }
  weights = shared ? shared->words : program.addConstant(plan.packWeights());
  if (Tensor sums = dot.getCorrections(*plan.weights))
    corrections = program.addConstant(sums);
  if (!plan.outliers.empty())
    outliers.emplace(program, plan);
}

Slice GemmKernel::locate(const Index &slice) {
  if (plan.isDirect)
    return {slice *
                getProduct(
                    ArrayRef(program.getSizes(op->getOperand(0))).drop_front()),
            0, slice * plan.rows, 0};
  if (plan.batch.empty())
    return {slice * (getShape(op->getOperand(0)).back() / plan.groups), slice,
            0, slice * plan.columns};
  SmallVector<Index> at = e.delinearize(slice, plan.batch);
  auto getMatrix = [&](bool isRight) {
    Value operand = op->getOperand(isRight);
    SmallVector<Index> sizes = program.getSizes(operand);
    View view = View::getDense({}, ArrayRef(sizes).drop_back(2));
    if (plan.packsPanels && isRight)
      view.strides = llvm::to_vector(
          ArrayRef(program.getView(operand).strides).drop_back(2));
    Index matrix = 0;
    for (auto [coordinate, stride] :
         llvm::zip_equal(at, view.broadcastTo(plan.batch).strides))
      matrix = matrix + coordinate * stride;
    return matrix;
  };
  Index lhs = getMatrix(/*isRight=*/false);
  return {lhs * plan.rows * plan.depth, getMatrix(/*isRight=*/true),
          slice * plan.rows, 0};
}

void GemmKernel::unpackPanel(const Index &start, int64_t count) {
  constexpr int64_t kRun = GemmPlan::kNibbleRun;
  e.loop(0, plan.getPanelSize(count), kRun, [&](const Index &position) {
    Value bytes = e.load(weights, start + position, kRun);
    auto constant = [&](int64_t value) {
      return e.getInt(bytes.getType(), value);
    };
    Value low = e.emit<arith::AndIOp>(bytes, constant(15));
    Value high = e.emit<arith::ShRUIOp>(bytes, constant(4));
    for (auto [half, offset] : {std::pair(low, 0L), std::pair(high, kRun)}) {
      Value levels = e.emit<arith::SubIOp>(half, constant(8));
      e.store(levels, unpacked, position * 2 + offset, kRun);
    }
  });
}

void GemmKernel::copySharedPanel(const Index &column, int64_t vectors) {
  int64_t lanes = plan.width * dot.group;
  int64_t steps = PackedMatrix::kChunk / dot.group;
  shared->forEachBlock({}, [&](const PackedMatrix::Block &block, ValueRange) {
    // Codes of 8 bits fill a register of words each, in the order of columns.
    SmallVector<Index> starts;
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Index first = column + vector * plan.width;
      starts.push_back(
          shared->locate(first / shared->getPanelWidth(), block, 0) +
          first % shared->getPanelWidth());
    }
    e.loop(0, block.chunks, 1, [&](const Index &chunk) {
      for (int64_t step = 0; step < steps; ++step)
        for (auto [vector, start] : llvm::enumerate(starts)) {
          Value codes = shared->loadCodes(
              start + chunk * shared->getChunkWords(), step, 0, dot.group);
          e.store(e.emit<arith::AddIOp>(
                      codes, e.getInt(codes.getType(), shared->lowest)),
                  unpacked, ((chunk * steps + step) * vectors + vector) * lanes,
                  lanes);
        }
    });
    return Emitter::Values();
  });
}

GemmPanel GemmKernel::openPanel(const Slice &slice, const Index &number,
                                int64_t count) {
  Index column = number * plan.getPanelWidth();
  int64_t vectors = llvm::divideCeil(count, plan.width);
  if (plan.packsPanels) {
    View view = program.getView(op->getOperand(1));
    emitPackPanel(program, op, plan,
                  view.offset + slice.matrix + column * view.strides.back(),
                  count, unpacked);
    return {column, {vectors * plan.width, count}, vectors, 0, 0};
  }
  Index start =
      plan.weights
          ? slice.matrix * plan.getMatrixSize() +
                number * plan.getPanelSize(plan.getPanelWidth())
          : (plan.batch.empty() ? slice.firstColumn
                                : slice.matrix * (plan.depth * plan.columns)) +
                column;
  if (plan.nibbles)
    unpackPanel(start, count);
  Index next = start + plan.getPanelSize(count);
  if (shared) {
    copySharedPanel(column, vectors);
    next = (column + shared->getPanelWidth()) *
           (shared->getChunks() * PackedMatrix::kChunk);
  }
  if (outliers)
    outliers->openPanel(number, vectors, unpacked);
  return {column,
          {vectors * plan.width, count},
          vectors,
          unpacked.memref ? 0 : start,
          next};
}

Emitter::Values GemmKernel::getInitialSums(const Slice &slice,
                                           const GemmTile &tile) {
  const GemmPanel &panel = tile.panel;
  int64_t vectors = panel.vectors;
  Emitter::Values initial;
  for (int64_t vector = 0; vector < vectors; ++vector)
    initial.push_back(corrections
                          ? e.load(*corrections,
                                   slice.matrix * plan.columns + panel.column +
                                       vector * plan.width,
                                   plan.width)
                          : emitConstant(e, dot.accumulator, plan.width, 0));
  for (int64_t index = vectors; index < plan.tileRows * vectors; ++index)
    initial.push_back(Value(initial[index - vectors]));
  if (outliers)
    for (auto [index, sums] : llvm::enumerate(initial))
      sums = e.emit<arith::AddIOp>(
          sums, outliers->load(tile.rows[index / vectors] - blockStart,
                               int64_t(index) % vectors));
  return initial;
}

void GemmKernel::finishRow(const Slice &slice, const GemmPanel &panel,
                           const Index &row, Value sums) {
  epilogue.store(sums,
                 slice.firstRow + (regions ? regions->getPixel(row) : row),
                 slice.firstColumn + panel.column, panel.lanes);
}

/// `top` is the first row of the parked tile.
void GemmKernel::finishParkedRow(const Slice &slice, const GemmPanel &panel,
                                 const Index &top, const Index &offset) {
  int64_t lanes = panel.lanes.width;
  finishRow(slice, panel, top + offset, e.load(parked, offset * lanes, lanes));
}

/// A tile's rows lie far apart, where no hardware prefetcher follows them, and
/// a store that waits for its line holds up those behind it.
void GemmKernel::prefetchResults(const Slice &slice, const GemmTile &tile) {
  constexpr int64_t kLeastBytes = 128 << 10;
  Buffer buffer = program.getBuffer(result);
  int64_t bytes = buffer.getElementBytes();
  if (!isa<MatMulOp>(op) || plan.packsPanels || !plan.rows.isStatic() ||
      plan.rows.getStatic() * plan.columns * bytes < kLeastBytes)
    return;
  for (const Index &row : tile.rows) {
    Index start = (slice.firstRow + row) * plan.columns + tile.panel.column;
    for (int64_t lane = tile.panel.lanes.width - 1; lane >= 0;
         lane -= kLineBytes / bytes)
      memref::PrefetchOp::create(e, buffer.memref, e.materialize(start + lane),
                                 /*isWrite=*/true, /*localityHint=*/3,
                                 /*isDataCache=*/true);
  }
}

void GemmKernel::emitTile(const Slice &slice, const GemmTile &tile) {
  const GemmPanel &panel = tile.panel;
  prefetchResults(slice, tile);
  TileSteps walk{e,       plan,    dot, plan.packsRows ? scratch : input,
                 weights, unpacked};
  // The steps are taken in parts, with room between them for parked rows.
  int64_t parts = plan.getParts(), partSteps = plan.getSteps() / parts;
  Index lineSize = regions ? regions->getLineSize() : plan.lineSize;
  Index partStride =
      plan.isDirect ? lineSize * plan.sides[0].dilation : partSteps * dot.group;
  auto emitPart = [&](const Index &part, int64_t steps, ValueRange sums) {
    GemmTile shifted = tile.advance(part * partSteps, part * partStride);
    return plan.skipsSides() ? walk.emitTapsWithinLine(shifted, sums)
                             : walk.emitSteps(shifted, steps, sums);
  };
  Emitter::Values sums =
      e.loop(tile.firstPart, tile.endPart, 1,
             walk.enter(getInitialSums(slice, tile), panel.vectors),
             [&](const Index &part, ValueRange in) {
               Emitter::Values next = emitPart(part, partSteps, in);
               if (plan.overlapsEpilogue)
                 e.branch(e.isAtLeast(tile.number, 1), [&] {
                   finishParkedRow(slice, panel, tile.previousTop, part);
                 });
               return next;
             });
  if (int64_t rest = plan.getSteps() % parts)
    sums = emitPart(parts, rest, sums);
  sums = walk.leave(sums, panel.vectors);

  for (auto [index, row] : llvm::enumerate(tile.rows)) {
    Value line =
        e.concat(ArrayRef(sums).slice(index * panel.vectors, panel.vectors));
    if (plan.overlapsEpilogue)
      e.store(line, parked, index * panel.lanes.width, panel.lanes.width);
    else
      finishRow(slice, panel, row, line);
  }
}

void GemmKernel::emitTilesOfRows(const Slice &slice, const GemmPanel &panel,
                                 const Index &firstRow, const Index &endRow) {
  int64_t rowStride = getShape(op->getOperand(0)).back();
  e.loop(firstRow, endRow, plan.tileRows, [&](const Index &nominal) {
    // The last tile repeats rows: of the tile before it, or else its own last.
    GemmTile tile{panel, (nominal - firstRow) / plan.tileRows, 0,
                  plan.getParts(), nominal - plan.tileRows};
    Index top = nominal;
    if (plan.rows.isStatic() && plan.rows % plan.tileRows != 0)
      top = top.min(endRow - plan.tileRows);
    // Packed rows past the end hold anything, which keeps their distances
    // static. They come first, so that the last row overwrites their results.
    bool goesUp = plan.packsRows && !plan.rows.isStatic();
    for (int64_t offset = 0; offset < plan.tileRows; ++offset) {
      Index place = top + (goesUp ? plan.tileRows - 1 - offset : offset);
      Index row = plan.rows.isStatic() ? place : place.min(endRow - 1);
      tile.rows.push_back(row);
      tile.rowStarts.push_back(plan.packsRows
                                   ? (place - firstRow) * plan.paddedDepth
                                   : slice.input + row * rowStride);
    }
    emitTile(slice, tile);
  });
}

void GemmKernel::emitTilesOfRegion(const Slice &slice, const GemmPanel &panel,
                                   const Index &count) {
  e.loop(0, count, plan.tileRows, [&](const Index &top) {
    GemmTile tile{panel, top / plan.tileRows, 0, plan.runs};
    for (int64_t offset = 0; offset < plan.tileRows; ++offset) {
      tile.rows.push_back((top + offset).min(count - 1));
      tile.rowStarts.push_back(regions->getStart(tile.rows.back()));
    }
    emitTile(slice, tile);
  });
}

void GemmKernel::emitTilesOfLines(const Slice &slice, const GemmPanel &panel,
                                  const Index &firstRow, const Index &endRow) {
  auto [vertical, horizontal] = *plan.window;
  int64_t length = horizontal.getOutput();
  int64_t tiles = llvm::divideCeil(length, plan.tileRows);
  int64_t rowStride = horizontal.stride * getShape(op->getOperand(0)).back();
  int64_t lineStride = vertical.stride * plan.lineSize;
  Index firstLine = firstRow / length;
  e.loop(firstLine, endRow / length, 1, [&](const Index &line) {
    Index start = plan.packsRows ? (line - firstLine) * lineStride
                                 : slice.input + line * lineStride;
    e.loop(0, tiles, 1, [&](const Index &number) {
      GemmTile tile{panel, (line - firstLine) * tiles + number, 0,
                    vertical.taps};
      if (plan.skipsPadding) {
        Index above = Index(vertical.padBefore) - line * vertical.stride;
        tile.firstPart = above.max(0);
        tile.endPart = (above + vertical.input).min(vertical.taps);
      }
      Index left = number * plan.tileRows;
      if (length % plan.tileRows != 0)
        left = left.min(length - plan.tileRows);
      for (int64_t offset = 0; offset < plan.tileRows; ++offset) {
        tile.rows.push_back(line * length + left + offset);
        tile.rowStarts.push_back(start + (left + offset) * rowStride);
      }
      emitTile(slice, tile);
    });
  });
}

void GemmKernel::emit() {
  Index slices = plan.isDirect ? program.getSizes(op->getOperand(0)).front()
                               : getProduct(plan.batch) * plan.groups;
  SmallVector<Index> grid = {slices,
                             regions ? regions->getCount() : plan.getBlocks(),
                             plan.getPanels()};
  Index work =
      grid[0] * plan.rows *
      (llvm::divideCeil(plan.columns, plan.width) * (plan.getSteps() + 6));
  int64_t panelWidth = plan.getPanelWidth();

  program.launch(op, getProduct(grid), work, [&](Index begin, Index end) {
    if (plan.packsRows)
      scratch = e.allocateScratch(getStorageType(e.getContext(), dot.operand),
                                  plan.getScratchSize());
    if (plan.nibbles)
      unpacked =
          e.allocateScratch(e.getI8Type(), 2 * plan.getPanelSize(panelWidth));
    if (plan.packsPanels)
      unpacked = e.allocateScratch(getStorageType(e.getContext(), dot.weight),
                                   plan.getPanelSize(panelWidth));
    if (shared)
      unpacked = e.allocateScratch(e.getI8Type(), shared->getChunks() *
                                                      PackedMatrix::kChunk *
                                                      panelWidth);
    if (outliers)
      outliers->allocate();
    if (regions)
      regions->allocate();
    if (plan.overlapsEpilogue)
      parked = e.allocateScratch(e.getI32Type(), plan.tileRows * panelWidth);
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, grid);
      Slice slice = locate(at[0]);
      Index firstRow = regions ? 0 : plan.getFirstRow(at[1]);
      Index endRow = regions ? regions->countRows(at[1])
                             : plan.getFirstRow(at[1] + 1).min(plan.rows);
      if (plan.rows.isStatic() && !plan.isDirect)
        firstRow = firstRow.min(plan.rows - plan.tileRows);

      blockStart = firstRow;

      // A thread's later panels of a block find its rows packed.
      if (plan.packsRows || outliers)
        e.branch(e.isWithin(at[2].min(task - begin), 1), [&] {
          if (outliers)
            return outliers->openBlock(input, firstRow, endRow);
          if (regions)
            return regions->pack(slice.input, at[1], scratch);
          emitPackRows(program, op, plan, slice.input, firstRow, endRow,
                       scratch);
        });

      auto emitColumns = [&](const Index &number, int64_t count) {
        if (count == 0)
          return;
        GemmPanel panel = openPanel(slice, number, count);
        if (regions)
          emitTilesOfRegion(slice, panel, endRow);
        else if (plan.isDirect)
          emitTilesOfLines(slice, panel, firstRow, endRow);
        else
          emitTilesOfRows(slice, panel, firstRow, endRow);
        if (plan.overlapsEpilogue)
          e.loop(0, plan.tileRows, 1, [&](const Index &offset) {
            finishParkedRow(slice, panel, endRow - plan.tileRows, offset);
          });
      };
      int64_t whole = plan.columns / panelWidth;
      e.branch(
          e.isWithin(at[2], whole), [&] { emitColumns(at[2], panelWidth); },
          [&] { emitColumns(whole, plan.columns % panelWidth); });
    });
  });
}

LogicalResult qat::emitGemm(Program &program, const Step &step) {
  GemmPlan plan(program, step.anchor);
  if ((plan.packsRows || plan.packsPanels) && !plan.isDirect &&
      plan.paddedDepth * int64_t(getByteSize(plan.dot.operand)) >
          kLongestPackedRowBytes)
    return emitError(step.anchor->getLoc(), "each output sums ")
           << plan.depth << " products, whose operands exceed the limit of "
           << kLongestPackedRowBytes << " bytes";
  GemmKernel(program, step, plan).emit();
  return success();
}

bool qat::tryEmitGemm(Program &program, const Step &step,
                      const PackedMatrix &matrix, const Index &rows) {
  if (matrix.bits != 8)
    return false;
  GemmPlan plan(program, step.anchor);
  if (plan.dot.largestSum == 0)
    return false;
  plan.rows = rows;
  GemmKernel(program, step, plan, &matrix).emit();
  return true;
}
