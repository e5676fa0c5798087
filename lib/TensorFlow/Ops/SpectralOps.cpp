// Fourier transforms, as products with small matrices, and the audio features
// that are built on them.

#include "../Complex.h"
#include "Indices.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

/// Up to this length, one product is faster than two and a transposition.
static constexpr int64_t kLongestDirect = 64;
static constexpr int64_t kLargestRadix = 32;
static constexpr double kTurn = 2 * std::numbers::pi;

/// A constant matrix with the element type of `like`.
static Term makeMatrix(Term like, int64_t rows, int64_t columns,
                       function_ref<double(int64_t, int64_t)> getElement) {
  TensorBuilder &b = *like.b;
  if (!b.checkShape({b.size(rows), b.size(columns)}) ||
      !b.reserve(rows * columns))
    return like.with(Value());
  Tensor matrix(*getScalarType(getElementTypeOrSelf(like.value)),
                {rows, columns});
  for (int64_t index : llvm::seq(matrix.size()))
    matrix.setFloat(index, getElement(index / columns, index % columns));
  return like.with(b.constant(matrix));
}

/// Element `(i, j)` is `exp(sign * 2 pi i * i * j / period)`.
static Complex makeRoots(Term like, int64_t rows, int64_t columns,
                         int64_t period, int sign) {
  // Quarter turns give exact zeros.
  auto getCosine = [&](int64_t quarters) {
    quarters = llvm::mod(quarters, 4 * period);
    return quarters % (2 * period) == period
               ? 0
               : std::cos(kTurn * double(quarters) / double(4 * period));
  };
  return {
      makeMatrix(like, rows, columns,
                 [&](int64_t i, int64_t j) { return getCosine(4 * i * j); }),
      makeMatrix(like, rows, columns, [&](int64_t i, int64_t j) {
        return sign * getCosine(4 * i * j - period);
      })};
}

/// The first `count` frequencies of the last axis, which is `length` long.
/// Cooley and Tukey's split makes the axis a matrix, transforms its columns,
/// turns each element, and transforms its rows.
static Complex transform(NodeBuilder &b, Complex x, int64_t length,
                         int64_t count, int sign) {
  if (b.failed())
    return x;
  auto multiply = [&](Value lhs, Value rhs) {
    return b.infer<MatMulOp>(lhs, rhs);
  };
  Sizes shape = b.getSizes(x.re);
  OpFoldResult signals = b.sizes.product(ArrayRef(shape).drop_back());
  auto reshape = [&](Complex z, ArrayRef<OpFoldResult> to) {
    return z.map([&](Value part) { return b.reshape(part, to); });
  };
  int64_t radix = length <= kLongestDirect
                      ? 1
                      : std::min(kLargestRadix, int64_t(std::sqrt(length)));
  while (length % radix != 0)
    --radix;
  int64_t rest = length / radix, kept = llvm::divideCeilSigned(count, radix);
  if (radix == 1) {
    x = reshape(x, {signals, b.size(length)});
    x = x.times(makeRoots(x.re, length, count, length, sign), multiply);
  } else {
    x = reshape(x, {signals, b.size(radix), b.size(rest)});
    x = makeRoots(x.re, radix, radix, radix, sign).times(x, multiply);
    x = x * makeRoots(x.re, radix, rest, length, sign);
    x = transform(b, x, rest, kept, sign).map([&](Value part) {
      return b.transpose(part, {0, 2, 1});
    });
  }
  shape.back() = b.size(kept * radix);
  return reshape(x, shape).map([&](Value part) {
    return b.sliceAxis(part, std::ssize(shape) - 1, 0, count);
  });
}

/// The first `count` elements of the last axis of operand 0.
static Complex readSignals(NodeBuilder &b, int64_t count) {
  Complex x = Complex::read(b, 0);
  int64_t axis = b.wrapAxis(-1, b.getRank(x.re));
  if (b.failed())
    return x;
  b.checkAtLeast(b.getSizes(x.re)[axis], b.size(count),
                 "the signal is shorter than the transform");
  return x.map([&](Value part) {
    return b.sliceAxis(part, axis, b.size(0), b.size(count));
  });
}

static int64_t readLength(NodeBuilder &b) {
  int64_t length = b.getConstantInt(1, "length");
  b.require(length > 0 && llvm::isInt<28>(length),
            "cannot transform {0} elements", length);
  return length;
}

template <int Sign>
static void buildTransform(NodeBuilder &b) {
  int64_t length =
      b.getStaticSize(b.input(0), b.wrapAxis(-1, b.getRank(b.input(0))));
  Complex x = Complex::read(b, 0);
  if (length > 0)
    x = transform(b, x, length, length, Sign);
  x.map([&](Value part) {
     return Sign > 0 ? x.re.with(part) / double(length) : part;
   }).yield(b);
}

static void buildRealTransform(NodeBuilder &b) {
  int64_t length = readLength(b);
  transform(b, readSignals(b, length), length, length / 2 + 1, -1).yield(b);
}

