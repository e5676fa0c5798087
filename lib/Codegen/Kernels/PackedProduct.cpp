// Products with a packed matrix. One row, or a few, are multiplied by codes
// that are unpacked in registers, as fast as memory delivers them. More rows
// share a panel that is unpacked on the stack.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/CodeProduct.h"
#include "Kernels/GemmPlan.h"
#include "qat/Dialect/BlockOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kChunk = PackedMatrix::kChunk;
static constexpr int64_t kVectors = PackedMatrix::kVectors;
static constexpr int64_t kLineWords = 16;
/// The operands of a band of rows fit the second-level cache.
static constexpr int64_t kBandBytes = 256 << 10;
/// Up to this many rows, a product waits for its weights.
static constexpr int64_t kFewRows = 4;
/// Smaller weights stay in the caches, and cost little if stored twice.
static constexpr int64_t kLeastStreamedWeights = 1 << 16;

namespace {
using Values = Emitter::Values;
using MatrixBlock = PackedMatrix::Block;

/// Sums that stay in registers: `tileRows` by `tileVectors`.
struct PackedTile {
  Index panel;
  /// Which of the panel's groups of `tileVectors` registers it covers.
  Index part;
  /// Its first row in the band.
  Index top;
  /// Its place among the tiles of the panel.
  Index number;
};

class PackedProduct {
public:
  /// `rows` are all of the product's, or none. With `areFew`, they are at most
  /// `kFewRows`.
  PackedProduct(Program &program, const Step &step, const PackedMatrix &matrix,
                const Index &rows, bool areFew);
  void emit();

private:
  void chooseTile(bool areFew);
  int64_t getParts() const { return kVectors / tileVectors; }
  int64_t getRowSize() const { return matrix.getChunks() * kChunk; }
  int64_t getSteps() const { return getRowSize() / dot.group; }
  int64_t getWeightLanes() const { return matrix.lanes * dot.group; }

  void packRow(const Index &row, const Index &place);
  Value unpack(const Index &panel, const MatrixBlock &block, const Index &start,
               int64_t step, int64_t vector);
  Index locateUnpacked(const Index &part, const Index &step,
                       int64_t vector) const;
  void unpackPanel(const Index &panel);
  Values emitStep(const PackedTile &tile, const Index &step,
                  ArrayRef<Value> weights, Values sums, bool narrow);
  Values emitPackedChunk(const PackedTile &tile, const MatrixBlock &block,
                         const Index &chunk, Values sums, bool narrow);
  Values emitUnpackedStep(const PackedTile &tile, const Index &step,
                          ValueRange sums, bool narrow);
  Values emitChunks(const PackedTile &tile, const MatrixBlock &block,
                    ValueRange initial);
  Values emitBlock(const PackedTile &tile, const MatrixBlock &block,
                   ValueRange totals);
  void emitTile(const PackedTile &tile, const Index &firstRow,
                const Index &count);

  Program &program;
  Emitter &e;
  Operation *op;
  const PackedMatrix &matrix;
  CodeProduct dot;
  Epilogue epilogue;
  /// `f32`, or `i32` if the one block's sums are the result.
  ScalarType resultType;
  Index rows;
  int64_t tileRows = 1, tileVectors = kVectors, bandRows = 1;
  bool unpacksPanels = false;
  Buffer input, operands, rowTerms, unpacked, parked;
};
} // namespace

PackedProduct::PackedProduct(Program &program, const Step &step,
                             const PackedMatrix &matrix, const Index &rows,
                             bool areFew)
    : program(program), e(program.e), op(step.anchor), matrix(matrix),
      dot(CodeProduct::choose(e.target, op->getOperand(0), matrix)),
      epilogue(program, step), resultType(getScalarTypeOf(op->getResult(0))),
      rows(rows), input(program.getBuffer(op->getOperand(0))) {
  chooseTile(areFew);
  int64_t tileBytes =
      tileRows * getRowSize() * int64_t(getByteSize(dot.operand));
  int64_t tiles = e.target.hasLittleMemory
                      ? 1
                      : std::max<int64_t>(1, kBandBytes / tileBytes);
  if (rows.isStatic()) {
    int64_t total = llvm::divideCeilSigned(rows.getStatic(), tileRows);
    tiles = llvm::divideCeilSigned(total, llvm::divideCeilSigned(total, tiles));
  } else if (areFew) {
    tiles = std::min(tiles, kFewRows);
  }
  bandRows = tiles * tileRows;
}

