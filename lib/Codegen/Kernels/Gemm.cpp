// The register-blocked kernel of matrix products and convolutions.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/GemmPlan.h"

using namespace mlir;
using namespace mlir::qat;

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
};

class GemmKernel {
public:
  GemmKernel(Program &program, const Step &step, const GemmPlan &plan);
  void emit();

private:
  Slice locate(const Index &slice);
  void emitPanel(const Slice &slice, const Index &firstRow, const Index &endRow,
                 const Index &column, int64_t count);
  Emitter::Values emitSums(const Tile &tile, ValueRange initial);
  Emitter::Values emitSteps(const Tile &tile, const Index &step, ValueRange sums,
                            bool narrow);
  Emitter::Values loadWeights(const Tile &tile, const Index &step);
  Value unpackNibble(Value bytes, bool high);
  Value broadcastGroup(const Buffer &buffer, const Index &offset);

  Program &program;
  Emitter &e;
  Operation *op;
  const GemmPlan &plan;
  const DotProduct &dot;
  /// The steps that share a load of weights.
  int64_t stepsPerLoad;
  Buffer input, weights, scratch;
  std::optional<Buffer> corrections;
  Epilogue epilogue;
};
} // namespace

GemmKernel::GemmKernel(Program &program, const Step &step, const GemmPlan &plan)
    : program(program), e(program.e), op(step.anchor), plan(plan), dot(plan.dot),
      stepsPerLoad(plan.nibbles ? 2 : 1),
      input(program.getBuffer(op->getOperand(0))), epilogue(program, step) {
  if (!plan.weights) {
    weights = program.getBuffer(op->getOperand(1));
    return;
  }
  weights = program.addConstant(plan.packWeights());
  if (Tensor sums = dot.getCorrections(*plan.weights)) {
    for (int64_t index = 0; plan.nibbleShift && index < sums.size(); ++index)
      sums.setInt(index, sums.getInt(index) * (1 << plan.nibbleShift));
    corrections = program.addConstant(sums);
  }
}

