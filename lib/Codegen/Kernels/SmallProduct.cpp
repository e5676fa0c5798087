// Products and convolutions of 8-bit levels on a microcontroller.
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
  Index rows;
  int64_t depth;
  int64_t columns;
};

class SmallProduct {
public:
  SmallProduct(Program &program, const Step &step, const ProductShape &shape,
               const Weights &weights, const TileLoop &tile,
               ArrayRef<int64_t> offsets);
  void emit();

private:
  Tensor packWeights(const Weights &weights, ArrayRef<int64_t> offsets) const;

  Value getPointer(const Buffer &buffer, const Index &offset);
  Type getChunkType(int64_t bytes);
  void write(const Index &destination, int64_t count,
             function_ref<Value(Index, Type)> getChunk);
  void copy(const Index &source, const Index &destination, int64_t count);
  void pad(const Index &destination, int64_t count);
  void gatherPatch(const Index &start, const Index &row,
                   const Index &destination);
  void widen(const Buffer &source, const Index &start);
  Value prepareOperands(const Index &group, const Index &top);

  Emitter::Values multiply(Value operands, const Index &position,
                           int64_t count);
  void emitTile(Value operands, ArrayRef<Value> rowSums, const Index &top,
                const Index &column, int64_t count);

  Program &program;
  Emitter &e;
  Operation *op;
  ProductShape shape;
  TileLoop tile;
  int64_t pixelStride;
  int64_t paddedDepth;
  /// What the weights of one column take.
  int64_t columnBytes;
  /// An operand is the stored input less this: 0, or 128 of either sign.
  int64_t shift;
  int64_t zeroPoint;
  /// A weight is its code plus an offset. Unless all offsets are 0, the codes
  /// start with a column of ones, which gives the sum of each row.
  bool sumsRows;
  int64_t commonOffset;
  std::optional<Buffer> offsetsByColumn, corrections;
  bool gathers;
  Buffer input, codes, patches, widened;
  Epilogue epilogue;
};
} // namespace