/// The missing frequencies are the conjugates of the given ones.
static void buildInverseRealTransform(NodeBuilder &b) {
  int64_t length = readLength(b), given = length / 2 + 1;
  Complex x = readSignals(b, given);
  if (!b.require(bool(x.im.value), "input 0 must be complex"))
    return;
  int64_t axis = b.getRank(x.re) - 1, missing = length - given;
  Complex mirror = x.map([&](Value part) {
    return b.sliceAxis(part, axis, missing, missing, -1);
  });
  x.re.value = b.concat({x.re, mirror.re}, axis);
  x.im.value = b.concat({x.im, -mirror.im}, axis);
  b.yield(transform(b, x, length, length, 1).re / double(length));
}

//===----------------------------------------------------------------------===//
// Audio
//===----------------------------------------------------------------------===//

/// Frames under a periodic Hann window, each padded to a power of two.
static void buildSpectrogram(NodeBuilder &b) {
  Value channels = b.transpose(b.input(0, 2), {1, 0});
  int64_t window = b.getInt("window_size"), stride = b.getInt("stride");
  if (!b.require(window > 1 && stride > 0 && llvm::isInt<28>(window | stride),
                 "cannot take frames of {0} samples, {1} apart", window,
                 stride))
    return;
  OpFoldResult frames =
      b.sizes.max(b.sizes.floorDiv(b.sizes.add(b.getSizes(channels)[1],
                                               b.size(stride - window)),
                                   b.size(stride)),
                  b.size(0));
  Term x{&b, gatherWindows(b, channels, 1, frames, {0, window, stride})};
  x = x * makeMatrix(x, 1, window, [&](int64_t, int64_t index) {
        return 0.5 - 0.5 * std::cos(kTurn * double(index) / double(window));
      });
  auto length = int64_t(llvm::PowerOf2Ceil(window));
  x.value = b.pad(x, x.with(0), {0, 0, 0}, {0, 0, length - window});
  auto [re, im] = transform(b, {x, {&b, {}}}, length, length / 2 + 1, -1);
  Term square = re * re, power = square + im * im;
  b.yield(b.getBool("magnitude_squared") ? power : sqrt(power));
}

static double toMel(double hertz) { return 1127 * std::log1p(hertz / 700); }

/// Triangular filters on the magnitudes, their logarithm, and a cosine
/// transform.
static void buildCepstrum(NodeBuilder &b) {
  Term power{&b, b.input(0, 3)};
  int64_t bins = b.getStaticSize(power, 2);
  int64_t rate = b.getConstantInt(1, "sample rate");
  int64_t filters = b.getInt("filterbank_channel_count", 40);
  int64_t count = b.getInt("dct_coefficient_count", 13);
  double lowest = b.getFloat("lower_frequency_limit", 20);
  double highest = b.getFloat("upper_frequency_limit", 4000);
  double binWidth = 0.5 * double(rate) / double(bins - 1);
  if (!b.require(bins > 1 && rate > 0 && count > 0 && count <= filters &&
                     lowest >= 0 && highest > lowest &&
                     highest / binWidth < double(bins),
                 "cannot take {0} coefficients of {1} filters from {2} to {3} "
                 "Hz, at a rate of {4} and with {5} bins",
                 count, filters, lowest, highest, rate, bins))
    return;
  auto first = int64_t(1.5 + lowest / binWidth),
       last = int64_t(highest / binWidth);
  double spacing = (toMel(highest) - toMel(lowest)) / double(filters + 1);
  Term bank =
      makeMatrix(power, bins, filters, [&](int64_t bin, int64_t filter) {
        double place =
            (toMel(double(bin) * binWidth) - toMel(lowest)) / spacing;
        double weight = 1 - std::abs(place - double(filter + 1));
        return bin < first || bin > last ? 0 : std::max(weight, 0.0);
      });
  Term energies = power.with(b.infer<MatMulOp>(sqrt(power), bank));
  Term logarithms = log(max(energies, energies.with(1e-12)));
  Term cosines = makeMatrix(power, filters, count, [&](int64_t i, int64_t j) {
    return std::sqrt(2 / double(filters)) *
           std::cos(kTurn / 2 * double(j) * (double(i) + 0.5) /
                    double(filters));
  });
  b.yield(b.infer<MatMulOp>(logarithms, cosines));
}

ArrayRef<OpRow> qat::getSpectralRows() {
  using enum NodeTrait;
  using enum OpRole;
  constexpr StringLiteral kSpectrum = "output:$Tcomplex=complex64";
  constexpr StringLiteral kTypes = "Treal:float Tcomplex:complex";
  static const OpRow rows[] = {
      {"AudioSpectrogram", "p", "spectrogram:float32", Other, NeverNegative,
       "window_size stride magnitude_squared", buildSpectrogram},
      {"FFT", "p", kSpectrum, Other, None, "Tcomplex:complex",
       buildTransform<-1>},
      {"IFFT", "p", kSpectrum, Other, None, "Tcomplex:complex",
       buildTransform<1>},
      {"IRFFT", "pp", "output:$Treal=float32", Other, None, kTypes,
       buildInverseRealTransform},
      {"Mfcc", "pp", "output:float32", Other, None,
       "upper_frequency_limit lower_frequency_limit filterbank_channel_count "
       "dct_coefficient_count",
       buildCepstrum},
      {"RFFT", "pp", kSpectrum, Other, None, kTypes, buildRealTransform},
  };
  return rows;
}
