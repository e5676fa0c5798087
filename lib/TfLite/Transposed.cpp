// A transposed convolution reaches here as a convolution of an image with gaps.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

/// The padding with which LiteRT's own operator computes `op`, if any.
static std::optional<tflite::Padding> matchPadding(Conv2DOp op, Shape image,
                                                   Shape strides) {
  static constexpr int64_t kNone[4] = {};
  Window window = op.getWindow();
  for (bool isSame : {true, false}) {
    Window forward =
        makeWindow(getShape(op), {window[0].taps, window[1].taps}, strides,
                   {1, 1}, isSame ? std::nullopt : std::optional(Shape(kNone)));
    if (llvm::all_of(llvm::seq(2), [&](int side) {
          return forward[side].getOutput() == image[side + 1] &&
                 forward[side].padBefore + window[side].padBefore ==
                     window[side].taps - 1;
        }))
      return isSame ? tflite::Padding::Same : tflite::Padding::Valid;
  }
  return std::nullopt;
}

Id Exporter::addTransposed(Id image, Conv2DOp op, Filter filter, Shape strides,
                           tflite::Padding padding, Encoding result) {
  // The taps of each channel go back into their own order.
  Shape shape = filter.levels.getShape();
  int64_t taps = shape[1] * shape[2], depth = shape[3];
  Tensor rows = filter.levels.reshape({shape[0] * taps, depth});
  filter.levels =
      rows.gatherRows(shape[0] * taps,
                      [&](int64_t row) {
                        return row / taps * taps + taps - 1 - row % taps;
                      })
          .reshape(shape);
  auto [weights, bias] =
      addFilter(std::move(filter), writer.getEncoding(image), result);
  tflite::TransposeConvOptionsT options;
  options.padding = padding;
  options.stride_y = int32_t(strides[0]);
  options.stride_x = int32_t(strides[1]);
  return writer.add(Code::TransposeConv,
                    {writer.addInts(getShape(op)), weights, image, bias},
                    getShape(op), result, options);
}

namespace {
/// The results along one axis whose positions leave the same remainder by the
/// stride. They are an ordinary convolution, with every so many taps.
struct TapPhase {
  TapPhase(const WindowAxis &whole, int64_t size, int64_t stride,
           int64_t remainder) {
    // Tap `t` reads pixel `i + (t - origin) / stride` for result `i`.
    int64_t origin = whole.padBefore - remainder;
    int64_t before =
        std::max<int64_t>(llvm::divideFloorSigned(origin, stride), 0);
    int64_t results = llvm::divideCeilSigned(whole.getOutput(), stride);
    firstTap = origin - before * stride;
    int64_t taps =
        std::max({llvm::divideCeilSigned(whole.taps - firstTap, stride),
                  size + before - results + 1, int64_t(1)});
    axis = {size, taps, 1, 1, before, results + taps - 1 - before - size};
  }

  bool hasWindowOf(const TapPhase &other) const {
    return axis.taps == other.axis.taps &&
           axis.padBefore == other.axis.padBefore;
  }

  WindowAxis axis;
  /// Taps outside the filter are zero.
  int64_t firstTap;
};
} // namespace

/// The channels of each phase in turn. They all have the same window.
static Filter pickTaps(const Filter &whole, Shape strides,
                       ArrayRef<std::array<TapPhase, 2>> phases) {
  Shape shape = whole.levels.getShape();
  int64_t rows = phases[0][0].axis.taps, columns = phases[0][1].axis.taps;
  Filter filter = {Tensor(ScalarType::I8, {std::ssize(phases) * shape[0], rows,
                                           columns, shape[3]})};
  const int8_t *from = whole.levels.getValues<int8_t>().data();
  int8_t *to = filter.levels.getMutableValues<int8_t>().data();
  for (const std::array<TapPhase, 2> &phase : phases) {
    llvm::append_range(filter.scales, whole.scales);
    llvm::append_range(filter.biases, whole.biases);
    for (int64_t channel = 0; channel < shape[0]; ++channel)
      for (int64_t tap = 0; tap < rows * columns; ++tap, to += shape[3]) {
        int64_t y = phase[0].firstTap + tap / columns * strides[0];
        int64_t x = phase[1].firstTap + tap % columns * strides[1];
        if (y >= 0 && y < shape[1] && x >= 0 && x < shape[2])
          std::copy_n(from +
                          ((channel * shape[1] + y) * shape[2] + x) * shape[3],
                      shape[3], to);
      }
  }
  return filter;
}

Id Exporter::addPhases(Id image, Conv2DOp op, const Filter &filter,
                       Shape strides, Encoding result, Interval bounds) {
  Window window = op.getWindow();
  Shape sides = writer.getShape(image), shape = getShape(op);
  SmallVector<std::array<TapPhase, 2>> phases;
  for (int64_t y = 0; y < strides[0]; ++y)
    for (int64_t x = 0; x < strides[1]; ++x)
      phases.push_back({TapPhase(window[0], sides[1], strides[0], y),
                        TapPhase(window[1], sides[2], strides[1], x)});
  SmallVector<Id> parts;
  for (ArrayRef<std::array<TapPhase, 2>> rest = phases; !rest.empty();) {
    auto alike = rest.take_while([&](const std::array<TapPhase, 2> &phase) {
      return phase[0].hasWindowOf(rest[0][0]) &&
             phase[1].hasWindowOf(rest[0][1]);
    });
    parts.push_back(
        clamp(addConvolution(image, {rest[0][0].axis, rest[0][1].axis},
                             pickTaps(filter, strides, alike), result),
              bounds));
    rest = rest.drop_front(alike.size());
  }

  Id joined = concatenate(parts, 3);
  int64_t rows = writer.getShape(joined)[1],
          columns = writer.getShape(joined)[2];
  joined = reshape(joined, {ShapedType::kDynamic, columns, strides[0],
                            strides[1] * shape[3]});
  joined =
      reshape(transpose(joined, {0, 2, 1, 3}),
              {shape[0], rows * strides[0], columns * strides[1], shape[3]});
  if (writer.getShape(joined) == shape)
    return joined;
  return slice(joined, {0, 0, 0, 0}, {-1, shape[1], shape[2], shape[3]},
               {1, 1, 1, 1});
}

std::optional<Id> Exporter::emitTransposed(Conv2DOp op, const Filter &filter,
                                           Encoding input, Encoding result,
                                           Interval bounds) {
  auto gaps = op.getInput().getDefiningOp<PadOp>();
  if (!padsWithZeros(gaps) || llvm::count(gaps.getLow(), 0) != 4 ||
      llvm::count(gaps.getHigh(), 0) != 4 ||
      (gaps.getInterior()[0] | gaps.getInterior()[3]) ||
      llvm::count(op.getStrides(), 1) != 2 ||
      llvm::count(op.getDilations(), 1) != 2 ||
      ShapedType::isDynamicShape(getShape(op).drop_front()) ||
      filter.levels.getShape()[3] != getShape(gaps)[3])
    return std::nullopt;
  int64_t strides[] = {gaps.getInterior()[1] + 1, gaps.getInterior()[2] + 1};
  Id image = get(gaps.getInput(), Target::of(input));
  // LiteRT's own operator takes the whole shape of its result, and XNNPACK
  // needs that to be constant.
  std::optional<tflite::Padding> padding =
      matchPadding(op, getShape(gaps.getInput()), strides);
  if (!padding || op.getType().isDynamicDim(0))
    return addPhases(image, op, filter, strides, result, bounds);
  return clamp(addTransposed(image, op, filter, strides, *padding, result),
               bounds);
}
