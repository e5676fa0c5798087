// Matrix products whose depth or columns are open, as in attention. The
// right-hand side is read where it lies, at any strides, so a cache of keys and
// values is never copied.

#include "Emit/Arithmetic.h"
#include "Kernels/DotProduct.h"
#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

/// Up to this many rows, laying out the right-hand side costs more than it
/// saves.
static constexpr int64_t kFewOpenRows = 3;
static constexpr int64_t kTileRows = 6;
/// A panel of this depth stays in the nearest cache.
static constexpr int64_t kLongestChunk = 256;

namespace {
using Values = Emitter::Values;

class OpenProduct {
public:
  OpenProduct(Program &program, const Step &step);
  void emit();

private:
  /// Where one matrix of each operand starts, and its first row in the result.
  struct Place {
    Index lhs, rhs, firstRow;
  };

  int64_t getBlockRows() const {
    return (e.target.hasLittleMemory ? 1 : 32) * kTileRows;
  }
  void chooseDotProduct();
  Place locate(const Index &matrix);
  Value load(unsigned side, const Index &offset, const Lanes &lanes,
             ScalarType as, const Index &stride = 1);
  bool hasDenseColumns() const { return depthStride == 1 && columnStride != 1; }

  void emitRowByRows(const Place &at, const Index &row);
  void emitRowByColumns(const Place &at, const Index &row);
  void emitFewRows(const Index &count);

  void packPanel(const Index &start, const Index &steps, const Index &width);
  void packRows(const Index &start, const Index &height, const Index &steps);
  void emitTile(const Index &start, const Index &top, const Index &height,
                const Index &steps);
  void emitBlock(const Place &at, const Index &top, const Index &height,
                 const Index &left);
  void emitManyRows(const Index &count);

  Program &program;
  Emitter &e;
  Operation *op;
  ScalarType type;
  std::array<View, 2> views;
  SmallVector<Index> batch;
  Index rows, depth, columns, depthStride, columnStride;
  /// For a few rows, and for the tiles of more.
  DotProduct plain, dot;
  int64_t lanes, panelWidth, chunk = kLongestChunk;
  Buffer panel, packedRows, sums;
  Epilogue epilogue;
};
} // namespace

OpenProduct::OpenProduct(Program &program, const Step &step)
    : program(program), e(program.e), op(step.anchor),
      type(getScalarTypeOf(op->getResult(0))),
      views{program.getView(op->getOperand(0)),
            program.getView(op->getOperand(1))},
      batch(program.getSizes(op->getResult(0))), epilogue(program, step) {
  columns = batch.pop_back_val();
  rows = batch.pop_back_val();
  depth = views[0].sizes.back();
  depthStride = views[1].strides.end()[-2];
  columnStride = views[1].strides.back();
  plain.input = plain.operand = plain.weight = plain.accumulator = type;
  chooseDotProduct();
  lanes = dot.getLanes(e.target);
  panelWidth = lanes * (e.target.vectorRegisters < 32 ? 2 : 4);
}

/// Levels are summed in 32 bits for as long as those hold them, even where the
/// whole sum may need 64.
void OpenProduct::chooseDotProduct() {
  constexpr int64_t kShortestChunk = 16;
  dot = plain;
  int64_t largestProduct = 1;
  for (Value operand : op->getOperands()) {
    auto levels =
        dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(operand));
    if (!levels)
      return;
    int64_t largest =
        std::max({levels.getStorageTypeMax() - levels.getZeroPoint(),
                  levels.getZeroPoint() - levels.getStorageTypeMin(), 1L});
    if (largest > INT16_MAX)
      return;
    largestProduct *= largest;
  }
  auto fitting = int64_t(llvm::bit_floor(uint64_t(INT32_MAX / largestProduct)));
  if (fitting < kShortestChunk)
    return;
  chunk = std::min(chunk, fitting);
  dot.accumulator = ScalarType::I32;
  dot.operand = dot.weight = ScalarType::I16;
  if (!e.target.vectorBytes)
    return;
  for (const DotInstruction &instruction : e.instructions.getDotInstructions())
    if (instruction.operand == dot.operand &&
        instruction.weight == dot.weight) {
      dot.instruction = instruction;
      dot.group = instruction.group;
    }
}

OpenProduct::Place OpenProduct::locate(const Index &matrix) {
  SmallVector<Index> at = e.delinearize(matrix, batch);
  auto getStart = [&](View view) {
    view.sizes.pop_back_n(2);
    view.strides.pop_back_n(2);
    for (auto [coordinate, stride] :
         llvm::zip_equal(at, view.broadcastTo(batch).strides))
      view.offset = view.offset + coordinate * stride;
    return view.offset;
  };
  Index lhs = getStart(views[0]);
  return {lhs, getStart(views[1]), matrix * rows};
}

