// Filtered resampling, and the conversion of colours.

#include "../NodeBuilder.h"

#include "llvm/ADT/StringSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Resampling
//===----------------------------------------------------------------------===//

/// Up to so many, each tap of a filter becomes a gather.
static constexpr int64_t kMostTaps = 512;

using namespace mlir::qat::terms;

namespace {
struct Filter {
  float radius;
  /// The weight at a distance below `radius`.
  Term (*weigh)(Term distance);
};
} // namespace

template <int Radius>
static Term weighLanczos(Term x) {
  Term angle = std::numbers::pi * x,
       wave = Radius * angle.apply(UnaryKind::Sin);
  wave = wave * (angle / Radius).apply(UnaryKind::Sin);
  wave = wave / (angle * angle);
  return where(x <= 1e-3, x.with(1), wave);
}

/// Mitchell and Netravali's family of cubics.
static Term weighCubic(Term x, double b, double c) {
  Term near = ((2 - 1.5 * b - c) * x + 2 * b + c - 3) * x * x + 1 - b / 3;
  Term rest = 2 - x, slope = b * rest / 6;
  slope = slope + c * (1 - x);
  Term far = rest * rest * slope;
  return where(x < 1, near, far);
}

static Term weighBox(Term x) {
  Term inside = where(x < 0.5, x.with(1), x.with(0));
  return where(equal(x, 0.5), x.with(0.5), inside);
}

static Filter getFilter(StringRef name) {
  return llvm::StringSwitch<Filter>(name)
      .Case("lanczos1", {1, weighLanczos<1>})
      .Case("lanczos5", {5, weighLanczos<5>})
      .Case("gaussian", {1.5F, [](Term x) { return exp(-2 * x * x); }})
      .Case("box", {1, weighBox})
      .Case("triangle", {1, [](Term x) { return 1 - x; }})
      .Case("keyscubic", {2, [](Term x) { return weighCubic(x, 0, 0.5); }})
      .Case("mitchellcubic",
            {2, [](Term x) { return weighCubic(x, 1.0 / 3, 1.0 / 3); }})
      .Default({3, weighLanczos<3>});
}

namespace {
/// Output `i` is the weighted mean of the pixels around where it comes from, or
/// zero if that lies outside. Positions are in TensorFlow's float arithmetic.
class Resampler {
public:
  Resampler(NodeBuilder &b, Term x, int64_t axis, OpFoldResult count,
            Term scale, Term translation);
  Term run() const;

private:
  Term weigh(Term sources, Type work) const;
  Term gatherTaps(int64_t taps) const;
  Term multiply() const;

  NodeBuilder &b;
  Term x;
  int64_t axis;
  OpFoldResult count;
  Filter filter;
  Term extent, stretch, reach, centres;
};
} // namespace

Resampler::Resampler(NodeBuilder &b, Term x, int64_t axis, OpFoldResult count,
                     Term scale, Term translation)
    : b(b), x(x), axis(axis), count(count),
      filter(getFilter(b.getString("kernel_type", "lanczos3"))) {
  Type f32 = b.builder.getF32Type();
  OpFoldResult size = b.getSizes(x)[axis];
  b.checkAtLeast(b.sizes.min(size, count), b.size(1),
                 "cannot resample from or to an empty image");
  extent = x.with(b.toScalar(size, f32));
  Term step = 1 / scale, origin = -step * translation;
  stretch = b.getBool("antialias", true) ? max(step, x.with(1)) : x.with(1);
  reach = filter.radius * stretch;
  Term isPositive = scale > 0;
  b.check(isPositive & isFinite(reach + origin),
          "cannot resample at this scale and translation");
  centres = (x.with(b.convert(b.iota(count), f32)) + 0.5) * step + origin;
}

Term Resampler::weigh(Term sources, Type work) const {
  Term shrink = 1 / stretch, distance = abs((sources + 0.5 - centres) * shrink);
  Term weight = filter.weigh(x.with(b.convert(distance, work)));
  weight.value = b.convert(weight, b.builder.getF32Type());
  Term counts = centres >= 0;
  for (Term condition :
       {centres <= extent, sources < extent, distance < filter.radius})
    counts = counts & condition;
  return where(counts, weight, x.with(0));
}