void PackedProduct::chooseTile(bool areFew) {
  constexpr int64_t kTypicalRows = 24, kBesideSums = 4;
  int64_t total = rows.isStatic() ? rows.getStatic() : kTypicalRows;
  int64_t registers = e.target.vectorRegisters;
  int64_t extra = dot.hasZeroRow() ? 1 : 0;
  // An open number of them go one by one; the first brings the panel near.
  if ((areFew && !rows.isStatic()) || e.target.hasLittleMemory)
    return;
  if (areFew && (total + extra) * kVectors + kBesideSums <= registers) {
    tileRows = total;
    return;
  }
  unpacksPanels = true;
  if (registers < 32)
    tileVectors = kVectors / 2;
  // The weights, the operands, a product and perhaps a constant need registers.
  int64_t most =
      (registers - tileVectors - (dot.isNarrow() ? 3 : 2)) / tileVectors -
      extra;
  auto getCost = [&](int64_t height) {
    return llvm::divideCeilSigned(total, height) * (2 * (height + extra) + 1);
  };
  for (int64_t height = 2; height <= most; ++height)
    if (getCost(height) < getCost(tileRows))
      tileRows = height;
}

/// Converts a row of the input to operands, with each block in whole chunks,
/// and finds what each block's sums start from.
void PackedProduct::packRow(const Index &row, const Index &place) {
  int64_t width = matrix.lanes == 1 ? 1 : kChunk;
  ScalarType stored = getScalarTypeOf(op->getOperand(0));
  ScalarType wide = dot.isFloat() ? ScalarType::F32 : ScalarType::I32;
  matrix.forEachBlock({}, [&](const MatrixBlock &block, ValueRange) {
    Value zeros = emitConstant(e, wide, width, 0);
    Index to = place * getRowSize() + block.firstChunk * kChunk;
    auto put = [&](const Index &position, Value centred) {
      if (dot.hasZeroRow())
        centred = e.emit<arith::AddIOp>(
            centred, e.getInt(centred.getType(), dot.zeroPoint - dot.shift));
      if (dot.group == 2)
        centred = e.shuffle(centred, centred, width, [&](int64_t lane) {
          return PackedMatrix::getRowAt(lane, dot.group);
        });
      e.store(emitCast(e, centred, wide, dot.operand), operands, to + position,
              width);
    };
    Values sums = e.vectorLoop(
        0, block.rows, width, zeros,
        [&](const Index &position, const Lanes &lanes, ValueRange in) {
          Value x = emitCast(
              e,
              e.load(input, row * matrix.depth + block.firstRow + position,
                     lanes),
              stored, wide);
          if (dot.zeroPoint != 0)
            x = e.emit<arith::SubIOp>(x, e.getInt(x.getType(), dot.zeroPoint));
          if (!lanes.isFull())
            x = e.emit<arith::SelectOp>(e.getMask(lanes), x, zeros);
          put(position, x);
          return Values{emitBinary(e, BinaryKind::Add, wide, in.front(), x)};
        });
    e.loop(int64_t(llvm::alignTo(block.rows, width)), block.chunks * kChunk, 1,
           [&](const Index &position) { put(position, zeros); });
    if (dot.isFloat())
      return Values();
    Value sum = emitCombineLanes(e, ReduceKind::Sum, wide, sums.front());
    Value base = e.getInt(sum.getType(), matrix.lowest + dot.codeShift);
    e.store(e.emit<arith::MulIOp>(sum, base), rowTerms,
            place * matrix.getBlocks() + block.number, 1);
    return Values();
  });
}

/// One register of weights, as the dot product takes them.
Value PackedProduct::unpack(const Index &panel, const MatrixBlock &block,
                            const Index &start, int64_t step, int64_t vector) {
  Value codes = matrix.loadCodes(start, step, vector, dot.group);
  auto add = [&](int64_t amount) {
    return e.createOrFold<arith::AddIOp>(codes,
                                         e.getInt(codes.getType(), amount));
  };
  if (!dot.isFloat())
    return add(-dot.codeShift);
  Value levels =
      emitCast(e, add(matrix.lowest), ScalarType::I32, ScalarType::F32);
  return e.emit<arith::MulFOp>(
      levels,
      matrix.loadScales(panel, block, vector * matrix.lanes, matrix.lanes));
}

