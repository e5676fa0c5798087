// The register-blocked kernel of matrix products and convolutions.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/GemmPlan.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kLineBytes = 64;
/// Even one row of operands must fit a thread's stack.
static constexpr int64_t kLongestPackedRowBytes = 2 << 20;

namespace {
/// Where one slice of the product lies in its tensors.
struct Slice {
  Index input;
  /// The number of its matrix of weights.
  Index matrix;
  Index firstRow;
  Index firstColumn;
};

/// The operands of one tile.
struct Tile {
  Buffer operands;
  SmallVector<Index> rowStarts;
  Index weightStart;
  Lanes lanes;
  int64_t vectors;
  /// Where the tile's share of the next panel starts.
  Index prefetchStart;
};

class GemmKernel {
public:
  GemmKernel(Program &program, const Step &step, const GemmPlan &plan);
  void emit();

private:
  Slice locate(const Index &slice);
  void emitPanel(const Slice &slice, const Index &firstRow, const Index &endRow,
                 const Index &panel, int64_t count);
  Emitter::Values emitSums(const Tile &tile, ValueRange initial);
  Emitter::Values emitStep(const Tile &tile, const Index &step, ValueRange sums,
                           bool narrow);
  Value loadWeights(const Tile &tile, const Index &step, int64_t vector);
  void unpackPanel(const Index &start, int64_t count);
  Value broadcastGroup(const Buffer &buffer, const Index &offset);

  Program &program;
  Emitter &e;
  Operation *op;
  const GemmPlan &plan;
  const DotProduct &dot;
  Buffer input, weights, scratch, unpacked;
  std::optional<Buffer> corrections;
  Epilogue epilogue;
};
} // namespace

GemmKernel::GemmKernel(Program &program, const Step &step, const GemmPlan &plan)
    : program(program), e(program.e), op(step.anchor), plan(plan),
      dot(plan.dot),

      input(program.getBuffer(op->getOperand(0))), epilogue(program, step) {
  if (!plan.weights) {
    weights = program.getBuffer(op->getOperand(1));
    return;
  }
  weights = program.addConstant(plan.packWeights());
  if (Tensor sums = dot.getCorrections(*plan.weights))
    corrections = program.addConstant(sums);
}

Slice GemmKernel::locate(const Index &slice) {
  if (plan.batch.empty())
    return {slice * (getShape(op->getOperand(0)).back() / plan.groups), slice,
            0, slice * plan.columns};
  SmallVector<Index> at = e.delinearize(slice, plan.batch);
  auto getMatrix = [&](Value operand) {
    SmallVector<Index> sizes = program.getSizes(operand);
    View view = View::getDense({}, ArrayRef(sizes).drop_back(2));
    Index matrix = 0;
    for (auto [coordinate, stride] :
         llvm::zip_equal(at, view.broadcastTo(plan.batch).strides))
      matrix = matrix + coordinate * stride;
    return matrix;
  };
  Index lhs = getMatrix(op->getOperand(0));
  return {lhs * plan.rows * plan.depth, getMatrix(op->getOperand(1)),
          slice * plan.rows, 0};
}

