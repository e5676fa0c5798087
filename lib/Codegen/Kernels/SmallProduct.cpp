// Products and convolutions of levels on a microcontroller.
//
// There is no cache to block for, and little RAM. The kernel gathers the few
// rows of one tile, and takes all the weights past them, straight from flash.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/DotProduct.h"
#include "Kernels/WindowSides.h"
#include "qat/Dialect/BlockOps.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// The sizes of a product. Those of the weights are of one group.
struct ProductShape {
  std::optional<WindowSides> window;
  int64_t groups = 1;
  /// The rows come in runs, which no tile crosses.
  int64_t runs = 1;
  Index runLength;
  int64_t depth;
  int64_t columns;
};

/// A weight is a code of the tile's, plus the offset of its column.
struct TileChoice {
  Weights weights;
  TileLoop tile;
  SmallVector<int64_t> offsets;
};

class SmallProduct {
public:
  SmallProduct(Program &program, const Step &step, const ProductShape &shape,
               const TileChoice &choice);
  void emit();

private:
  Tensor packWeights(const Weights &weights, ArrayRef<int64_t> offsets) const;

  Value getPointer(const Buffer &buffer, const Index &offset);
  Type getChunkType(int64_t count);
  Value emitRepeated(Type chunk, int64_t element);
  void write(const Index &destination, int64_t count,
             function_ref<Value(Index, Type)> getChunk);
  void copy(const Index &source, const Index &destination, int64_t count);
  void pad(const Index &destination, int64_t count);
  void gatherPatch(const Index &start, const Index &row,
                   const Index &destination);
  std::array<Value, 2> loadPairs(const Buffer &source, const Index &position);
  void makePairs(const Buffer &source, const Index &start);
  Index prepareOperands(const Index &group, const Index &top);

  Emitter::Values multiply(const Index &operands, const Index &position,
                           int64_t count);
  void emitTile(const Index &operands, ArrayRef<Value> rowSums,
                const Index &top, const Index &column, int64_t count);

  Program &program;
  Emitter &e;
  Operation *op;
  Sweep sweep;
  ProductShape shape;
  TileLoop tile;
  ScalarType accumulator;
  int64_t pixelStride;
  int64_t paddedDepth;
  /// What the weights of one column take.
  int64_t columnBytes;
  /// An operand is the stored input less this: 0, or what flips the top bit.
  int64_t shift;
  int64_t zeroPoint;
  /// Unless all offsets are 0, the codes start with a column of ones, which
  /// gives the sum of each row.
  bool sumsRows;
  int64_t commonOffset;
  std::optional<Buffer> offsetsByColumn, corrections;
  bool gathers;
  Buffer input, codes, patches, pairs;
  Epilogue epilogue;
};
} // namespace

/// Whether `type` holds the levels, and the zero point that padding stands for.
static bool holds(ScalarType type, quant::UniformQuantizedType levels) {
  auto bits = unsigned(8 * getByteSize(type));
  return llvm::all_of(std::array{levels.getStorageTypeMin(),
                                 levels.getStorageTypeMax(),
                                 levels.getZeroPoint()},
                      [&](int64_t level) {
                        return isUnsigned(type) ? llvm::isUIntN(bits, level)
                                                : llvm::isIntN(bits, level);
                      });
}

SmallProduct::SmallProduct(Program &program, const Step &step,
                           const ProductShape &shape, const TileChoice &choice)
    : program(program), e(program.e), op(step.anchor), sweep(step.sweep),
      shape(shape), tile(choice.tile),
      accumulator(getScalarTypeOf(op->getResult(0))),
      pixelStride(getShape(op->getOperand(0)).back()),
      paddedDepth(int64_t(llvm::alignTo(shape.depth, tile.getStepDepth()))),
      columnBytes(paddedDepth / tile.getStepDepth() * tile.group),
      sumsRows(
          llvm::any_of(choice.offsets, [](int64_t by) { return by != 0; })),
      commonOffset(choice.offsets.front()),
      input(program.getBuffer(op->getOperand(0))), epilogue(program, step) {
  assert(tile.rows <= TileLoop::kMostRows && "overlaps are planned for fewer");
  const Weights &weights = choice.weights;
  ArrayRef<int64_t> offsets = choice.offsets;
  auto levels = cast<quant::UniformQuantizedType>(
      getElementTypeOrSelf(op->getOperand(0)));
  zeroPoint = levels.getZeroPoint();
  int64_t lowest = llvm::minIntN(8 * input.getElementBytes());
  shift = holds(tile.operand, levels) ? 0
          : levels.isSigned()         ? lowest
                                      : -lowest;
  gathers = shape.window || shape.groups != 1 || shift != 0 ||
            paddedDepth != shape.depth;

  // Packed matrices have keys that are not negative.
  int64_t layout = -((shape.groups * 32 + tile.group) * 16 + tile.columns);
  codes = program.getSharedConstant({op->getOperand(1), nullptr, layout}, [&] {
    return packWeights(weights, offsets);
  });
  if (!llvm::all_equal(offsets))
    offsetsByColumn = program.addConstant(
        Tensor::fromInts(std::ssize(offsets), offsets, accumulator));
  DotProduct dot;
  dot.accumulator = accumulator;
  dot.shift = shift;
  dot.zeroPoint = zeroPoint;
  if (Tensor sums = dot.getCorrections(weights))
    corrections = program.addConstant(sums);
}