static Term normalize(Term weight, Term total) {
  Term share = weight / total;
  return where(equal(total, 0), total.with(0), share);
}

/// The weights of each tap fold into a table.
Term Resampler::gatherTaps(int64_t taps) const {
  Term first = max((centres - reach - 0.5).apply(UnaryKind::Ceil), x.with(0));
  Term total = x.with(0), last = extent - 1, sum = x.with(Value());
  SmallVector<Term> weights;
  for (int64_t tap : llvm::seq(taps))
    total = total + weights.emplace_back(
                        weigh(first + double(tap), b.builder.getF64Type()));
  for (auto [tap, weight] : llvm::enumerate(weights)) {
    Value sources =
        b.convert(min(first + double(tap), last), b.builder.getI32Type());
    Term pixels = x.with(b.gather(x, sources, axis));
    Term term =
        pixels * x.with(b.alignVector(normalize(weight, total), axis, 4));
    sum = sum.value ? sum + term : term;
  }
  return sum;
}

/// Without a known number of taps, a matrix weighs every pixel of a line.
Term Resampler::multiply() const {
  Type f32 = b.builder.getF32Type();
  Value sources = b.convert(b.iota(b.getSizes(x)[axis]), f32);
  Term weights = weigh(x.with(b.insertAxis(sources, 1)), f32);
  weights = normalize(weights, x.with(b.reduce(ReduceKind::Sum, weights, 0)));
  Ints order = {0, 1, 2, 3};
  std::swap(order[axis], order.back());
  Value lines = b.transpose(x, order);
  Sizes shape = b.getSizes(lines);
  if (b.failed())
    return x.with(Value());
  lines = b.reshape(lines,
                    {b.sizes.product(ArrayRef(shape).drop_back()), shape[3]});
  shape[3] = count;
  return x.with(b.transpose(
      b.reshape(b.infer<MatMulOp>(lines, weights.value), shape), order));
}

Term Resampler::run() const {
  if (b.failed())
    return x.with(Value());
  Tensor known = b.folder.getTensor(reach);
  int64_t size = getShape(x)[axis];
  if (!known)
    return multiply();
  double taps = 2 * std::ceil(known.getFloat(0)) + 1;
  if (ShapedType::isStatic(size))
    taps = std::min(taps, double(size));
  return taps <= kMostTaps ? gatherTaps(int64_t(taps)) : multiply();
}

static void buildScaleAndTranslate(NodeBuilder &b) {
  Term x{&b, b.convert(b.input(0, 4), b.builder.getF32Type())};
  Sizes size = b.getShapeOperand(1, "size");
  if (!b.require(size.size() == 2 &&
                     getShape(b.input(2)) == ArrayRef<int64_t>(2) &&
                     getShape(b.input(3)) == ArrayRef<int64_t>(2),
                 "the size, scale and translation need two entries each"))
    return;
  for (int64_t side = 0; side < 2 && !b.failed(); ++side) {
    auto read = [&](unsigned index) {
      return x.with(b.sliceAxis(b.input(index), 0, side, 1));
    };
    Term scale = read(2);
    x = Resampler(b, x, side + 1, size[side], scale, read(3)).run();
  }
  b.yield(x);
}

//===----------------------------------------------------------------------===//
// Colours
//===----------------------------------------------------------------------===//

static void buildHsvToRgb(NodeBuilder &b) {
  auto [hue, saturation, value] = b.splitTriples(0);
  Term sixths = hue * 6, grey = 1 - saturation;
  SmallVector<Value> channels;
  for (Term share :
       {abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)})
    channels.push_back((grey + saturation * clamp(share, 0, 1)) * value);
  b.yield(b.concat(channels, b.getRank(hue) - 1));
}

static void buildRgbToHsv(NodeBuilder &b) {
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