Index PackedProduct::locateUnpacked(const Index &part, const Index &step,
                                    int64_t vector) const {
  return (part * getSteps() + step) * (tileVectors * getWeightLanes()) +
         vector * getWeightLanes();
}

void PackedProduct::unpackPanel(const Index &panel) {
  matrix.forEachBlock({}, [&](const MatrixBlock &block, ValueRange) {
    e.loop(0, block.chunks, 1, [&](const Index &chunk) {
      Index start = matrix.locate(panel, block, chunk);
      for (int64_t step : llvm::seq(dot.getStepsPerChunk()))
        for (int64_t vector : llvm::seq(kVectors))
          e.store(
              unpack(panel, block, start, step, vector), unpacked,
              locateUnpacked(
                  vector / tileVectors,
                  (block.firstChunk + chunk) * dot.getStepsPerChunk() + step,
                  vector % tileVectors),
              getWeightLanes());
    });
    return Values();
  });
}

/// `step` counts through the panel.
Values PackedProduct::emitStep(const PackedTile &tile, const Index &step,
                               ArrayRef<Value> weights, Values sums,
                               bool narrow) {
  for (int64_t row : llvm::seq(std::ssize(sums) / tileVectors)) {
    Value factors =
        row < tileRows
            ? emitBroadcastGroup(e, operands,
                                 tile.top * getRowSize() + step * dot.group +
                                     row * getRowSize(),
                                 dot.group, matrix.lanes)
            : e.getInt(weights.front().getType(), dot.zeroPoint - dot.shift);
    for (auto [vector, weight] : llvm::enumerate(weights)) {
      Value &sum = sums[row * tileVectors + vector];
      sum = dot.emitStep(e, sum, factors, weight, narrow);
    }
  }
  return sums;
}

Values PackedProduct::emitPackedChunk(const PackedTile &tile,
                                      const MatrixBlock &block,
                                      const Index &chunk, Values sums,
                                      bool narrow) {
  Index start = matrix.locate(tile.panel, block, chunk);
  e.prefetchAhead(
      matrix.words, start,
      llvm::divideCeilSigned(matrix.getPanelWords(), matrix.getChunks()));
  int64_t steps = dot.getStepsPerChunk();
  for (int64_t step : llvm::seq(steps)) {
    Values weights;
    for (int64_t vector : llvm::seq(tileVectors))
      weights.push_back(unpack(tile.panel, block, start, step, vector));
    sums = emitStep(tile, (block.firstChunk + chunk) * steps + step, weights,
                    sums, narrow);
  }
  return sums;
}

Values PackedProduct::emitUnpackedStep(const PackedTile &tile,
                                       const Index &step, ValueRange sums,
                                       bool narrow) {
  // The tiles of a panel share out the fetching of the next one.
  int64_t stride = llvm::divideCeilSigned(
      matrix.getPanelWords(), getSteps() * getParts() * (bandRows / tileRows));
  Index next = (tile.panel + 1) * matrix.getPanelWords() +
               (tile.number * getSteps() + step) * stride;
  for (int64_t line = 0; line < stride; line += kLineWords)
    memref::PrefetchOp::create(e, matrix.words.memref,
                               e.materialize(next + line), /*isWrite=*/false,
                               /*localityHint=*/2, /*isDataCache=*/true);
  Values weights;
  for (int64_t vector : llvm::seq(tileVectors))
    weights.push_back(e.load(unpacked, locateUnpacked(tile.part, step, vector),
                             getWeightLanes()));
  return emitStep(tile, step, weights, sums, narrow);
}