Slice GemmKernel::locate(const Index &slice) {
  if (plan.batch.empty())
    return {slice * (getShape(op->getOperand(0)).back() / plan.groups), slice, 0,
            slice * plan.columns};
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

Value GemmKernel::unpackNibble(Value bytes, bool high) {
  auto constant = [&](int64_t value) { return e.getInt(bytes.getType(), value); };
  if (!high)
    bytes = e.emit<arith::ShLIOp>(bytes, constant(4));
  if (plan.nibbleShift == 0)
    return e.emit<arith::ShRSIOp>(bytes, constant(4));
  return high ? e.emit<arith::AndIOp>(bytes, constant(0xf0)) : bytes;
}

/// The weights of a step as they are stored, one value for each vector.
Emitter::Values GemmKernel::loadWeights(const Tile &tile, const Index &step) {
  Emitter::Values loaded;
  int64_t lanes = plan.width * dot.group;
  for (int64_t vector = 0; vector < tile.vectors; ++vector) {
    if (plan.weights) {
      Index start = step * (tile.vectors * lanes / stepsPerLoad);
      loaded.push_back(
          e.load(weights, tile.weightStart + start + vector * lanes, lanes));
    } else {
      Index start = step * (plan.columns * plan.groups);
      loaded.push_back(
          e.load(weights, tile.weightStart + start + vector * lanes,
                 {lanes, (tile.lanes.active - vector * lanes).min(lanes)}));
    }
  }
  return loaded;
}

Emitter::Values GemmKernel::emitSteps(const Tile &tile, const Index &step,
                                      ValueRange sums, bool narrow) {
  Emitter::Values next(sums);
  Emitter::Values stored = loadWeights(tile, step);
  for (int64_t part = 0; part < stepsPerLoad; ++part) {
    Emitter::Values factors = stored;
    for (Value &factor : factors)
      factor = emitCast(e, plan.nibbles ? unpackNibble(factor, part) : factor,
                        plan.storedWeight, dot.weight);
    Value *sum = next.begin();
    for (const Index &start : tile.rowStarts) {
      Value operands =
          broadcastGroup(tile.operands, start + (step + part) * dot.group);
      for (Value factor : factors) {
        *sum = narrow ? dot.emitNarrowStep(e, *sum, operands, factor)
                      : dot.emitStep(e, *sum, operands, factor);
        ++sum;
      }
    }
  }
  return next;
}

Emitter::Values GemmKernel::emitSums(const Tile &tile, ValueRange initial) {
  int64_t steps = plan.getSteps();
  auto walk = [&](const Index &first, int64_t count, ValueRange sums, bool narrow) {
    return e.loop(0, count, stepsPerLoad, sums, [&](Index step, ValueRange in) {
      return emitSteps(tile, first + step, in, narrow);
    });
  };
  int64_t run = std::min(steps, dot.narrowSteps / stepsPerLoad * stepsPerLoad);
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
  Emitter::Values sums = e.loop(0, whole, run, initial, [&](Index first, ValueRange in) {
    return emitRun(first, run, in);
  });
  return whole < steps ? emitRun(whole, steps - whole, sums) : sums;
}

void GemmKernel::emitPanel(const Slice &slice, const Index &firstRow,
                           const Index &endRow, const Index &column,
                           int64_t count) {
  int64_t vectors = llvm::divideCeil(count, plan.width);
  Index weightStart =
      plan.weights
          ? (slice.matrix * llvm::alignTo(plan.columns, plan.width) + column) *
                (plan.paddedDepth / stepsPerLoad)
          : (plan.batch.empty() ? slice.firstColumn
                                : slice.matrix * (plan.depth * plan.columns)) +
                column;
  Index rowStride = getShape(op->getOperand(0)).back();

  e.loop(firstRow, endRow, plan.tileRows, [&](const Index &nominal) {
    // The last tile repeats rows: of the tile before it, or else its own last.
    Tile tile{plan.packsRows ? scratch : input, {}, weightStart,
              {vectors * plan.width, count}, vectors};
    Index top = nominal;
    if (plan.rows.isStatic() && plan.rows % plan.tileRows != 0)
      top = top.min(endRow - plan.tileRows);
    SmallVector<Index> rows;
    for (int64_t row = 0; row < plan.tileRows; ++row) {
      rows.push_back(plan.rows.isStatic() ? top + row : (top + row).min(endRow - 1));
      tile.rowStarts.push_back(plan.packsRows
                                   ? (rows.back() - firstRow) * plan.paddedDepth
                                   : slice.input + rows.back() * rowStride);
    }

    Emitter::Values initial;
    for (int64_t vector = 0; vector < vectors; ++vector)
      initial.push_back(
          corrections ? e.load(*corrections,
                               slice.matrix * plan.columns + column +
                                   vector * plan.width,
                               plan.width)
                      : emitConstant(e, dot.accumulator, plan.width, 0));
    for (int64_t index = vectors; index < plan.tileRows * vectors; ++index)
      initial.push_back(Value(initial[index - vectors]));

    Emitter::Values sums = emitSums(tile, initial);
    for (auto [index, row] : llvm::enumerate(rows)) {
      Value line = e.concat(ArrayRef(sums).slice(index * vectors, vectors));
      if (plan.nibbleShift)
        line = e.emit<arith::ShRSIOp>(line, e.getInt(line.getType(), plan.nibbleShift));
      epilogue.store(line, slice.firstRow + row, slice.firstColumn + column,
                     tile.lanes);
    }
  });
}

void GemmKernel::emit() {
  SmallVector<Index> grid = {getProduct(plan.batch) * plan.groups,
                             plan.rows.ceilDiv(plan.blockRows), plan.getPanels()};
  Index work = grid[0] * plan.rows *
               (llvm::divideCeil(plan.columns, plan.width) * (plan.getSteps() + 6));
  int64_t panelWidth = plan.getPanelWidth();

  program.launch(op, getProduct(grid), work, [&](Index begin, Index end) {
    if (plan.packsRows)
      scratch = e.allocateScratch(getStorageType(e.getContext(), dot.operand),
                                  plan.blockRows * plan.paddedDepth);
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, grid);
      Slice slice = locate(at[0]);
      Index firstRow = at[1] * plan.blockRows;
      Index endRow = (firstRow + plan.blockRows).min(plan.rows);
      if (plan.rows.isStatic())
        firstRow = firstRow.min(plan.rows - plan.tileRows);

      // A thread's later panels of a block find its rows packed.
      if (plan.packsRows)
        e.branch(e.isWithin(at[2].min(task - begin), 1), [&] {
          e.loop(firstRow, endRow, 1, [&](const Index &row) {
            emitPackRow(program, op, plan, slice.input, row, scratch,
                        (row - firstRow) * plan.paddedDepth);
          });
        });

      auto emitColumns = [&](const Index &column, int64_t count) {
        if (count > 0)
          emitPanel(slice, firstRow, endRow, column, count);
      };
      int64_t whole = plan.columns / panelWidth;
      e.branch(
          e.isWithin(at[2], whole),
          [&] { emitColumns(at[2] * panelWidth, panelWidth); },
          [&] { emitColumns(whole * panelWidth, plan.columns % panelWidth); });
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