SmallProduct::SmallProduct(Program &program, const Step &step,
                           const ProductShape &shape, const Weights &weights,
                           const TileLoop &tile, ArrayRef<int64_t> offsets)
    : program(program), e(program.e), op(step.anchor), shape(shape), tile(tile),
      pixelStride(getShape(op->getOperand(0)).back()),
      paddedDepth(int64_t(llvm::alignTo(shape.depth, tile.getStepDepth()))),
      columnBytes(paddedDepth / tile.getStepDepth() * tile.group),
      sumsRows(llvm::any_of(offsets, [](int64_t by) { return by != 0; })),
      commonOffset(offsets.front()),
      input(program.getBuffer(op->getOperand(0))), epilogue(program, step) {
  Value data = op->getOperand(0);
  zeroPoint = cast<quant::UniformQuantizedType>(getElementTypeOrSelf(data))
                  .getZeroPoint();
  shift = (isUnsigned(getScalarTypeOf(data)) ? 0 : INT8_MIN) -
          (tile.operand == ScalarType::I8 ? INT8_MIN : 0);
  gathers = shape.window || shape.groups != 1 || shift != 0 ||
            paddedDepth != shape.depth;

  // Packed matrices have keys that are not negative.
  int64_t layout = -(shape.groups * 16 + tile.columns);
  codes = program.getSharedConstant({op->getOperand(1), nullptr, layout}, [&] {
    return packWeights(weights, offsets);
  });
  if (!llvm::all_equal(offsets))
    offsetsByColumn =
        program.addConstant(Tensor::fromInts(std::ssize(offsets), offsets));
  DotProduct dot;
  dot.accumulator = ScalarType::I32;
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

// Gathering. Bytes move in words, which a memref of bytes cannot express.

Value SmallProduct::getPointer(const Buffer &buffer, const Index &offset) {
  auto toWord = [&](const Index &index) {
    return e.emit<arith::IndexCastOp>(e.getIntegerType(e.target.getSizeBits()),
                                      e.materialize(index));
  };
  auto type = LLVM::LLVMPointerType::get(e.getContext());
  Value start = e.emit<LLVM::IntToPtrOp>(type, toWord(e.getAddress(buffer, 0)));
  return e.emit<LLVM::GEPOp>(type, e.getI8Type(), start,
                             ValueRange{toWord(offset)});
}

Type SmallProduct::getChunkType(int64_t bytes) {
  return bytes > 4 ? e.getVectorType(e.getI8Type(), bytes)
                   : e.getIntegerType(8 * bytes);
}

static Value emitRepeatedByte(Emitter &e, Type chunk, int64_t byte) {
  return e.getInt(chunk, (byte & 0xff) * 0x01010101);
}

/// Covers `count` bytes with chunks, of which the last may overlap another.
void SmallProduct::write(const Index &destination, int64_t count,
                         function_ref<Value(Index, Type)> getChunk) {
  constexpr int64_t kUnrolled = 4;
  auto bytes = int64_t(llvm::bit_floor<uint64_t>(
      std::min(count, std::max<int64_t>(4, e.target.vectorBytes))));
  auto put = [&](const Index &position) {
    Value chunk = getChunk(position, getChunkType(bytes));
    LLVM::StoreOp::create(e, chunk, getPointer(patches, destination + position),
                          /*alignment=*/1);
  };
  int64_t burst = kUnrolled * bytes, whole = count / burst * burst;
  e.loop(0, whole, burst, [&](const Index &first) {
    for (int64_t position = 0; position < burst; position += bytes)
      put(first + position);
  });
  for (int64_t position = whole; position < count; position += bytes)
    put(std::min(position, count - bytes));
}

void SmallProduct::copy(const Index &source, const Index &destination,
                        int64_t count) {
  write(destination, count, [&](const Index &position, Type type) {
    Value chunk = e.emit<LLVM::LoadOp>(
        type, getPointer(input, source + position), /*alignment=*/1);
    return e.createOrFold<arith::XOrIOp>(chunk,
                                         emitRepeatedByte(e, type, shift));
  });
}

void SmallProduct::pad(const Index &destination, int64_t count) {
  write(destination, count, [&](const Index &, Type type) {
    return emitRepeatedByte(e, type, zeroPoint - shift);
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

/// Lays out the rows of a tile as 16-bit operands.
void SmallProduct::widen(const Buffer &source, const Index &start) {
  Type i32 = e.getI32Type();
  auto widenWords = [&](const Index &position) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      Value word = e.emit<LLVM::LoadOp>(
          i32, getPointer(source, start + position + row * paddedDepth),
          /*alignment=*/1);
      for (int64_t half : {0, 1}) {
        Value pair = e.emit<arith::AndIOp>(
            e.createOrFold<arith::ShRUIOp>(word, e.getInt(i32, 8 * half)),
            e.getInt(i32, 0x00ff00ff));
        Index place = position * (2 * tile.rows) + 4 * (half * tile.rows + row);
        LLVM::StoreOp::create(e, pair, getPointer(widened, place),
                              /*alignment=*/4);
      }
    }
  };
  int64_t whole = paddedDepth / 8 * 8;
  e.loop(0, whole, 8, [&](const Index &position) {
    widenWords(position);
    widenWords(position + 4);
  });
  if (whole < paddedDepth)
    widenWords(whole);
}

/// Gives the address of the operands of the tiles whose first row is `top`.
Value SmallProduct::prepareOperands(const Index &group, const Index &top) {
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
  if (tile.operand != ScalarType::I16)
    return e.materialize(e.getAddress(source, first));
  widen(source, first);
  return e.materialize(e.getAddress(widened, 0));
}

// Products.

/// The sums with `count` columns of codes, from the one at `position`.
Emitter::Values SmallProduct::multiply(Value operands, const Index &position,
                                       int64_t count) {
  TileLoop part = tile;
  part.columns = count;
  Value weights = e.materialize(e.getAddress(codes, position * columnBytes));
  return e.instructions.emitTileLoop(e, part, operands, weights, paddedDepth);
}

void SmallProduct::emitTile(Value operands, ArrayRef<Value> rowSums,
                            const Index &top, const Index &column,
                            int64_t count) {
  Emitter::Values sums = multiply(operands, column + sumsRows, count);
  int64_t width = e.target.getLanes();
  Type type = e.getVectorType(e.getI32Type(), width);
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
  Index tiles = shape.rows.ceilDiv(tile.rows);
  Index tasks = tiles * shape.groups;
  Index work = tasks * (shape.depth * shape.columns);
  program.launch(op, tasks, work, [&](const Index &begin, const Index &end) {
    int64_t size = tile.rows * paddedDepth;
    if (gathers)
      patches = e.allocateScratch(e.getI8Type(), size);
    if (tile.operand == ScalarType::I16)
      widened = e.allocateScratch(e.getI8Type(), 2 * size);
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, {tiles, shape.groups});
      // The last tile repeats rows of the one before it.
      Index top = at[0] * tile.rows;
      if (shape.rows % tile.rows != 0)
        top = top.min(shape.rows - tile.rows);
      Value operands = prepareOperands(at[1], top);
      Emitter::Values rowSums;
      if (sumsRows)
        rowSums = multiply(operands, 0, 1);
      Index first = at[1] * shape.columns;
      e.loop(0, whole, tile.columns, [&](const Index &column) {
        emitTile(operands, rowSums, top, first + column, tile.columns);
      });
      if (whole < shape.columns)
        emitTile(operands, rowSums, top, first + whole, shape.columns - whole);
    });
  });
}