Tensor SmallProduct::packWeights(const Weights &weights,
                                 ArrayRef<int64_t> offsets) const {
  Tensor packed(ScalarType::I8, (sumsRows + weights.columns) * columnBytes);
  uint8_t *panel = packed.getMutableValues<uint8_t>().data();
  auto addPanel = [&](int64_t count,
                      function_ref<int64_t(int64_t, int64_t)> getCode) {
    int64_t stepDepth = tile.getStepDepth();
    for (int64_t k = 0; k < shape.depth; ++k)
      for (int64_t column = 0; column < count; ++column) {
        int64_t code = getCode(k, column);
        if (tile.nibbles)
          code = (code & 15) << (k % stepDepth / tile.group * 4);
        panel[(k / stepDepth * count + column) * tile.group + k % tile.group] |=
            uint8_t(code);
      }
    panel += count * columnBytes;
  };
  if (sumsRows)
    addPanel(1, [](int64_t, int64_t) { return 1; });
  const int32_t *values = weights.values.getValues<int32_t>().data();
  for (int64_t first = 0; first < weights.columns;) {
    int64_t count =
        std::min(tile.columns, shape.columns - first % shape.columns);
    addPanel(count, [&](int64_t k, int64_t column) {
      return values[k * weights.columns + first + column] -
             offsets[first + column];
    });
    first += count;
  }
  return packed;
}

// Gathering. Elements move in words, which their memref cannot express.

Value SmallProduct::getPointer(const Buffer &buffer, const Index &offset) {
  auto toWord = [&](const Index &index) {
    return e.emit<arith::IndexCastOp>(e.getIntegerType(e.target.getSizeBits()),
                                      e.materialize(index));
  };
  auto type = LLVM::LLVMPointerType::get(e.getContext());
  Value start = e.emit<LLVM::IntToPtrOp>(type, toWord(e.getAddress(buffer, 0)));
  return e.emit<LLVM::GEPOp>(type, buffer.getElementType(), start,
                             ValueRange{toWord(offset)});
}

Type SmallProduct::getChunkType(int64_t count) {
  int64_t bytes = count * input.getElementBytes();
  return bytes > 4 ? e.getVectorType(input.getElementType(), count)
                   : e.getIntegerType(8 * bytes);
}

Value SmallProduct::emitRepeated(Type chunk, int64_t element) {
  return e.getInt(chunk, input.getElementBytes() == 1
                             ? (element & 0xff) * 0x01010101
                             : (element & 0xffff) * 0x00010001);
}

/// Covers `count` elements with chunks, of which the last may overlap another.
void SmallProduct::write(const Index &destination, int64_t count,
                         function_ref<Value(Index, Type)> getChunk) {
  constexpr int64_t kUnrolled = 4;
  int64_t most =
      std::max<int64_t>(4, e.target.vectorBytes) / input.getElementBytes();
  auto length = int64_t(llvm::bit_floor<uint64_t>(std::min(count, most)));
  auto put = [&](const Index &position) {
    Value chunk = getChunk(position, getChunkType(length));
    LLVM::StoreOp::create(e, chunk, getPointer(patches, destination + position),
                          input.getElementBytes());
  };
  int64_t burst = kUnrolled * length, whole = count / burst * burst;
  e.loop(0, whole, burst, [&](const Index &first) {
    for (int64_t position = 0; position < burst; position += length)
      put(first + position);
  });
  for (int64_t position = whole; position < count; position += length)
    put(std::min(position, count - length));
}

void SmallProduct::copy(const Index &source, const Index &destination,
                        int64_t count) {
  write(destination, count, [&](const Index &position, Type type) {
    Value chunk = e.emit<LLVM::LoadOp>(
        type, getPointer(input, source + position), input.getElementBytes());
    return e.createOrFold<arith::XOrIOp>(chunk, emitRepeated(type, shift));
  });
}