Value OpenProduct::load(unsigned side, const Index &offset, const Lanes &lanes,
                        ScalarType as, const Index &stride) {
  return emitCentred(e, e.load(views[side].buffer, offset, lanes, stride),
                     op->getOperand(side), as);
}

//===----------------------------------------------------------------------===//
// A few rows
//===----------------------------------------------------------------------===//

/// Adds up multiples of the rows of the right-hand side.
void OpenProduct::emitRowByRows(const Place &at, const Index &row) {
  int64_t width = plain.getLanes(e.target);
  width *= width > 1 && columnStride == 1 ? 8 : 1;
  e.vectorLoop(0, columns, width, [&](const Index &left, const Lanes &part) {
    Values total = e.loop(
        0, depth, 1, emitConstant(e, type, part.width, 0),
        [&](const Index &k, ValueRange in) {
          Value factor = load(0, at.lhs + row * depth + k, 1, type);
          Value line = load(1, at.rhs + k * depthStride + left * columnStride,
                            part, type, columnStride);
          return Values{
              plain.emitStep(e, in.front(), e.splat(factor, part.width), line)};
        });
    epilogue.store(total.front(), at.firstRow + row, left, part);
  });
}

/// Takes the dot product with each column.
void OpenProduct::emitRowByColumns(const Place &at, const Index &row) {
  int64_t width = plain.getLanes(e.target);
  width *= width > 1 ? 2 : 1;
  auto multiply = [&](const Index &column) {
    Values total = e.vectorLoop(
        0, depth, width, emitConstant(e, type, width, 0),
        [&](const Index &k, const Lanes &part, ValueRange in) {
          Value left = load(0, at.lhs + row * depth + k, part, type);
          Value right = load(1, at.rhs + column * columnStride + k, part, type);
          Value next = plain.emitStep(e, in.front(), left, right);
          if (!part.isFull())
            next = e.emit<arith::SelectOp>(e.getMask(part), next, in.front());
          return Values{next};
        });
    return emitCombineLanes(e, ReduceKind::Sum, type, total.front());
  };
  e.loop(0, columns, kLongestChunk, [&](const Index &left) {
    Index count = (columns - left).min(kLongestChunk);
    e.loop(0, count, 1, [&](const Index &column) {
      e.store(multiply(left + column), sums, column, 1);
    });
    e.vectorLoop(0, count, width, [&](const Index &column, const Lanes &part) {
      epilogue.store(e.load(sums, column, part), at.firstRow + row,
                     left + column, part);
    });
  });
}

void OpenProduct::emitFewRows(const Index &count) {
  Index tasks = getProduct(batch) * count;
  program.launch(op, tasks, tasks * depth * columns,
                 [&](Index begin, Index end) {
                   sums = e.allocateScratch(
                       getStorageType(e.getContext(), type), kLongestChunk);
                   e.loop(begin, end, 1, [&](const Index &task) {
                     Place at = locate(task / count);
                     if (hasDenseColumns())
                       emitRowByColumns(at, task % count);
                     else
                       emitRowByRows(at, task % count);
                   });
                 });
}

//===----------------------------------------------------------------------===//
// Many rows
//===----------------------------------------------------------------------===//

/// Lays out `steps` by `width` elements as `[step][column][group]`. The rest of
/// the panel holds anything.
void OpenProduct::packPanel(const Index &start, const Index &steps,
                            const Index &width) {
  int64_t group = dot.group;
  if (columnStride != 1)
    return e.loop(0, width, 1, [&](const Index &column) {
      e.loop(0, steps, group, [&](const Index &k) {
        for (int64_t member = 0; member < group; ++member) {
          Index row = member == 0 ? k : (k + member).min(steps - 1);
          e.store(load(1, start + row * depthStride + column * columnStride, 1,
                       dot.weight),
                  panel, k * panelWidth + column * group + member, 1);
        }
      });
    });
  e.loop(0, steps, group, [&](const Index &k) {
    e.vectorLoop(
        0, width, lanes, {}, [&](Index column, const Lanes &part, ValueRange) {
          Values lines;
          for (int64_t member = 0; member < group; ++member)
            lines.push_back(load(
                1, start + (k + member).min(steps - 1) * depthStride + column,
                part, dot.weight));
          Value joined = e.concat(lines);
          if (group > 1)
            joined =
                e.shuffle(joined, joined, lanes * group, [&](int64_t lane) {
                  return lane % group * lanes + lane / group;
                });
          e.store(joined, panel, k * panelWidth + column * group,
                  lanes * group);
          return Values();
        });
  });
}

