// The transforms evaluate at 0, 1, -1 and infinity, and for squares of 4 also
// at 2 and -2; see Lavin and Gray, "Fast algorithms for convolutional neural
// networks".

#include "Kernels/WinogradPlan.h"

#include "qat/Dialect/Shapes.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// A vector of integers, on which formulas can be written.
struct Wrapping {
  Wrapping operator+(Wrapping other) const {
    return {e, e->emit<arith::AddIOp>(value, other.value)};
  }
  Wrapping operator-(Wrapping other) const {
    return {e, e->emit<arith::SubIOp>(value, other.value)};
  }
  Wrapping operator*(int64_t factor) const {
    return {e,
            e->emit<arith::MulIOp>(value, e->getInt(value.getType(), factor))};
  }
  operator Value() const { return value; }

  Emitter *e;
  Value value;
};
} // namespace

static SmallVector<Wrapping> wrap(Emitter &e, ValueRange values) {
  return llvm::map_to_vector(values,
                             [&](Value value) { return Wrapping{&e, value}; });
}

Emitter::Values WinogradPlan::transformOperands(Emitter &e,
                                                ValueRange line) const {
  SmallVector<Wrapping> d = wrap(e, line);
  if (side == 2)
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  Wrapping even = d[4] - d[2] * 4, odd = d[3] - d[1] * 4;
  Wrapping evenGap = d[4] - d[2], oddGap = d[3] - d[1], twice = oddGap * 2;
  return {(d[0] - d[2]) * 4 + evenGap,
          even + odd,
          even - odd,
          evenGap + twice,
          evenGap - twice,
          d[5] - d[3] - oddGap * 4};
}

/// Times 2, or times 24. The last factor of 4 is left to the products.
Emitter::Values WinogradPlan::transformWeights(Emitter &e,
                                               ValueRange line) const {
  SmallVector<Wrapping> g = wrap(e, line);
  Wrapping ends = g[0] + g[2];
  if (side == 2)
    return {g[0] * 2, ends + g[1], ends - g[1], g[2] * 2};
  Wrapping even = g[0] + g[2] * 4, odd = g[1] * 2;
  return {g[0] * 6,   (ends + g[1]) * -4, (g[1] - ends) * 4,
          even + odd, even - odd,         g[2] * 6};
}

Emitter::Values WinogradPlan::transformProducts(Emitter &e,
                                                ValueRange line) const {
  SmallVector<Wrapping> m = wrap(e, line);
  Wrapping even = m[1] + m[2], odd = m[1] - m[2];
  if (side == 2)
    return {m[0] + even, odd - m[3]};
  Wrapping farEven = m[3] + m[4], farOdd = (m[3] - m[4]) * 2;
  return {m[0] + even + farEven, odd + farOdd, even + farEven * 4,
          odd + (farOdd + m[5]) * 4};
}

/// The sums have wrapped. Of the factor 576, the 9 has an inverse modulo 2^32,
/// so only the six bits of the 64 are lost.
Value WinogradPlan::emitDivide(Emitter &e, Value sums) const {
  constexpr uint32_t kNinth = 0x38e38e39;
  static_assert(kNinth * 9 == 1);
  if (side == 4)
    sums = Wrapping{&e, sums} * kNinth;
  return e.emit<arith::ShRSIOp>(sums,
                                e.getInt(sums.getType(), side == 2 ? 2 : 6));
}

bool WinogradPlan::isExact(int64_t largestOperand, int64_t largestSum) const {
  // How much each transform can grow a number, along both axes.
  auto [ofOperands, ofWeights, ofSums] =
      side == 2 ? std::tuple(4, 9, 4) : std::tuple(100, 144, 64);
  return largestOperand * ofOperands <= INT16_MAX &&
         std::max(-weights.lowest, weights.highest) * ofWeights <= INT16_MAX &&
         largestSum * ofSums <= INT32_MAX;
}

void WinogradPlan::chooseTile(const TargetInfo &target) {
  constexpr int64_t kBlockBytes = 384 << 10, kLeastBlockSquares = 16;
  int64_t squares = getSquares();
  int64_t most =
      std::max(kLeastBlockSquares, kBlockBytes / (2 * getPoints() * channels));
  int64_t share =
      llvm::divideCeilSigned(squares, llvm::divideCeilSigned(squares, most));
  int64_t registers = target.vectorRegisters - 1 - dot.getTemporaries(target);
  int64_t totalVectors = llvm::divideCeilSigned(weights.columns, width);
  double best = INFINITY;
  for (int64_t vectors : {1, 2, 3, 4})
    for (int64_t rows = 1; (rows + 1) * vectors <= registers; ++rows) {
      double slots = countStepSlots(rows * vectors, rows, vectors);
      slots *= double(llvm::divideCeilSigned(share, rows) *
                      llvm::divideCeilSigned(totalVectors, vectors));
      if (slots < best)
        std::tie(best, tileRows, tileVectors) =
            std::tuple(slots, rows, vectors);
    }
  blockSquares = int64_t(llvm::alignTo(share, tileRows));

  constexpr int64_t kLeastRun = 32, kRunBytes = 32 << 10;
  runChannels = channels;
  for (int64_t run = channels; run >= kLeastRun; run -= dot.group)
    if (channels % run == 0 &&
        2 * getPoints() * runChannels * getPanelWidth() > kRunBytes)
      runChannels = run;
}