/// Null unless the weights are one matrix, with a static depth.
static std::optional<ProductShape> readShape(Program &program, Operation *op) {
  ArrayRef<int64_t> input = getShape(op->getOperand(0));
  ArrayRef<int64_t> weights = getShape(op->getOperand(1));
  ProductShape shape;
  shape.depth = llvm::product_of(weights.drop_back());
  if (isa<Conv2DOp>(op)) {
    if (ShapedType::isDynamic(input.back()) || shape.depth == 0)
      return std::nullopt;
    shape.groups = input.back() / weights[2];
    WindowSides sides = getWindowSides(program, op);
    if (llvm::any_of(sides, [](const WindowSide &axis) {
          return axis.taps != 1 || axis.stride != 1 || axis.isPadded();
        }))
      shape.window = sides;
  } else if (shape.depth != input.back() || shape.depth == 0) {
    return std::nullopt;
  }
  shape.rows =
      getProduct(ArrayRef(program.getSizes(op->getResult(0))).drop_back());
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

bool qat::tryEmitSmallProduct(Program &program, const Step &step) {
  Operation *op = step.anchor;
  const Emitter &e = program.e;
  Value data = op->getOperand(0), matrix = op->getOperand(1);
  auto levels =
      dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(data));
  // The zero point stands in for padding, so it must be a byte too.
  if (!e.target.hasLittleMemory || !levels ||
      getByteSize(getScalarTypeOf(data)) != 1 ||
      !llvm::isUInt<8>(levels.getZeroPoint() -
                       (levels.isSigned() ? INT8_MIN : 0)) ||
      getScalarTypeOf(op->getResult(0)) != ScalarType::I32 ||
      !matrix.getDefiningOp<ConstantOp>() ||
      llvm::any_of(matrix.getUsers(), llvm::IsaPred<LookupOp>))
    return false;
  std::optional<ProductShape> shape = readShape(program, op);
  if (!shape)
    return false;

  Weights weights =
      *Weights::read(matrix, shape->depth, shape->columns * shape->groups);
  int64_t rows = shape->rows.isStatic() ? shape->rows.getStatic() : 1;
  for (bool nibbles : {true, false}) {
    std::optional<TileLoop> tile =
        e.instructions.getTileLoop(rows, shape->depth, nibbles);
    if (!tile)
      return false;
    if (SmallVector<int64_t> offsets = findOffsets(weights, *tile);
        !offsets.empty()) {
      SmallProduct(program, step, *shape, weights, *tile, offsets).emit();
      return true;
    }
  }
  return false;
}