/// Centres levels. Zeros fill the last group, whatever the panel holds there.
void OpenProduct::packRows(const Index &start, const Index &height,
                           const Index &steps) {
  int64_t width = lanes * dot.group;
  e.loop(0, height, 1, [&](const Index &row) {
    e.vectorLoop(
        0, steps, width, {}, [&](Index k, const Lanes &part, ValueRange) {
          Value values = load(0, start + row * depth + k, part, dot.operand);
          if (!part.isFull())
            values = e.emit<arith::SelectOp>(e.getMask(part), values,
                                             e.getInt(values.getType(), 0));
          e.store(values, packedRows, row * (chunk + width) + k, width);
          return Values();
        });
  });
}

/// Adds the products of a chunk to `sums`. A tile repeats the last row.
void OpenProduct::emitTile(const Index &start, const Index &top,
                           const Index &height, const Index &steps) {
  int64_t vectors = panelWidth / lanes, group = dot.group;
  SmallVector<Index> starts;
  for (int64_t offset = 0; offset < kTileRows; ++offset)
    starts.push_back(packedRows.memref
                         ? (top + offset) * (chunk + lanes * group)
                         : start + (top + offset).min(height - 1) * depth);
  Values zeros(kTileRows * vectors, emitConstant(e, dot.accumulator, lanes, 0));
  Values totals = e.loop(0, steps, group, zeros, [&](Index k, ValueRange in) {
    Values factors, next;
    for (int64_t vector = 0; vector < vectors; ++vector)
      factors.push_back(e.load(panel, k * panelWidth + vector * lanes * group,
                               lanes * group));
    for (const Index &row : starts) {
      Value operands = emitBroadcastGroup(
          e, packedRows.memref ? packedRows : views[0].buffer, row + k, group,
          lanes);
      for (Value factor : factors)
        next.push_back(dot.emitStep(e, in[next.size()], operands, factor));
    }
    return next;
  });
  for (auto [index, total] : llvm::enumerate(totals)) {
    Index place = top * panelWidth + int64_t(index) * lanes;
    Value wide = emitCast(e, total, dot.accumulator, type);
    e.store(
        emitBinary(e, BinaryKind::Add, type, e.load(sums, place, lanes), wide),
        sums, place, lanes);
  }
}

void OpenProduct::emitBlock(const Place &at, const Index &top,
                            const Index &height, const Index &left) {
  Index width = (columns - left).min(panelWidth);
  e.loop(0, height.ceilDiv(kTileRows) * kTileRows, 1, [&](const Index &row) {
    e.store(emitConstant(e, type, panelWidth, 0), sums, row * panelWidth,
            panelWidth);
  });
  e.loop(0, depth, chunk, [&](const Index &first) {
    Index steps = (depth - first).min(chunk);
    Index start = at.lhs + top * depth + first;
    packPanel(at.rhs + first * depthStride + left * columnStride, steps, width);
    if (packedRows.memref)
      packRows(start, height, steps);
    e.loop(0, height, kTileRows,
           [&](const Index &row) { emitTile(start, row, height, steps); });
  });
  auto finish = [&](const Lanes &part) {
    e.loop(0, height, 1, [&](const Index &row) {
      epilogue.store(e.load(sums, row * panelWidth, panelWidth),
                     at.firstRow + top + row, left, part);
    });
  };
  e.branch(
      e.isAtLeast(width, panelWidth), [&] { finish(panelWidth); },
      [&] { finish({panelWidth, width}); });
}

void OpenProduct::emitManyRows(const Index &count) {
  SmallVector<Index> grid = {getProduct(batch), count.ceilDiv(getBlockRows()),
                             columns.ceilDiv(panelWidth)};
  Index work = getProduct(grid) * depth * getBlockRows();
  program.launch(op, getProduct(grid), work, [&](Index begin, Index end) {
    auto allocate = [&](ScalarType element, int64_t size) {
      return e.allocateScratch(getStorageType(e.getContext(), element), size);
    };
    panel = allocate(dot.weight, chunk * panelWidth);
    sums = allocate(type, getBlockRows() * panelWidth);
    if (isa<quant::QuantizedType>(getElementTypeOrSelf(op->getOperand(0))))
      packedRows =
          allocate(dot.operand, getBlockRows() * (chunk + lanes * dot.group));
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, grid);
      Index top = at[1] * getBlockRows();
      emitBlock(locate(at[0]), top, (rows - top).min(getBlockRows()),
                at[2] * panelWidth);
    });
  });
}

void OpenProduct::emit() {
  auto [few, many] = splitRows(e, rows, kFewOpenRows);
  emitFewRows(few);
  emitManyRows(many);
}

void qat::emitOpenProduct(Program &program, const Step &step) {
  OpenProduct(program, step).emit();
}
