// Depthwise convolution with a small filter.
//
// The kernel walks along an output row for one block of channels. It loads each
// input column once, interleaves its rows into the groups that the dot product
// takes, and adds it to every output that it belongs to.

#include "Kernels/Kernels.h"
#include "Kernels/WindowSides.h"

#include "Emit/Arithmetic.h"
#include "Kernels/DotProduct.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;

/// Beyond these the unrolled filter makes more code than it is worth.
static constexpr int64_t kMostTaps = 64;
static constexpr int64_t kMostRows = 8;

namespace {
/// One row of the filter's input: of the image, or of padding.
struct InputRow {
  Buffer pixels;
  /// Zero for padding.
  Index pixelStride;
};

/// What is fixed along the walk.
struct Walk {
  Index firstPixel;
  Index channel;
  Lanes lanes;
  int64_t vectors;
  SmallVector<InputRow> rows;
  Emitter::Values initial;
  /// The channel of each lane; empty for the natural order.
  ArrayRef<int64_t> order;
  /// By vector, column and row group, if the registers can hold them.
  Emitter::Values weights;
};

class DepthwiseKernel {
public:
  DepthwiseKernel(Program &program, const Step &step, const WindowSides &window,
                  const Weights &weights);
  void emit();

private:
  Tensor packWeights(const Weights &weights) const;
  void emitWalk(const Index &task, ArrayRef<Index> at, const Index &channel,
                int64_t count);
  Emitter::Values emitStride(const Walk &walk, const Index &position,
                             ValueRange pending, bool checked, bool stores);
  Value loadGroup(const Walk &walk, int64_t group, const Index &x,
                  bool checked);
  Value interleave(SmallVector<Value> rows, ArrayRef<int64_t> order);
  Value loadWeights(const Walk &walk, int64_t index);
  int64_t getPosition(int64_t channel) const;

  Program &program;
  Emitter &e;
  Operation *op;
  WindowSide vertical, horizontal;
  int64_t channels;
  DotProduct dot;
  int64_t width;
  int64_t paddedChannels;
  int64_t rowGroups;
  /// The columns loaded per output, and the outputs still open after that.
  int64_t newColumns;
  int64_t lag;
  int64_t blockVectors;
  /// The order of the lanes in whole blocks, if it is not the natural one.
  SmallVector<int64_t> blockOrder;
  Buffer filter, padding;
  std::optional<Buffer> corrections;
  Epilogue epilogue;
};
} // namespace

DepthwiseKernel::DepthwiseKernel(Program &program, const Step &step,
                                 const WindowSides &window,
                                 const Weights &weights)
    : program(program), e(program.e), op(step.anchor), vertical(window[0]),
      horizontal(window[1]), channels(weights.columns),
      dot(DotProduct::choose(e.target, op, weights)),
      width(dot.getLanes(e.target)),
      paddedChannels(llvm::alignTo(channels, width)),
      rowGroups(llvm::divideCeil(vertical.taps, dot.group)),
      epilogue(program, step) {
  bool overlaps = horizontal.dilation == 1 && horizontal.taps <= 7;
  newColumns =
      overlaps ? std::min(horizontal.stride, horizontal.taps) : horizontal.taps;
  lag = (horizontal.taps - 1) / newColumns;
  blockVectors = isFloat(dot.accumulator) ? 2 : 4;
  while (blockVectors > 1 &&
         (lag + 2) * blockVectors > e.target.vectorRegisters - 5)
    blockVectors /= 2;

  // Packs undo the order that interleaving within 128 bits leaves.
  if (e.instructions.shufflesWithin128Bits() && dot.group == 4 &&
      blockVectors * width == 64)
    for (int64_t lane = 0; lane < 64; ++lane)
      blockOrder.push_back(lane % 16 / 4 * 16 + lane / 16 * 4 + lane % 4);

  filter = program.addConstant(packWeights(weights));
  Tensor zeros(dot.input, blockVectors * width);
  for (int64_t index = 0; index < zeros.size(); ++index)
    zeros.setInt(index, dot.zeroPoint);
  padding = program.addConstant(zeros);
  if (Tensor sums = dot.getCorrections(weights)) {
    Tensor moved(sums.getType(), channels);
    for (int64_t channel = 0; channel < channels; ++channel)
      moved.setInt(getPosition(channel), sums.getInt(channel));
    corrections = program.addConstant(moved);
  }
}

/// Where a channel lies among the lanes of all blocks.
int64_t DepthwiseKernel::getPosition(int64_t channel) const {
  auto block = int64_t(blockOrder.size());
  if (block == 0 || channel >= channels / block * block)
    return channel;
  return channel - channel % block + blockOrder[channel % block];
}