void SmallProduct::pad(const Index &destination, int64_t count) {
  write(destination, count, [&](const Index &, Type type) {
    return emitRepeated(type, zeroPoint - shift);
  });
}

void SmallProduct::gatherPatch(const Index &start, const Index &row,
                               const Index &destination) {
  const WindowSide &vertical = (*shape.window)[0];
  const WindowSide &horizontal = (*shape.window)[1];
  int64_t channels = pixelStride / shape.groups;
  int64_t run = horizontal.taps * channels;
  SmallVector<Index> at =
      e.delinearize(row, {program.getSizes(op->getOperand(0)).front(),
                          vertical.output, horizontal.output});
  Index top = at[1] * vertical.stride - vertical.padBefore;
  Index left = at[2] * horizontal.stride - horizontal.padBefore;
  Index corner =
      start +
      ((at[0] * vertical.input + top) * horizontal.input + left) * pixelStride;
  Value isOneRun = e.both(
      e.getInt(e.getI1Type(), horizontal.dilation == 1 && shape.groups == 1),
      emitIsInside(e, horizontal, left, horizontal.getReach()));

  e.loop(0, vertical.taps, 1, [&](const Index &tapRow) {
    Index down = tapRow * vertical.dilation;
    Index from = corner + down * (horizontal.input * pixelStride);
    Index to = destination + tapRow * run;
    auto copyByTaps = [&] {
      e.loop(0, horizontal.taps, 1, [&](const Index &tap) {
        Index across = tap * horizontal.dilation;
        Index target = to + tap * channels;
        e.branch(
            emitIsInside(e, horizontal, left + across, 1),
            [&] { copy(from + across * pixelStride, target, channels); },
            [&] { pad(target, channels); });
      });
    };
    e.branch(
        emitIsInside(e, vertical, top + down, 1),
        [&] { e.branch(isOneRun, [&] { copy(from, to, run); }, copyByTaps); },
        [&] { pad(to, run); });
  });
}

/// Of the operands `a b c d` from `position` on, the words `a c` and `b d`.
std::array<Value, 2> SmallProduct::loadPairs(const Buffer &source,
                                             const Index &position) {
  Type i32 = e.getI32Type();
  auto load = [&](int64_t next) {
    return e.emit<LLVM::LoadOp>(i32, getPointer(source, position + next),
                                source.getElementBytes());
  };
  auto mask = [&](Value word, int64_t bits) {
    return e.emit<arith::AndIOp>(word, e.getInt(i32, bits));
  };
  auto lower = [&](Value word, int64_t bits) {
    return e.emit<arith::ShRUIOp>(word, e.getInt(i32, bits));
  };
  Value first = load(0);
  if (source.getElementBytes() == 1)
    return {mask(first, 0x00ff00ff), mask(lower(first, 8), 0x00ff00ff)};
  Value second = load(2);
  Value raised = e.emit<arith::ShLIOp>(second, e.getInt(i32, 16));
  return {e.emit<arith::OrIOp>(mask(first, 0xffff), raised),
          e.emit<arith::OrIOp>(lower(first, 16), mask(second, 0xffff0000))};
}

/// Lays out the rows of a tile that `takesPairs`.
void SmallProduct::makePairs(const Buffer &source, const Index &start) {
  auto takeFour = [&](const Index &position) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      std::array<Value, 2> words =
          loadPairs(source, start + position + row * paddedDepth);
      for (int64_t half : {0, 1}) {
        Index place = position * tile.rows + 2 * (half * tile.rows + row);
        LLVM::StoreOp::create(e, words[half], getPointer(pairs, place),
                              /*alignment=*/4);
      }
    }
  };
  int64_t whole = paddedDepth / 8 * 8;
  e.loop(0, whole, 8, [&](const Index &position) {
    takeFour(position);
    takeFour(position + 4);
  });
  if (whole < paddedDepth)
    takeFour(whole);
}

/// Gives the address of the operands of the tiles whose first row is `top`.
Index SmallProduct::prepareOperands(const Index &group, const Index &top) {
  Index start = group * (pixelStride / shape.groups);
  if (gathers)
    e.loop(0, tile.rows, 1, [&](const Index &offset) {
      Index row = top + offset;
      if (shape.window)
        gatherPatch(start, row, offset * paddedDepth);
      else
        copy(start + row * pixelStride, offset * paddedDepth, shape.depth);
    });
  const Buffer &source = gathers ? patches : input;
  Index first = gathers ? 0 : top * pixelStride;
  if (!tile.takesPairs)
    return e.getAddress(source, first);
  makePairs(source, first);
  return e.getAddress(pairs, 0);
}