/// For one register of products, on a CPU that starts two multiplies a cycle.
static double getStepCycles(const DotProduct &dot) {
  if (dot.isNarrow())
    return 0.6 + 0.4 / double(dot.narrowSteps);
  return dot.instruction && !dot.instruction->accumulatesInPlace ? 0.6 : 0.5;
}

/// For one image.
double WinogradPlan::getCycles() const {
  // For one register at one point.
  constexpr double kOperandCycles = 2.5, kWeightCycles = 3.2, kSumCycles = 2;
  auto vectors = double(getPanels() * tileVectors);
  double steps =
      double(llvm::divideCeilSigned(getSquares(), blockSquares) * getSteps()) *
      vectors;
  double registers = double(channels) / double(2 * width);
  return double(getPoints()) *
         (steps * (double(blockSquares) * getStepCycles(dot) + kWeightCycles) +
          double(getSquares()) *
              (registers * kOperandCycles + vectors * kSumCycles));
}

/// The greatest sum of magnitudes in a column.
static int64_t getLargestColumn(const Weights &weights) {
  SmallVector<int64_t> sums(weights.columns);
  const int32_t *value = weights.values.getValues<int32_t>().data();
  for (int64_t row = 0; row < weights.depth; ++row)
    for (int64_t &sum : sums)
      sum += std::abs(int64_t(*value++));
  return *llvm::max_element(sums);
}

std::optional<WinogradPlan> WinogradPlan::choose(const TargetInfo &target,
                                                 Conv2DOp op) {
  constexpr int64_t kLeastChannels = 8, kMostChannels = 1024;
  constexpr double kLeastGain = 1.15;
  Window window = op.getWindow();
  ArrayRef<int64_t> filter = getShape(op.getFilter());
  auto levels = dyn_cast<quant::UniformQuantizedType>(
      getElementTypeOrSelf(op.getInput()));
  auto suits = [](const WindowAxis &axis) {
    return axis.taps == kTaps && axis.stride == 1 && axis.dilation == 1 &&
           axis.input != 0;
  };
  int64_t channels = filter[2];
  if (!levels || target.hasLittleMemory || !llvm::all_of(window, suits) ||
      channels != getShape(op.getInput()).back() || channels < kLeastChannels ||
      channels > kMostChannels)
    return std::nullopt;
  std::optional<Weights> weights =
      Weights::read(op.getFilter(), kTaps * kTaps * channels, filter[3]);
  // Weights of four bits stay packed.
  if (!weights || weights->fit(4))
    return std::nullopt;
  DotProduct words = DotProduct::chooseWords(target, op, weights);
  if (words.operand != ScalarType::I16 || channels % words.group != 0)
    return std::nullopt;

  // Networks mostly double their channels where they halve their images.
  auto getExtent = [&](int64_t axis) {
    int64_t size = op.getType().getDimSize(axis);
    return ShapedType::isStatic(size)
               ? size
               : std::clamp<int64_t>(3584 / channels, 7, 56);
  };
  std::array<int64_t, 2> extents = {getExtent(1), getExtent(2)};
  int64_t width = words.getLanes(target);
  DotProduct plain = DotProduct::chooseForTiles(target, op, weights);
  double least = getStepCycles(plain) / kLeastGain *
                 double(extents[0] * extents[1] * weights->depth *
                        llvm::divideCeilSigned(weights->columns, width)) /
                 double(plain.group);
  int64_t largestOperand =
      std::max(std::abs(levels.getStorageTypeMax() - levels.getZeroPoint()),
               std::abs(levels.getStorageTypeMin() - levels.getZeroPoint()));
  int64_t largestSum = largestOperand * getLargestColumn(*weights);
  std::optional<WinogradPlan> best;
  for (int64_t side : {2, 4}) {
    WinogradPlan plan{extents, channels, *weights, words, width, side};
    plan.chooseTile(target);
    if (plan.isExact(largestOperand, largestSum) && plan.getCycles() < least) {
      least = plan.getCycles();
      best = std::move(plan);
    }
  }
  return best;
}

Tensor WinogradPlan::packWeights() const {
  constexpr int64_t kArea = kTaps * kTaps;
  int64_t panelWidth = getPanelWidth(), group = dot.group;
  Tensor packed(weights.getNarrowestType(),
                {getPanels(), getSteps(), kArea, panelWidth, group});
  const int32_t *value = weights.values.getValues<int32_t>().data();
  for (int64_t tap = 0; tap < kArea; ++tap)
    for (int64_t channel = 0; channel < channels; ++channel)
      for (int64_t column = 0; column < weights.columns; ++column) {
        int64_t step = column / panelWidth * getSteps() + channel / group;
        int64_t lane = (step * kArea + tap) * panelWidth + column % panelWidth;
        packed.setInt(lane * group + channel % group, *value++);
      }
  return packed;
}