/// Lays the filter out as `[channel vector][column][row group][lane][row]`.
Tensor DepthwiseKernel::packWeights(const Weights &weights) const {
  Tensor packed(dot.weight,
                {paddedChannels, horizontal.taps, rowGroups, dot.group});
  for (int64_t index = 0; index < weights.values.size(); ++index) {
    int64_t channel = getPosition(index % channels), tap = index / channels;
    int64_t row = tap / horizontal.taps, column = tap % horizontal.taps;
    int64_t vector = (channel / width * horizontal.taps + column) * rowGroups +
                     row / dot.group;
    packed.setFloat((vector * width + channel % width) * dot.group +
                        row % dot.group,
                    weights.values.getFloat(index));
  }
  return packed;
}

/// Interleaves four registers of bytes with two rounds of unpacking.
static Value interleaveWithin128Bits(Emitter &e, ArrayRef<Value> rows) {
  auto unpack = [&](Value first, Value second, int64_t half) {
    int64_t lanes = getLaneCount(first), run = lanes / 4;
    return e.shuffle(first, second, lanes, [&](int64_t lane) {
      return lane % 2 * lanes + lane / run * run +
             (half * run + lane % run) / 2;
    });
  };
  SmallVector<Value> quads;
  for (int64_t half : {0, 1}) {
    Value front = e.bitcast(unpack(rows[0], rows[1], half), e.getI16Type());
    Value back = e.bitcast(unpack(rows[2], rows[3], half), e.getI16Type());
    for (int64_t quarter : {0, 1})
      quads.push_back(e.bitcast(unpack(front, back, quarter), e.getI8Type()));
  }
  return e.concat(quads);
}

/// Lane `i * n + j` of the result is lane `i` of row `j`. A missing row has
/// zero weights, so any other can stand in for it.
Value DepthwiseKernel::interleave(SmallVector<Value> rows,
                                  ArrayRef<int64_t> order) {
  rows.resize(dot.group, rows.back());
  if (!order.empty())
    return interleaveWithin128Bits(e, rows);
  auto zip = [&](Value first, Value second, int64_t unit) {
    int64_t lanes = getLaneCount(first);
    return e.shuffle(first, second, 2 * lanes, [&](int64_t lane) {
      return lane / unit % 2 * lanes + lane / (2 * unit) * unit + lane % unit;
    });
  };
  if (dot.group == 1)
    return rows.front();
  Value pairs = zip(rows[0], rows[1], 1);
  return dot.group == 2 ? pairs : zip(pairs, zip(rows[2], rows[3], 1), 2);
}

Value DepthwiseKernel::loadGroup(const Walk &walk, int64_t group,
                                 const Index &x, bool checked) {
  Value inside = checked ? e.isWithin(x, horizontal.input) : nullptr;
  Index safeX = checked ? e.select(inside, x, 0) : x;
  SmallVector<Value> rows;
  for (const InputRow &row :
       ArrayRef(walk.rows).drop_front(group * dot.group).take_front(dot.group))
    rows.push_back(e.load(row.pixels, safeX * row.pixelStride, walk.lanes));
  Value stored = interleave(rows, walk.order);
  if (checked)
    stored = e.createOrFold<arith::SelectOp>(
        inside, stored,
        emitConstant(e, dot.input, getLaneCount(stored), dot.zeroPoint));
  return dot.emitOperand(e, stored);
}

Value DepthwiseKernel::loadWeights(const Walk &walk, int64_t index) {
  Index first = walk.channel * (horizontal.taps * rowGroups * dot.group);
  return e.load(filter, first + index * width * dot.group, width * dot.group);
}

/// Takes in the columns of one stride. `pending` holds the sums of the outputs
/// before `position`, the nearest first.
Emitter::Values DepthwiseKernel::emitStride(const Walk &walk,
                                            const Index &position,
                                            ValueRange pending, bool checked,
                                            bool stores) {
  Emitter::Values sums = walk.initial;
  llvm::append_range(sums, pending);
  int64_t stepLanes = width * dot.group;
  for (int64_t column = 0; column < newColumns; ++column) {
    Index x = position * horizontal.stride +
              (Index(column * horizontal.dilation) - horizontal.padBefore);
    for (int64_t group = 0; group < rowGroups; ++group) {
      Value operands = loadGroup(walk, group, x, checked);
      for (int64_t vector = 0; vector < walk.vectors; ++vector) {
        Value part = e.slice(operands, vector * stepLanes, stepLanes);
        for (int64_t tap = column, age = 0; tap < horizontal.taps;
             tap += newColumns, ++age) {
          int64_t index = (vector * horizontal.taps + tap) * rowGroups + group;
          Value &sum = sums[age * walk.vectors + vector];
          sum = dot.emitStep(e, sum, part,
                             walk.weights.empty() ? loadWeights(walk, index)
                                                  : walk.weights[index]);
        }
      }
    }
  }
  if (stores)
    epilogue.store(e.concat(ArrayRef(sums).take_back(walk.vectors)),
                   walk.firstPixel + position - lag, walk.channel, walk.lanes,
                   walk.order);
  sums.pop_back_n(walk.vectors);
  return sums;
}

