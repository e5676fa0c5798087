#include "qat/Quantization/Statistics/Ranges.h"

#include "qat/Numerics/Quantizers.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

constexpr std::array<StringLiteral, 4> kMethodNames = {"minmax", "average",
                                                       "percentile", "mse"};

llvm::Expected<RangeMethod> qat::parseRangeMethod(StringRef name) {
  const auto *found = llvm::find(kMethodNames, name);
  if (found == kMethodNames.end())
    return llvm::createStringError("unknown method '" + name + "'; expected " +
                                   llvm::join(kMethodNames, ", "));
  return static_cast<RangeMethod>(found - kMethodNames.begin());
}

StringRef qat::getName(RangeMethod method) {
  return kMethodNames[static_cast<size_t>(method)];
}

static int64_t getNumSteps(const FakeQuantSpec &spec) {
  return spec.getHighestLevel() - spec.getLowestLevel();
}

Interval qat::widenRange(Interval range, const FakeQuantSpec &spec,
                         bool symmetric) {
  // Products of two scales must stay normal, and the span finite.
  constexpr float kLeastSpan = 1e-10F;
  constexpr float kMostReach = std::numeric_limits<float>::max() / 4;
  range = {std::clamp(range.min, -kMostReach, 0.0F),
           std::clamp(range.max, 0.0F, kMostReach)};
  if (range.max - range.min < kLeastSpan)
    range = {range.min < 0 ? -kLeastSpan : 0, kLeastSpan};
  if (!symmetric)
    return range;
  float ratio = spec.narrowRange || spec.numBits < 2
                    ? -1
                    : std::ldexp(2.0F, -int(spec.numBits)) - 1;
  return {std::min(range.min, range.max / ratio),
          std::max(range.max, range.min * ratio)};
}

namespace {

/// The sums of the powers 0 to 2 of some values.
struct Moments {
  double count = 0, sum = 0, squares = 0;

  Moments operator-(const Moments &other) const {
    return {count - other.count, sum - other.sum, squares - other.squares};
  }
  double getSquaredDistance(double to) const {
    return squares - 2 * to * sum + to * to * count;
  }
};

/// The non-zero values of a histogram, spread evenly within each bin.
class Density {
public:
  explicit Density(const TensorStatistics &statistics)
      : counts(statistics.histogram.getCounts().data()),
        origin(statistics.histogram.getEdge(0)),
        width(statistics.histogram.getWidth()), min(statistics.min),
        max(statistics.max), before(Histogram::kBins + 1) {
    for (int bin = 0; bin < Histogram::kBins; ++bin)
      before[bin + 1] = extend(bin, max);
  }

  const Moments &getTotal() const { return before.back(); }

  /// The squared error of rounding to `lowest + i * step`, for i up to `steps`.
  double getError(double lowest, double step, int64_t steps) const {
    Moments previous = getBelow(lowest);
    Moments last = getBelow(lowest + step * double(steps));
    double error = previous.getSquaredDistance(lowest) +
                   (before.back() - last)
                       .getSquaredDistance(lowest + step * double(steps));
    // So many steps see an almost even density.
    if (steps > 63)
      return error + (last - previous).count * step * step / 12;
    for (int64_t i = 0; i <= steps; ++i) {
      double level = lowest + step * double(i);
      Moments next = i == steps ? last : getBelow(level + step / 2);
      error += (next - previous).getSquaredDistance(level);
      previous = next;
    }
    return error;
  }

private:
  /// The moments of the bins before `bin`, and of its part below `end`.
  Moments extend(int bin, double end) const {
    Moments moments = before[bin];
    if (counts[bin] == 0)
      return moments;
    double a = std::max(origin + bin * width, min);
    double top = std::min(origin + (bin + 1) * width, max);
    if (end < a)
      return moments;
    double b = std::min(end, top);
    double count = double(counts[bin]) * (top > a ? (b - a) / (top - a) : 1);
    return {moments.count + count, moments.sum + count * (a + b) / 2,
            moments.squares + count * (a * a + a * b + b * b) / 3};
  }

  Moments getBelow(double end) const {
    double position = (end - origin) / width;
    if (position >= Histogram::kBins)
      return before.back();
    return position < 0 ? Moments() : extend(int(position), end);
  }