// Products.

/// The sums with `count` columns of codes, from the one at `position`.
Emitter::Values SmallProduct::multiply(const Index &operands,
                                       const Index &position, int64_t count) {
  TileLoop part = tile;
  part.columns = count;
  auto sum = [&](const Index &first, int64_t depth) {
    int64_t stride = tile.takesPairs ? 2 * tile.rows : input.getElementBytes();
    Index weights = position * columnBytes +
                    first / tile.getStepDepth() * (count * tile.group);
    return e.instructions.emitTileLoop(
        e, part, e.materialize(operands + first * stride),
        e.materialize(e.getAddress(codes, weights)), depth, paddedDepth);
  };
  if (accumulator == ScalarType::I32)
    return sum(0, paddedDepth);

  // So many products of any operand and code fit the tile's 32 bits.
  constexpr int64_t kSafeDepth = 128;
  auto add = [&](ValueRange totals, const Index &first, int64_t depth) {
    Emitter::Values sums = sum(first, depth);
    for (auto [own, total] : llvm::zip_equal(sums, totals))
      own =
          e.emit<arith::AddIOp>(total, e.resize(own, 64, /*isUnsigned=*/false));
    return sums;
  };
  int64_t whole = paddedDepth / kSafeDepth * kSafeDepth;
  Emitter::Values zeros(tile.rows * count, e.getInt(e.getI64Type(), 0));
  Emitter::Values totals = e.loop(0, whole, kSafeDepth, zeros,
                                  [&](const Index &first, ValueRange before) {
                                    return add(before, first, kSafeDepth);
                                  });
  return whole < paddedDepth ? add(totals, whole, paddedDepth - whole) : totals;
}

void SmallProduct::emitTile(const Index &operands, ArrayRef<Value> rowSums,
                            const Index &top, const Index &column,
                            int64_t count) {
  Emitter::Values sums = multiply(operands, column + sumsRows, count);
  int64_t width = e.target.getLanes();
  Type type = e.getVectorType(sums.front().getType(), width);
  Emitter::Values registers;
  for (int64_t row = 0; row < tile.rows; ++row)
    for (int64_t first = 0; first < count; first += width) {
      Lanes lanes(width, std::min(width, count - first));
      Index at = column + first;
      auto own = llvm::to_vector(
          ArrayRef(sums).slice(row * count + first, lanes.active.getStatic()));
      own.resize(width, Value(own.back()));
      Value sum =
          width == 1 ? own.front() : e.emit<vector::FromElementsOp>(type, own);
      if (corrections)
        sum = e.emit<arith::AddIOp>(sum, e.load(*corrections, at, lanes));
      if (sumsRows) {
        Value offsets = offsetsByColumn ? e.load(*offsetsByColumn, at, lanes)
                                        : e.getInt(type, commonOffset);
        sum = e.emit<arith::AddIOp>(
            sum, e.emit<arith::MulIOp>(e.splat(rowSums[row], width), offsets));
      }
      registers.push_back(sum);
    }
  epilogue.storeTile(registers, top, column, count);
}

void SmallProduct::emit() {
  int64_t whole = shape.columns / tile.columns * tile.columns;
  Index tiles = shape.runLength.ceilDiv(tile.rows);
  Index tasks = tiles * (shape.runs * shape.groups);
  Index work = tasks * (shape.depth * shape.columns);
  program.launch(op, tasks, work, [&](const Index &begin, const Index &end) {
    int64_t size = tile.rows * paddedDepth;
    if (gathers)
      patches = e.allocateScratch(input.getElementType(), size);
    if (tile.takesPairs)
      pairs = e.allocateScratch(e.getI16Type(), size);
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at =
          e.delinearize(sweep.isBackward ? tasks - 1 - task : task,
                        {shape.runs, tiles, shape.groups});
      // The last tile repeats rows of the one before it.
      Index top = at[1] * tile.rows;
      if (shape.runLength % tile.rows != 0)
        top = top.min(shape.runLength - tile.rows);
      top = top + at[0] * shape.runLength;
      if (sweep.resultRing)
        epilogue.moveRows((at[0] % sweep.resultRing - at[0]) * shape.runLength);
      Index operands = prepareOperands(at[2], top);
      Emitter::Values rowSums;
      if (sumsRows)
        rowSums = multiply(operands, 0, 1);
      Index first = at[2] * shape.columns;
      e.loop(0, whole, tile.columns, [&](const Index &column) {
        emitTile(operands, rowSums, top, first + column, tile.columns);
      });
      if (whole < shape.columns)
        emitTile(operands, rowSums, top, first + whole, shape.columns - whole);
    });
  });
}