void DepthwiseKernel::emitWalk(const Index &task, ArrayRef<Index> at,
                               const Index &channel, int64_t count) {
  int64_t vectors = llvm::divideCeil(count, width);
  Walk walk{
      task * horizontal.output, channel, {vectors * width, count}, vectors};
  Buffer image = program.getBuffer(op->getOperand(0));
  for (int64_t tap = 0; tap < vertical.taps; ++tap) {
    Index first = Index(tap * vertical.dilation) - vertical.padBefore;
    Index y = at[1] * vertical.stride + first;
    InputRow row{e.getWindow(image, (at[0] * vertical.input + y) *
                                            (horizontal.input * channels) +
                                        channel),
                 channels};
    // An image without columns has no row to read either.
    Index height = vertical.input * horizontal.input.min(1);
    Index last = first + (vertical.output - 1) * vertical.stride;
    if (!height.isStatic() || first.getStatic() < 0 ||
        last.getStatic() >= height.getStatic()) {
      Value inside = e.isWithin(y, height);
      row.pixels.memref = e.emit<arith::SelectOp>(
          inside, row.pixels.memref, e.getWindow(padding, 0).memref);
      row.pixelStride = e.select(inside, channels, 0);
    }
    walk.rows.push_back(row);
  }
  for (int64_t vector = 0; vector < vectors; ++vector)
    walk.initial.push_back(
        corrections ? e.load(*corrections, channel + vector * width, width)
                    : emitConstant(e, dot.accumulator, width, 0));

  if (count == int64_t(blockOrder.size()))
    walk.order = blockOrder;
  int64_t weightCount = vectors * horizontal.taps * rowGroups;
  if (weightCount + (lag + 2) * vectors + 3 <= e.target.vectorRegisters)
    for (int64_t index = 0; index < weightCount; ++index)
      walk.weights.push_back(loadWeights(walk, index));

  // Only the strides at either end can reach the padding.
  Index end = horizontal.output + lag;
  int64_t reach = (newColumns - 1) * horizontal.dilation;
  Index firstInside =
      horizontal.padBefore.ceilDiv(horizontal.stride).max(lag).min(end);
  Index endInside = (horizontal.input + horizontal.padBefore - reach)
                        .max(0)
                        .ceilDiv(horizontal.stride)
                        .max(firstInside)
                        .min(end);
  Emitter::Values pending;
  for (int64_t age = 0; age < lag; ++age)
    pending.append(walk.initial);
  for (int64_t position = 0; position < lag; ++position)
    pending = emitStride(walk, position, pending, /*checked=*/true,
                         /*stores=*/false);
  for (auto [first, last, checked] : {std::tuple(Index(lag), firstInside, true),
                                      std::tuple(firstInside, endInside, false),
                                      std::tuple(endInside, end, true)})
    pending =
        e.loop(first, last, 1, pending, [&](Index position, ValueRange in) {
          return emitStride(walk, position, in, checked, /*stores=*/true);
        });
}

void DepthwiseKernel::emit() {
  Index images = program.getSizes(op->getOperand(0)).front();
  Index tasks = images * vertical.output;
  Index work = tasks * (horizontal.output * (paddedChannels / width) *
                        (horizontal.taps * rowGroups + 8));
  int64_t block = blockVectors * width;
  int64_t whole = channels / block * block;
  program.launch(op, tasks, work, [&](Index begin, Index end) {
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, {images, vertical.output});
      e.loop(0, whole, block,
             [&](const Index &channel) { emitWalk(task, at, channel, block); });
      if (whole < channels)
        emitWalk(task, at, whole, channels - whole);
    });
  });
}

bool qat::tryEmitDepthwise(Program &program, const Step &step) {
  auto op = cast<DepthwiseConv2DOp>(step.anchor);
  Window window = op.getWindow();
  int64_t taps = window[0].taps * window[1].taps;
  Type sum = op.getType().getElementType();
  bool isQuantized =
      isa<quant::QuantizedType>(getElementTypeOrSelf(op.getInput()));
  if (!program.e.target.vectorBytes || taps > kMostTaps ||
      window[0].taps > kMostRows || window[1].input == 0 ||
      !(isQuantized ? sum.isInteger(32) : sum.isF32()))
    return false;
  std::optional<Weights> weights =
      Weights::read(op.getFilter(), taps, op.getType().getDimSize(3));
  if (!weights)
    return false;
  DepthwiseKernel(program, step, getWindowSides(program, op), *weights).emit();
  return true;
}