  const int64_t *counts;
  double origin, width, min, max;
  std::vector<Moments> before;
};

} // namespace

/// Searches over the step and the zero point.
static Interval findLeastError(const TensorStatistics &statistics,
                               Interval whole, int64_t steps) {
  constexpr int kStepCandidates = 200;
  constexpr double kStepRatio = 0.975;
  // A histogram cannot see values that lie on the levels, as pixels do, so
  // clipping has to win clearly.
  constexpr double kClearWin = 0.95;

  Density density(statistics);
  double step = (double(whole.max) - whole.min) / double(steps);
  double best =
      kClearWin *
      density.getError(std::round(whole.min / step) * step, step, steps);
  Interval range = whole;
  for (int i = 0; i < kStepCandidates; ++i, step *= kStepRatio) {
    // Levels beyond the extremes would be wasted.
    auto limit = [&](double zero) {
      return static_cast<int64_t>(std::clamp(zero, 0.0, double(steps)));
    };
    int64_t first = limit(double(steps) - std::ceil(whole.max / step));
    int64_t last = limit(std::ceil(-whole.min / step));
    int64_t stride = std::max<int64_t>((last - first) / 64, 1);
    for (int64_t zero = first; zero <= last; zero += stride) {
      double error = density.getError(-double(zero) * step, step, steps);
      if (error >= best)
        continue;
      best = error;
      range = {float(double(-zero) * step), float(double(steps - zero) * step)};
    }
  }
  return range;
}

static Interval findPercentiles(const TensorStatistics &statistics,
                                double percentile) {
  const Histogram &histogram = statistics.histogram;
  ArrayRef<int64_t> counts = histogram.getCounts();
  double tail = double(llvm::sum_of(counts) + histogram.getZeros()) *
                (1 - percentile / 100);
  int low = 0, high = Histogram::kBins;
  for (double cut = 0; low < Histogram::kBins / 2; ++low)
    if ((cut += double(counts[low])) > tail)
      break;
  for (double cut = 0; high > Histogram::kBins / 2; --high)
    if ((cut += double(counts[high - 1])) > tail)
      break;
  // A tensor that is nearly all zeros would lose its whole range.
  if (low == high)
    return {statistics.min, statistics.max};
  return {std::max(statistics.min, float(histogram.getEdge(low))),
          std::min(statistics.max, float(histogram.getEdge(high)))};
}

Interval qat::chooseRange(const TensorStatistics &statistics,
                          const FakeQuantSpec &spec,
                          const RangeOptions &options) {
  assert(statistics.showsScale() && "a range would be a guess");
  auto widen = [&](Interval range) { return widenRange(range, spec, false); };
  Interval whole = widen({statistics.min, statistics.max});
  if (options.method == RangeMethod::Average)
    return widen({float(statistics.averageMin), float(statistics.averageMax)});
  if (options.method == RangeMethod::MinMax || statistics.histogram.empty())
    return whole;
  if (options.method == RangeMethod::Percentile)
    return widen(findPercentiles(statistics, options.percentile));
  // A few values say too little about the tails to cut them.
  if (llvm::sum_of(statistics.histogram.getCounts()) < 4 * getNumSteps(spec))
    return whole;
  return widen(findLeastError(statistics, whole, getNumSteps(spec)));
}

Interval qat::chooseRoomyRange(const TensorStatistics &statistics,
                               const FakeQuantSpec &spec, float room) {
  const Histogram &histogram = statistics.histogram;
  ArrayRef<int64_t> counts = histogram.getCounts();
  int64_t crowd = std::max<int64_t>(llvm::sum_of(counts) / 2000, 4);
  auto extend = [&](float extreme) {
    int64_t near = 0;
    for (auto [bin, count] : llvm::enumerate(counts))
      if ((histogram.getEdge(int64_t(bin)) + histogram.getWidth() / 2) /
              extreme >
          0.99)
        near += count;
    return near >= crowd ? extreme : extreme * room;
  };
  return widenRange({extend(statistics.min), extend(statistics.max)}, spec,
                    /*symmetric=*/false);
}