Value GemmKernel::broadcastGroup(const Buffer &buffer, const Index &offset) {
  Value group = e.load(buffer, offset, dot.group);
  if (dot.group == 1)
    return e.splat(group, plan.width);
  return e.bitcast(e.splat(e.bitcast(group, e.getI32Type()), plan.width),
                   buffer.getElementType());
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

Value GemmKernel::loadWeights(const Tile &tile, const Index &step,
                              int64_t vector) {
  int64_t lanes = plan.width * dot.group;
  Index first = tile.weightStart + vector * lanes;
  if (!plan.weights)
    return e.load(weights, first + step * (plan.columns * plan.groups),
                  {lanes, (tile.lanes.active - vector * lanes).min(lanes)});
  Value stored = e.load(plan.nibbles ? unpacked : weights,
                        first + step * (tile.vectors * lanes), lanes);
  return emitCast(e, stored, plan.storedWeight, dot.weight);
}

Emitter::Values GemmKernel::emitStep(const Tile &tile, const Index &step,
                                     ValueRange sums, bool narrow) {
  for (int64_t line = 0; line < plan.prefetchStride;
       line += kLineBytes / weights.getElementBytes()) {
    Value position =
        e.materialize(tile.prefetchStart + step * plan.prefetchStride + line);
    memref::PrefetchOp::create(e, weights.memref, position, /*isWrite=*/false,
                               /*localityHint=*/2, /*isDataCache=*/true);
  }
  Emitter::Values factors, next;
  for (int64_t vector = 0; vector < tile.vectors; ++vector)
    factors.push_back(loadWeights(tile, step, vector));
  for (const Index &start : tile.rowStarts) {
    Value operands = broadcastGroup(tile.operands, start + step * dot.group);
    for (Value factor : factors) {
      Value sum = sums[next.size()];
      next.push_back(narrow ? dot.emitNarrowStep(e, sum, operands, factor)
                            : dot.emitStep(e, sum, operands, factor));
    }
  }
  return next;
}

Emitter::Values GemmKernel::emitSums(const Tile &tile, ValueRange initial) {
  int64_t steps = plan.getSteps();
  auto walk = [&](const Index &first, int64_t count, ValueRange sums,
                  bool narrow) {
    return e.loop(0, count, 1, sums, [&](Index step, ValueRange in) {
      return emitStep(tile, first + step, in, narrow);
    });
  };
  int64_t run = std::min(steps, dot.narrowSteps);
  if (dot.kind != DotProduct::Kind::NarrowBytes || run < 2)
    return walk(0, steps, initial, /*narrow=*/false);

  auto emitRun = [&](const Index &first, int64_t count, ValueRange sums) {
    Emitter::Values zeros(sums.size(),
                          emitConstant(e, ScalarType::I16, 2 * plan.width, 0));
    Emitter::Values next = walk(first, count, zeros, /*narrow=*/true);
    for (auto [narrowSum, sum] : llvm::zip_equal(next, sums))
      narrowSum = dot.emitWiden(e, sum, narrowSum);
    return next;
  };
  int64_t whole = steps / run * run;
  Emitter::Values sums =
      e.loop(0, whole, run, initial, [&](Index first, ValueRange in) {
        return emitRun(first, run, in);
      });
  return whole < steps ? emitRun(whole, steps - whole, sums) : sums;
}

void GemmKernel::emitPanel(const Slice &slice, const Index &firstRow,
                           const Index &endRow, const Index &panel,
                           int64_t count) {
  Index column = panel * plan.getPanelWidth();
  int64_t vectors = llvm::divideCeil(count, plan.width);
  Index weightStart =
      plan.weights
          ? slice.matrix * plan.getMatrixSize() +
                panel * plan.getPanelSize(plan.getPanelWidth())
          : (plan.batch.empty() ? slice.firstColumn
                                : slice.matrix * (plan.depth * plan.columns)) +
                column;
  Index nextPanel = weightStart + plan.getPanelSize(count);
  if (plan.nibbles)
    unpackPanel(std::exchange(weightStart, 0), count);
  Index rowStride = getShape(op->getOperand(0)).back();

  e.loop(firstRow, endRow, plan.tileRows, [&](const Index &nominal) {
    // The last tile repeats rows: of the tile before it, or else its own last.
    Tile tile{plan.packsRows ? scratch : input,
              {},
              weightStart,
              {vectors * plan.width, count},
              vectors};
    tile.prefetchStart =
        nextPanel + (nominal - firstRow) / plan.tileRows *
                        (plan.getSteps() * plan.prefetchStride);
    Index top = nominal;
    if (plan.rows.isStatic() && plan.rows % plan.tileRows != 0)
      top = top.min(endRow - plan.tileRows);
    SmallVector<Index> rows;
    for (int64_t row = 0; row < plan.tileRows; ++row) {
      rows.push_back(plan.rows.isStatic() ? top + row
                                          : (top + row).min(endRow - 1));
      tile.rowStarts.push_back(plan.packsRows
                                   ? (rows.back() - firstRow) * plan.paddedDepth
                                   : slice.input + rows.back() * rowStride);
    }

    Emitter::Values initial;
    for (int64_t vector = 0; vector < vectors; ++vector)
      initial.push_back(corrections
                            ? e.load(*corrections,
                                     slice.matrix * plan.columns + column +
                                         vector * plan.width,
                                     plan.width)
                            : emitConstant(e, dot.accumulator, plan.width, 0));
    for (int64_t index = vectors; index < plan.tileRows * vectors; ++index)
      initial.push_back(Value(initial[index - vectors]));

    Emitter::Values sums = emitSums(tile, initial);
    for (auto [index, row] : llvm::enumerate(rows)) {
      Value line = e.concat(ArrayRef(sums).slice(index * vectors, vectors));

      epilogue.store(line, slice.firstRow + row, slice.firstColumn + column,
                     tile.lanes);
    }
  });
}

void GemmKernel::emit() {
  SmallVector<Index> grid = {getProduct(plan.batch) * plan.groups,
                             plan.getBlocks(), plan.getPanels()};
  Index work =
      grid[0] * plan.rows *
      (llvm::divideCeil(plan.columns, plan.width) * (plan.getSteps() + 6));
  int64_t panelWidth = plan.getPanelWidth();

  program.launch(op, getProduct(grid), work, [&](Index begin, Index end) {
    if (plan.packsRows)
      scratch = e.allocateScratch(getStorageType(e.getContext(), dot.operand),
                                  plan.blockRows * plan.paddedDepth);
    if (plan.nibbles)
      unpacked =
          e.allocateScratch(e.getI8Type(), 2 * plan.getPanelSize(panelWidth));
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, grid);
      Slice slice = locate(at[0]);
      Index firstRow = plan.getFirstRow(at[1]);
      Index endRow = plan.getFirstRow(at[1] + 1).min(plan.rows);
      if (plan.rows.isStatic())
        firstRow = firstRow.min(plan.rows - plan.tileRows);

      // A thread's later panels of a block find its rows packed.
      if (plan.packsRows)
        e.branch(e.isWithin(at[2].min(task - begin), 1), [&] {
          emitPackRows(program, op, plan, slice.input, firstRow, endRow,
                       scratch);
        });

      auto emitColumns = [&](const Index &panel, int64_t count) {
        if (count > 0)
          emitPanel(slice, firstRow, endRow, panel, count);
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
  if (plan.packsRows &&
      plan.paddedDepth * int64_t(getByteSize(plan.dot.operand)) >
          kLongestPackedRowBytes)
    return emitError(step.anchor->getLoc(), "each output sums ")
           << plan.depth << " products, whose operands exceed the limit of "
           << kLongestPackedRowBytes << " bytes";
  GemmKernel(program, step, plan).emit();
  return success();
}
