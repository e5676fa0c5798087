// Filtered resampling, and the conversion of colours.

#include "../NodeBuilder.h"

#include "llvm/ADT/StringSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Resampling
//===----------------------------------------------------------------------===//

/// Each tap of a filter becomes a gather.
static constexpr int64_t kMostTaps = 512;

namespace {
struct Filter {
  float radius;
  /// The weight at a distance below `radius`.
  double (*weigh)(double distance);
};
} // namespace

template <int Radius>
static double weighLanczos(double x) {
  double angle = std::numbers::pi * x;
  return x <= 1e-3 ? 1
                   : Radius * std::sin(angle) * std::sin(angle / Radius) /
                         (angle * angle);
}

/// Mitchell and Netravali's family of cubics.
static double weighCubic(double x, double b, double c) {
  if (x < 1)
    return ((2 - 1.5 * b - c) * x + 2 * b + c - 3) * x * x + 1 - b / 3;
  return (2 - x) * (2 - x) * (b * (2 - x) / 6 + c * (1 - x));
}

static Filter getFilter(StringRef name) {
  return llvm::StringSwitch<Filter>(name)
      .Case("lanczos1", {1, weighLanczos<1>})
      .Case("lanczos5", {5, weighLanczos<5>})
      .Case("gaussian", {1.5F, [](double x) { return std::exp(-2 * x * x); }})
      .Case("box", {1, [](double x) { return x == 0.5 ? 0.5 : x < 0.5; }})
      .Case("triangle", {1, [](double x) { return 1 - x; }})
      .Case("keyscubic", {2, [](double x) { return weighCubic(x, 0, 0.5); }})
      .Case("mitchellcubic",
            {2, [](double x) { return weighCubic(x, 1.0 / 3, 1.0 / 3); }})
      .Default({3, weighLanczos<3>});
}

/// Output `i` is the weighted mean of the pixels around where it comes from, or
/// zero if that lies outside. Positions are in TensorFlow's float arithmetic.
static Value resample(NodeBuilder &b, Value x, int64_t axis, int64_t count,
                      float scale, float translation) {
  Filter filter = getFilter(b.getString("kernel_type", "lanczos3"));
  int64_t extent = b.getStaticSize(x, axis);
  float step = 1 / scale, origin = -step * translation;
  float stretch = b.getBool("antialias", true) ? std::max(step, 1.0F) : 1;
  float reach = filter.radius * stretch, shrink = 1 / stretch;
  if (!b.require(extent > 0 && count > 0 && llvm::isUInt<31>(count) &&
                     scale > 0 && std::isfinite(reach + origin),
                 "cannot resample {0} pixels to {1} at a scale of {2}", extent,
                 count, scale))
    return {};
  auto taps =
      int64_t(std::min<double>(2 * std::ceil(reach) + 1, double(extent)));
  if (!b.require(taps <= kMostTaps,
                 "a filter of {0} taps is over the limit of {1}", taps,
                 kMostTaps) ||
      !b.reserve(taps * count))
    return {};

  SmallVector<Ints> sources(taps, Ints(count));
  SmallVector<SmallVector<float>> weights(taps, SmallVector<float>(count));
  for (int64_t index = 0; index < count; ++index) {
    float centre = (float(index) + 0.5F) * step + origin, total = 0;
    if (centre < 0 || centre > float(extent))
      continue;
    auto first = int64_t(std::max(std::ceil(centre - reach - 0.5F), 0.0F));
    for (int64_t tap = 0; tap < taps; ++tap) {
      sources[tap][index] = std::min(first + tap, extent - 1);
      float distance = std::abs((float(first + tap) + 0.5F - centre) * shrink);
      if (first + tap < extent && distance < filter.radius)
        total += weights[tap][index] = float(filter.weigh(distance));
    }
    for (SmallVector<float> &row : weights)
      row[index] = total == 0 ? 0 : row[index] / total;
  }
  Value sum;
  for (auto [positions, row] : llvm::zip_equal(sources, weights)) {
    Value pixels = b.gather(x, b.ints(count, positions), axis);
    Value term =
        b.mul(pixels, b.alignVector(b.constant(Tensor::fromFloats(count, row)),
                                    axis, 4));
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

static void buildScaleAndTranslate(NodeBuilder &b) {
  Value x = b.convert(b.input(0, 4), b.builder.getF32Type());
  Ints size = b.getConstantInts(1, "size");
  Tensor scale = b.getConstant(2, "scale");
  Tensor translation = b.getConstant(3, "translation");
  if (!b.require(size.size() == 2 && scale.size() == 2 &&
                     translation.size() == 2,
                 "the size, scale and translation need two entries each"))
    return;
  for (int64_t side : {0, 1})
    x = resample(b, x, side + 1, size[side], float(scale.getFloat(side)),
                 float(translation.getFloat(side)));
  b.yield(x);
}

//===----------------------------------------------------------------------===//
// Colours
//===----------------------------------------------------------------------===//

static void buildHsvToRgb(NodeBuilder &b) {
  using namespace terms;
  auto [hue, saturation, value] = b.splitTriples(0);
  Term sixths = hue * 6, grey = 1 - saturation;
  SmallVector<Value> channels;
  for (Term share :
       {abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)})
    channels.push_back((grey + saturation * clamp(share, 0, 1)) * value);
  b.yield(b.concat(channels, b.getRank(hue) - 1));
}

static void buildRgbToHsv(NodeBuilder &b) {
  using namespace terms;
  auto [red, green, blue] = b.splitTriples(0);
  Term value = max(max(red, green), blue), zero = value.with(0);
  Term range = value - min(min(red, green), blue), share = range / value;
  Term saturation = where(value > 0, share, zero), unit = 1 / range * (1.0 / 6);
  Term reddish = (green - blue) * unit;
  Term greenish = (blue - red) * unit + 2.0 / 6;
  Term hue = (red - green) * unit + 4.0 / 6;
  hue = where(equal(green, value), greenish, hue);
  hue = where(equal(red, value), reddish, hue);
  hue = where(range > 0, hue, zero);
  Term wrapped = hue + 1;
  hue = where(hue < 0, wrapped, hue);
  b.yield(b.concat({hue, saturation, value}, b.getRank(red) - 1));
}

ArrayRef<OpRow> qat::getPixelRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"HSVToRGB", "d", "output:$T=float32", Other, None, "T:float",
       buildHsvToRgb},
      {"RGBToHSV", "d", "output:$T=float32", Other, None, "T:float",
       buildRgbToHsv},
      {"ScaleAndTranslate", "dppp", "resized_images:float32", Other, None,
       "T:number antialias kernel_type=lanczos1|lanczos3|lanczos5|gaussian|box|"
       "triangle|keyscubic|mitchellcubic",
       buildScaleAndTranslate},
  };
  return rows;
}