static double countValues(const Histogram &histogram) {
  return double(llvm::sum_of(histogram.getCounts()) + histogram.getZeros());
}

Spread qat::getSpread(const TensorStatistics &statistics) {
  double count = countValues(statistics.histogram);
  if (count == 0) {
    double deviation = (double(statistics.max) - statistics.min) / 8;
    double mean = (double(statistics.max) + statistics.min) / 2;
    return {deviation * deviation, deviation * deviation + mean * mean};
  }
  Moments total = Density(statistics).getTotal();
  double mean = total.sum / count, meanSquare = total.squares / count;
  return {std::max(meanSquare - mean * mean, 0.0), meanSquare,
          total.count / count};
}

double qat::getRoundingError(const TensorStatistics &statistics,
                             const Grid &grid) {
  double count = countValues(statistics.histogram), step = grid.scale;
  if (count == 0)
    return step * step / 12;
  return Density(statistics)
             .getError(grid.getValue(grid.lowest), step,
                       grid.highest - grid.lowest) /
         count;
}

WeightLevels::WeightLevels(const FakeQuantSpec &spec)
    : highest(float(getNumSteps(spec) >> 1)) {
  lowest = highest - float(getNumSteps(spec));
}

/// The squared error of rounding to `levels`, if the highest is `reach`.
static float getWeightError(ArrayRef<float> weights, float reach,
                            WeightLevels levels) {
  // Adding and subtracting this rounds to an integer, in vector code too.
  constexpr float kRounder = 0x1.8p23F;
  float inverse = levels.highest / reach, error = 0;
  for (float weight : weights) {
    float exact = weight * inverse;
    float level = std::min(std::max(exact, levels.lowest), levels.highest);
    level = (level + kRounder) - kRounder;
    error += (exact - level) * (exact - level);
  }
  return error / inverse / inverse;
}

/// A coarse search, then a fine one around its result.
static float clipWeights(ArrayRef<float> weights, float reach,
                         WeightLevels levels) {
  float best = reach, least = getWeightError(weights, reach, levels);
  auto consider = [&](float candidate) {
    float error = getWeightError(weights, candidate, levels);
    if (error < least)
      least = error, best = candidate;
    return error;
  };
  // Once clipping costs this much, more of it can only cost more.
  for (int i = 19; i > 1 && consider(reach * float(i) / 20) < 3 * least;)
    --i;
  float coarse = best;
  for (int i = -4; i <= 4; ++i)
    consider(coarse + reach * float(i) / 100);
  return best;
}

MinMax qat::chooseWeightRanges(const Tensor &weights, const FakeQuantSpec &spec,
                               RangeMethod method) {
  SmallVector<int64_t, 1> shape;
  int64_t channels = 1, inner = weights.size();
  if (auto axis = resolveAxis(spec.getAxis(), weights.getRank())) {
    channels = shape.emplace_back(weights.getShape()[*axis]);
    inner =
        ShapedType::getNumElements(weights.getShape().drop_front(*axis + 1));
  }
  // From 8 bits on, clipping gains next to nothing.
  bool clips = method == RangeMethod::Mse && spec.numBits < 8;
  MinMax ranges{Tensor(ScalarType::F32, shape), Tensor(ScalarType::F32, shape)};
  const float *values = weights.getValues<float>().data();
  std::vector<float> column;
  WeightLevels levels(spec);
  MinMax extremes =
      measureRange(weights, resolveAxis(spec.getAxis(), weights.getRank()));
  for (int64_t channel = 0; channel < channels; ++channel) {
    auto reach = float(std::max(
        {extremes.min.getFloat(channel) * (levels.highest / levels.lowest),
         extremes.max.getFloat(channel), 0.0}));
    if (clips && std::isnormal(reach)) {
      column.clear();
      for (int64_t at = channel * inner; at < weights.size();
           at += channels * inner)
        llvm::append_range(column, ArrayRef(values + at, inner));
      reach = clipWeights(column, reach, levels);
    }
    Interval range = widenRange({-reach, reach}, spec, /*symmetric=*/true);
    ranges.min.setFloat(channel, range.min);
    ranges.max.setFloat(channel, range.max);
  }
  return ranges;
}