/// Adds the products of a block to `initial`, in 16 bits for as long as that
/// holds them.
Values PackedProduct::emitChunks(const PackedTile &tile,
                                 const MatrixBlock &block, ValueRange initial) {
  auto walk = [&](const Index &first, int64_t count, ValueRange sums,
                  bool narrow) {
    if (!unpacksPanels)
      return e.loop(0, count, 1, sums, [&](const Index &chunk, ValueRange in) {
        return emitPackedChunk(tile, block, first + chunk, in, narrow);
      });
    // LLVM would regroup the sums of several steps, and run out of registers.
    int64_t steps = dot.getStepsPerChunk();
    Index start = (block.firstChunk + first) * steps;
    return e.loop(0, count * steps, 1, sums,
                  [&](const Index &step, ValueRange in) {
                    return emitUnpackedStep(tile, start + step, in, narrow);
                  });
  };
  int64_t burst =
      std::min(block.chunks, dot.narrowSteps / dot.getStepsPerChunk());
  if (burst == 0)
    return walk(0, block.chunks, initial, /*narrow=*/false);

  auto emitBurst = [&](const Index &first, int64_t count, ValueRange sums) {
    Values zeros(sums.size(),
                 emitConstant(e, ScalarType::I16, 2 * matrix.lanes, 0));
    Values next = walk(first, count, zeros, /*narrow=*/true);
    for (auto [narrowSum, sum] : llvm::zip_equal(next, sums))
      narrowSum = dot.instruction->emitWiden(e, sum, narrowSum);
    return next;
  };
  int64_t whole = block.chunks / burst * burst;
  Values sums =
      e.loop(0, whole, burst, initial, [&](const Index &first, ValueRange in) {
        return emitBurst(first, burst, in);
      });
  return whole < block.chunks ? emitBurst(whole, block.chunks - whole, sums)
                              : sums;
}

Values PackedProduct::emitBlock(const PackedTile &tile,
                                const MatrixBlock &block, ValueRange totals) {
  if (dot.isFloat())
    return emitChunks(tile, block, totals);
  Values sums =
      emitChunks(tile, block,
                 Values(totals.size() + (dot.hasZeroRow() ? tileVectors : 0),
                        emitConstant(e, ScalarType::I32, matrix.lanes, 0)));
  Values next;
  for (int64_t row : llvm::seq(tileRows)) {
    Value term =
        e.splat(e.load(rowTerms,
                       (tile.top + row) * matrix.getBlocks() + block.number, 1),
                matrix.lanes);
    for (int64_t vector : llvm::seq(tileVectors)) {
      Value sum = e.emit<arith::AddIOp>(sums[next.size()], term);
      if (dot.hasZeroRow())
        sum = e.emit<arith::SubIOp>(sum, sums[totals.size() + vector]);
      if (resultType == ScalarType::F32) {
        Value scales = matrix.loadScales(
            tile.panel, block,
            (tile.part * tileVectors + vector) * matrix.lanes, matrix.lanes);
        Value scaled = e.emit<arith::MulFOp>(
            emitCast(e, sum, ScalarType::I32, resultType), scales);
        sum = e.emit<arith::AddFOp>(totals[next.size()], scaled);
      }
      next.push_back(sum);
    }
  }
  return next;
}

/// Only the first `count` rows of the tile exist, from `firstRow` on.
void PackedProduct::emitTile(const PackedTile &tile, const Index &firstRow,
                             const Index &count) {
  Values totals =
      matrix.forEachBlock(Values(tileRows * tileVectors,
                                 emitConstant(e, resultType, matrix.lanes, 0)),
                          [&](const MatrixBlock &block, ValueRange in) {
                            return emitBlock(tile, block, in);
                          });
  for (auto [index, total] : llvm::enumerate(totals))
    e.store(total, parked, int64_t(index) * matrix.lanes, matrix.lanes);

  int64_t width = tileVectors * matrix.lanes;
  Index number = tile.panel * getParts() + tile.part;
  auto finish = [&](const Lanes &lanes) {
    if (lanes.active == 0)
      return;
    e.loop(0, count, 1, [&](const Index &row) {
      epilogue.store(e.load(parked, row * width, width), firstRow + row,
                     number * width, lanes);
    });
  };
  e.branch(
      e.isWithin(number, matrix.columns / width), [&] { finish(width); },
      [&] { finish({width, matrix.columns % width}); });
}

