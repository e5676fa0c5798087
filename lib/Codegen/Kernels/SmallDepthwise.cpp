// Depthwise convolution of levels on a microcontroller.
//
// The kernel needs no scratch memory. It takes a few channels of one pixel at a
// time, and leaves out the taps that lie in the padding.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/DotProduct.h"
#include "Kernels/WindowSides.h"

using namespace mlir;
using namespace mlir::qat;

/// The registers of sums, each for a register's worth of channels.
static constexpr int64_t kParts = 4;
/// Up to this many taps of a row are unrolled.
static constexpr int64_t kMostUnrolledTaps = 5;

namespace {
/// One pixel of the result.
struct Pixel {
  Index number;
  TapRange rows, columns;
  /// The line of the input at which its image starts.
  Index image;
};

class SmallDepthwise {
public:
  SmallDepthwise(Program &program, const Step &step, const Weights &weights);
  void emit();

private:
  int64_t getBlockWidth() const { return kParts * width; }
  Lanes getLanes(int64_t part, int64_t count) const {
    return {width, std::min(width, count - part * width)};
  }
  Tensor packWeights(const Weights &weights) const;
  Value loadWeights(const Index &start, int64_t part);
  Emitter::Values emitTap(const Index &source, const Index &start,
                          int64_t count, Emitter::Values sums);
  Emitter::Values emitTaps(const Pixel &pixel, const Index &channel,
                           int64_t count, bool isWholeRow);
  void emitBlock(const Pixel &pixel, const Index &channel, int64_t count);

  Program &program;
  Emitter &e;
  Operation *op;
  Value data;
  Sweep sweep;
  WindowSides sides;
  const WindowSide &vertical, &horizontal;
  int64_t channels;
  int64_t width;
  /// With nibbles, a weight is its code plus `offset`.
  bool nibbles;
  int64_t offset;
  /// The stored elements for one tap of a block.
  int64_t tapSize;
  Buffer input, filter;
  Epilogue epilogue;
};
} // namespace

SmallDepthwise::SmallDepthwise(Program &program, const Step &step,
                               const Weights &weights)
    : program(program), e(program.e), op(step.anchor), data(op->getOperand(0)),
      sweep(step.sweep), sides(getWindowSides(program, op)), vertical(sides[0]),
      horizontal(sides[1]), channels(weights.columns),
      width(e.target.getLanes()),
      nibbles(llvm::isUInt<4>(weights.highest - weights.lowest)),
      offset(nibbles && !weights.fit(4) ? weights.lowest + 8 : 0),
      tapSize(getBlockWidth() / (nibbles ? 2 : 1)),
      input(program.getBuffer(data)),
      filter(program.addConstant(packWeights(weights))),
      epilogue(program, step) {}

/// Lays the filter out as `[block][tap][channel]`. Of nibbles, the low ones are
/// the first half of a block.
Tensor SmallDepthwise::packWeights(const Weights &weights) const {
  Tensor packed(nibbles ? ScalarType::I8 : weights.getNarrowestType(),
                llvm::divideCeilSigned(channels, getBlockWidth()) *
                    weights.depth * tapSize);
  for (auto [index, weight] :
       llvm::enumerate(weights.values.getValues<int32_t>())) {
    int64_t tap = int64_t(index) / channels;
    int64_t channel = int64_t(index) % channels;
    int64_t lane = channel % getBlockWidth();
    int64_t position =
        (channel / getBlockWidth() * weights.depth + tap) * tapSize +
        lane % tapSize;
    if (nibbles)
      packed.getMutableValues<uint8_t>()[position] |= ((weight - offset) & 15)
                                                      << (lane / tapSize * 4);
    else
      packed.setInt(position, weight);
  }
  return packed;
}

Value SmallDepthwise::loadWeights(const Index &start, int64_t part) {
  Value stored = e.resize(e.load(filter, start + part * width % tapSize, width),
                          32, /*isUnsigned=*/false);
  if (!nibbles)
    return stored;
  auto number = [&](int64_t value) {
    return e.getInt(stored.getType(), value);
  };
  Value codes = part * width < tapSize
                    ? e.emit<arith::ShRSIOp>(
                          e.emit<arith::ShLIOp>(stored, number(28)), number(28))
                    : e.emit<arith::ShRSIOp>(stored, number(4));
  return e.createOrFold<arith::AddIOp>(codes, number(offset));
}

Emitter::Values SmallDepthwise::emitTap(const Index &source, const Index &start,
                                        int64_t count, Emitter::Values sums) {
  for (int64_t part = 0; part < std::ssize(sums); ++part) {
    Value levels = emitCentred(
        e, e.load(input, source + part * width, getLanes(part, count)), data,
        ScalarType::I32);
    sums[part] = e.emit<arith::AddIOp>(
        sums[part], e.emit<arith::MulIOp>(levels, loadWeights(start, part)));
  }
  return sums;
}