static ProductShape readShape(Program &program, const Step &step) {
  Operation *op = step.anchor;
  ArrayRef<int64_t> weights = getShape(op->getOperand(1));
  ProductShape shape;
  shape.depth = llvm::product_of(weights.drop_back());
  if (isa<Conv2DOp>(op)) {
    shape.groups = getShape(op->getOperand(0)).back() / weights[2];
    WindowSides sides = getWindowSides(program, op);
    if (llvm::any_of(sides, [](const WindowSide &axis) {
          return axis.taps != 1 || axis.stride != 1 || axis.isPadded();
        }))
      shape.window = sides;
  }
  SmallVector<Index> sizes = program.getSizes(op->getResult(0));
  if (step.sweep.resultRing) {
    shape.runs = sizes[1].getStatic();
    shape.runLength = sizes[2];
  } else {
    shape.runLength = getProduct(ArrayRef(sizes).drop_back());
  }
  shape.columns = weights.back() / shape.groups;
  return shape;
}

/// What to take from each column of weights so that it fits the codes of
/// `tile`: the same from all if possible, and best nothing. Empty if they span
/// too many levels.
static SmallVector<int64_t> findOffsets(const Weights &weights,
                                        const TileLoop &tile) {
  unsigned bits = tile.nibbles ? 4 : 8;
  int64_t lowestCode = tile.hasSignedCodes ? llvm::minIntN(bits) : 0;
  int64_t lowest = weights.fit(bits) ? llvm::minIntN(bits) : weights.lowest;
  SmallVector<int64_t> offsets(weights.columns, lowest - lowestCode);
  if (llvm::isUIntN(bits, weights.highest - lowest))
    return offsets;

  const int32_t *values = weights.values.getValues<int32_t>().data();
  for (auto [column, offset] : llvm::enumerate(offsets)) {
    int64_t low = INT32_MAX, high = INT32_MIN;
    for (int64_t k = 0; k < weights.depth; ++k) {
      int64_t value = values[k * weights.columns + int64_t(column)];
      low = std::min(low, value);
      high = std::max(high, value);
    }
    if (!llvm::isUIntN(bits, high - low))
      return {};
    offset = low - lowestCode;
  }
  return offsets;
}

/// Null unless `op` multiplies levels by one constant matrix of static depth.
static std::optional<TileChoice>
chooseTile(Operation *op, const TargetInfo &target, int64_t rows) {
  Value data = op->getOperand(0), matrix = op->getOperand(1);
  auto levels =
      dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(data));
  if (!target.hasLittleMemory || !levels)
    return std::nullopt;
  ScalarType stored = getScalarTypeOf(data);
  if (getByteSize(stored) > 2 || !holds(stored, levels) ||
      !matrix.getDefiningOp<ConstantOp>() ||
      llvm::any_of(matrix.getUsers(), llvm::IsaPred<LookupOp>))
    return std::nullopt;
  int64_t depth = llvm::product_of(getShape(matrix).drop_back());
  int64_t channels = getShape(data).back();
  if (depth == 0 || ShapedType::isDynamic(channels) ||
      (isa<MatMulOp>(op) && depth != channels))
    return std::nullopt;

  Weights weights = *Weights::read(matrix, depth, getShape(matrix).back());
  for (bool nibbles : {true, false}) {
    std::optional<TileLoop> tile = target.instructions->getTileLoop(
        rows, depth, getByteSize(stored) == 2, nibbles);
    if (!tile)
      break;
    if (SmallVector<int64_t> offsets = findOffsets(weights, *tile);
        !offsets.empty())
      return TileChoice{std::move(weights), *tile, std::move(offsets)};
  }
  return std::nullopt;
}

bool qat::isSmallProduct(Operation *op, const TargetInfo &target) {
  return chooseTile(op, target, /*rows=*/1).has_value();
}

bool qat::tryEmitSmallProduct(Program &program, const Step &step) {
  ArrayRef<int64_t> rows = getShape(step.anchor->getResult(0)).drop_back();
  if (step.sweep.resultRing)
    rows = rows.take_back();
  std::optional<TileChoice> choice =
      chooseTile(step.anchor, program.e.target,
                 ShapedType::isDynamicShape(rows) ? 1 : llvm::product_of(rows));
  if (choice)
    SmallProduct(program, step, readShape(program, step), *choice).emit();
  return choice.has_value();
}