void PackedProduct::emit() {
  SmallVector<Index> grid = {rows.ceilDiv(bandRows), matrix.getPanels()};
  Index work = (rows + 1) * (matrix.getPanels() * kVectors * getSteps());
  program.launch(op, getProduct(grid), work, [&](Index begin, Index end) {
    Type operand = getStorageType(e.getContext(), dot.operand);
    operands = e.allocateScratch(operand, bandRows * getRowSize());
    rowTerms = e.allocateScratch(e.getI32Type(), bandRows * matrix.getBlocks());
    parked = e.allocateScratch(getStorageType(e.getContext(), resultType),
                               tileRows * tileVectors * matrix.lanes);
    if (unpacksPanels)
      unpacked =
          e.allocateScratch(operand, getRowSize() * matrix.getPanelWidth());
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, grid);
      Index firstRow = at[0] * bandRows, panel = at[1];
      Index count = (rows - firstRow).min(bandRows);
      Index tiles = count.ceilDiv(tileRows);
      // A thread's later panels of a band find its rows packed. The last row is
      // repeated to fill the last tile.
      e.branch(e.isWithin(panel.min(task - begin), 1), [&] {
        e.loop(0, tiles * tileRows, 1, [&](const Index &place) {
          packRow(firstRow + place.min(count - 1), place);
        });
      });
      if (!unpacksPanels)
        return e.loop(0, rows.isStatic() ? 1 : count, 1, [&](const Index &top) {
          emitTile({panel, 0, top, 0}, firstRow + top,
                   rows.isStatic() ? count : 1);
        });

      unpackPanel(panel);
      int64_t allParts =
          llvm::divideCeilSigned(matrix.columns, tileVectors * matrix.lanes);
      Index parts = (Index(allParts) - panel * getParts()).min(getParts());
      e.loop(0, parts, 1, [&](const Index &part) {
        e.loop(0, tiles, 1, [&](const Index &tile) {
          Index top = tile * tileRows;
          emitTile({panel, part, top, part * tiles + tile}, firstRow + top,
                   (count - top).min(tileRows));
        });
      });
    });
  });
}

static Index countRows(Program &program, Operation *op) {
  return getProduct(ArrayRef(program.getSizes(op->getOperand(0))).drop_back());
}

/// With an open number of rows there are two kernels on the same weights, so
/// that one model serves a prompt and each further token.
static void emitProduct(Program &program, const Step &step,
                        const PackedMatrix &matrix, bool prefersGemm) {
  auto [few, many] =
      splitRows(program.e, countRows(program, step.anchor), kFewRows);
  if (few != 0)
    PackedProduct(program, step, matrix, few, /*areFew=*/true).emit();
  if (many != 0 && !(prefersGemm && tryEmitGemm(program, step, matrix, many)))
    PackedProduct(program, step, matrix, many, /*areFew=*/false).emit();
}

void qat::emitBlockMatMul(Program &program, const Step &step) {
  auto op = cast<BlockMatMulOp>(step.anchor);
  PackedMatrix matrix(program, op.getLevels(), op.getScales(),
                      int64_t(op.getBlockSize()));
  emitProduct(program, step, matrix, /*prefersGemm=*/false);
}

bool qat::tryEmitPackedMatMul(Program &program, const Step &step) {
  auto op = cast<MatMulOp>(step.anchor);
  Value weights = op.getRhs();
  if (!weights.getDefiningOp<ConstantOp>() ||
      !isLevelMatrix(getRankedType(weights)) ||
      getScalarTypeOf(op) != ScalarType::I32)
    return false;
  const TargetInfo &target = program.e.target;
  Index rows = countRows(program, op);
  bool isStreamed = (!rows.isStatic() || rows.getStatic() <= kFewRows) &&
                    target.vectorBytes &&
                    !target.instructions->getDotInstructions().empty();
  bool isLarge =
      getRankedType(weights).getNumElements() >= kLeastStreamedWeights;
  // The general kernel lays the weights out anew for each product.
  bool isShared = !weights.hasOneUse();
  if (!(isLarge && (isStreamed || isShared)) &&
      llvm::none_of(weights.getUsers(), llvm::IsaPred<LookupOp>))
    return false;
  emitProduct(program, step, PackedMatrix(program, weights),
              /*prefersGemm=*/true);
  return true;
}