Emitter::Values SmallDepthwise::emitTaps(const Pixel &pixel,
                                         const Index &channel, int64_t count,
                                         bool isWholeRow) {
  Index block =
      channel / (getBlockWidth() / tapSize) * (vertical.taps * horizontal.taps);
  Emitter::Values zeros(llvm::divideCeil(count, width),
                        emitConstant(e, ScalarType::I32, width, 0));
  return e.loop(
      pixel.rows.begin, pixel.rows.end, 1, zeros,
      [&](const Index &row, ValueRange above) {
        Index number =
            pixel.image + pixel.rows.origin + row * vertical.dilation;
        if (sweep.inputRing)
          number = number % sweep.inputRing;
        Index line =
            (number * horizontal.input + pixel.columns.origin) * channels +
            channel;
        Index weights = block + row * (horizontal.taps * tapSize);
        auto addTap = [&](const Index &column, ValueRange sums) {
          return emitTap(line + column * (horizontal.dilation * channels),
                         weights + column * tapSize, count, sums);
        };
        if (!isWholeRow)
          return e.loop(pixel.columns.begin, pixel.columns.end, 1, above,
                        addTap);
        Emitter::Values sums = above;
        for (int64_t column = 0; column < horizontal.taps; ++column)
          sums = addTap(column, sums);
        return sums;
      });
}

void SmallDepthwise::emitBlock(const Pixel &pixel, const Index &channel,
                               int64_t count) {
  Emitter::Values sums;
  bool unrolls = horizontal.taps <= kMostUnrolledTaps;
  if (!unrolls || !horizontal.isPadded()) {
    sums = emitTaps(pixel, channel, count, unrolls);
  } else {
    Value isInside = emitIsInside(e, horizontal, pixel.columns.origin,
                                  horizontal.getReach());
    SmallVector<Type> types(llvm::divideCeil(count, width),
                            e.getVectorType(e.getI32Type(), width));
    sums = e.choose(
        isInside, types,
        [&] { return emitTaps(pixel, channel, count, /*isWholeRow=*/true); },
        [&] { return emitTaps(pixel, channel, count, /*isWholeRow=*/false); });
  }
  epilogue.storeTile(sums, pixel.number, channel, count);
}

void SmallDepthwise::emit() {
  Index images = program.getSizes(data).front();
  Index length = horizontal.output;
  Index lines = images * vertical.output;
  Index work = lines * (length * channels * vertical.taps * horizontal.taps);
  int64_t whole = channels / getBlockWidth() * getBlockWidth();
  program.launch(op, lines, work, [&](const Index &begin, const Index &end) {
    e.loop(begin, end, 1, [&](const Index &task) {
      Index line = sweep.isBackward ? lines - 1 - task : task;
      SmallVector<Index> at = e.delinearize(line, {images, vertical.output});
      TapRange rows(vertical, at[1]);
      e.loop(0, length, 1, [&](const Index &count) {
        Index x = sweep.isBackward ? length - 1 - count : count;
        Pixel pixel{line * length + x, rows, TapRange(horizontal, x),
                    at[0] * vertical.input};
        e.loop(0, whole, getBlockWidth(), [&](const Index &channel) {
          emitBlock(pixel, channel, getBlockWidth());
        });
        if (whole < channels)
          emitBlock(pixel, whole, channels - whole);
      });
    });
  });
}

/// Null unless `op` takes levels to 32-bit sums on a target with little memory.
static std::optional<Weights> readFilter(DepthwiseConv2DOp op,
                                         const TargetInfo &target) {
  if (!target.hasLittleMemory ||
      !isa<quant::QuantizedType>(getElementTypeOrSelf(op.getInput())) ||
      !op.getType().getElementType().isInteger(32))
    return std::nullopt;
  ArrayRef<int64_t> filter = getShape(op.getFilter());
  return Weights::read(op.getFilter(), filter[0] * filter[1],
                       op.getType().getDimSize(3));
}

static bool isAveragePool(const Weights &weights) {
  return llvm::all_of(weights.values.getValues<int32_t>(),
                      [](int32_t level) { return level == 1; });
}

bool qat::isSmallDepthwise(Operation *op, const TargetInfo &target) {
  std::optional<Weights> weights =
      readFilter(cast<DepthwiseConv2DOp>(op), target);
  return weights && !isAveragePool(*weights);
}

bool qat::tryEmitSmallDepthwise(Program &program, const Step &step) {
  std::optional<Weights> weights =
      readFilter(cast<DepthwiseConv2DOp>(step.anchor), program.e.target);
  if (!weights)
    return false;
  // The general window stores no filter for an average pool.
  if (isAveragePool(*weights))
    emitWindow(program, step);
  else
    SmallDepthwise(program, step, *weights).emit();
  return true;
}
