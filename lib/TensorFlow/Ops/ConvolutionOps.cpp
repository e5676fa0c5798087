// Convolutions and pools.

#include "Indices.h"

#include "qat/Dialect/QuantizerOps.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kMaxDepthTaps = 256;

namespace {
/// A node's window attributes, for the spatial axes alone.
struct WindowAttrs {
  Ints strides, dilations;
  /// Before and after each axis; none for SAME.
  std::optional<Ints> padding;
};
} // namespace

/// Drops the batch and channel entries, `width` each, which must be neutral.
static Ints keepSpatial(NodeBuilder &b, ArrayRef<int64_t> list, StringRef key,
                        size_t axes, size_t width = 1) {
  int64_t neutral = width == 1;
  if (!b.require(list.size() == (axes + 2) * width,
                 "'{0}' needs {1} entries, but has {2}", key,
                 (axes + 2) * width, list.size()))
    return Ints(axes * width, neutral);
  size_t first = (isChannelsFirst(b.node) ? 2 : 1) * width;
  for (auto [index, entry] : llvm::enumerate(list)) {
    bool spatial = index >= first && index < first + axes * width;
    b.require(spatial ? entry >= neutral && llvm::isUInt<31>(entry)
                      : entry == neutral,
              "'{0}' of [{1}] is not supported", key,
              llvm::iterator_range(list));
  }
  return Ints(list.slice(first, axes * width));
}

static WindowAttrs readWindow(NodeBuilder &b, ArrayRef<int64_t> strides,
                              size_t axes = 2) {
  WindowAttrs window;
  window.strides = keepSpatial(b, strides, "strides", axes);
  window.dilations = keepSpatial(b, b.getInts("dilations", Ints(axes + 2, 1)),
                                 "dilations", axes);
  StringRef padding = b.getString("padding");
  if (padding == "VALID")
    window.padding = Ints(2 * axes, 0);
  else if (padding == "EXPLICIT")
    window.padding = keepSpatial(b, b.getInts("explicit_paddings"),
                                 "explicit_paddings", axes, 2);
  return window;
}

static Value toChannelsLast(NodeBuilder &b, Value x) {
  if (b.failed() || !isChannelsFirst(b.node))
    return x;
  Ints order = llvm::to_vector(llvm::seq(b.getRank(x)));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return b.transpose(x, order);
}

static Value toNodeFormat(NodeBuilder &b, Value x) {
  if (b.failed() || !isChannelsFirst(b.node))
    return x;
  Ints order = llvm::to_vector(llvm::seq(b.getRank(x)));
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return b.transpose(x, order);
}

static DenseI64ArrayAttr getPaddingAttr(NodeBuilder &b,
                                        const std::optional<Ints> &padding) {
  return padding ? b.builder.getDenseI64ArrayAttr(*padding) : nullptr;
}

/// Typed convolutions get a static number of channels: that of the filter.
static Value fixChannels(NodeBuilder &b, Value x, Value filter) {
  if (b.failed() || !getRankedType(x).isDynamicDim(3))
    return x;
  Sizes shape = b.getSizes(x);
  OpFoldResult wanted = b.size(b.getStaticSize(filter, 2));
  b.checkEqual(std::exchange(shape[3], wanted), wanted,
               "the channels do not fit the filter");
  return b.reshape(x, shape);
}

template <typename OpT>
static Value convolve(NodeBuilder &b, Value x, Value filter,
                      const WindowAttrs &window) {
  return b.infer<OpT>(fixChannels(b, x, filter), filter,
                      ArrayRef(window.strides), ArrayRef(window.dilations),
                      getPaddingAttr(b, window.padding));
}

template <typename OpT>
static void buildConvolution(NodeBuilder &b) {
  WindowAttrs window = readWindow(b, b.getInts("strides"));
  Value x = toChannelsLast(b, b.input(0, 4));
  b.yield(toNodeFormat(b, convolve<OpT>(b, x, b.input(1, 4), window)));
}

/// A unit-stride convolution whose padding may be negative, to crop.
template <typename OpT>
static Value convolveAndCrop(NodeBuilder &b, Value x, Value filter,
                             ArrayRef<int64_t> dilations,
                             ArrayRef<int64_t> padding) {
  WindowAttrs window{{1, 1}, Ints(dilations), Ints()};
  for (int64_t amount : padding)
    window.padding->push_back(std::max<int64_t>(amount, 0));
  Value y = convolve<OpT>(b, x, filter, window);
  auto getCrop = [&](int64_t entry) {
    return b.size(std::max<int64_t>(-padding[entry], 0));
  };
  for (int64_t axis : {0, 1})
    y = cropAxis(b, y, axis + 1, getCrop(2 * axis), getCrop(2 * axis + 1));
  return y;
}

namespace {
/// A window along an axis whose size may be open.
struct Sliding {
  Sliding(NodeBuilder &b, OpFoldResult input, int64_t taps,
          const WindowAttrs &attrs, size_t side);

  /// Its size and its padding are the fields below.
  WindowAxis window;
  OpFoldResult padBefore, padAfter, output;
};
} // namespace

Sliding::Sliding(NodeBuilder &b, OpFoldResult input, int64_t taps,
                 const WindowAttrs &attrs, size_t side)
    : window{0, taps, attrs.strides[side], attrs.dilations[side]} {
  if (!b.require(taps > 0 && llvm::isUInt<31>(taps),
                 "a window of {0} taps is not supported", taps))
    window = {};
  SizeResolver &sizes = b.sizes;
  OpFoldResult stride = b.size(window.stride), zero = b.size(0);
  OpFoldResult overlap = b.size(window.getReach() - window.stride);
  if (attrs.padding) {
    padBefore = b.size((*attrs.padding)[2 * side]);
    padAfter = b.size((*attrs.padding)[2 * side + 1]);
    OpFoldResult padded = sizes.add(input, sizes.add(padBefore, padAfter));
    output =
        sizes.max(sizes.floorDiv(sizes.sub(padded, overlap), stride), zero);
    return;
  }
  output = sizes.floorDiv(sizes.add(input, b.size(window.stride - 1)), stride);
  OpFoldResult total = sizes.max(
      sizes.sub(sizes.add(sizes.mul(output, stride), overlap), input), zero);
  padBefore = sizes.floorDiv(total, b.size(2));
  padAfter = sizes.sub(total, padBefore);
}

/// Puts `stride - 1` zeros after each element of an axis, which keeps an open
/// size a plain multiple.
static Value spreadAxis(NodeBuilder &b, Value x, int64_t axis, int64_t stride) {
  if (b.failed() || stride == 1)
    return x;
  Sizes shape = b.getSizes(x);
  shape[axis] = b.sizes.mul(shape[axis], b.size(stride));
  return b.reshape(b.padAxis(b.insertAxis(x, axis + 1), b.scalar(0, x),
                             axis + 1, b.size(0), b.size(stride - 1)),
                   shape);
}

/// Spreads the spatial axes of `x` out by the strides, for the transpose of a
/// convolution of `sides`. Gives the padding that is still missing before and
/// after each; a negative amount is to be cropped.
static Ints spreadImage(NodeBuilder &b, Value &x, Value filter,
                        ArrayRef<OpFoldResult> sides,
                        const WindowAttrs &attrs) {
  SizeResolver &sizes = b.sizes;
  Ints padding, none(b.getRank(x), 0), gaps = none;
  for (auto [index, side] : llvm::enumerate(sides)) {
    int64_t axis = int64_t(index) + 1;
    Sliding forward(b, side, b.getStaticSize(filter, axis - 1), attrs, index);
    if (b.failed())
      return {};
    OpFoldResult steps = b.getSizes(x)[axis];
    b.checkEqual(steps, forward.output,
                 llvm::formatv("axis {0} of the result does not convolve to "
                               "that of {1}",
                               axis, x.getType()));
    int64_t stride = forward.window.stride, reach = forward.window.getReach();
    OpFoldResult spread = sizes.mul(steps, b.size(stride));
    if (getConstantIntValue(steps).value_or(0) > 0 && isa<Attribute>(side)) {
      gaps[axis] = stride - 1;
      spread = sizes.sub(spread, b.size(stride - 1));
    } else {
      x = spreadAxis(b, x, axis, stride);
    }
    OpFoldResult before = sizes.sub(b.size(reach - 1), forward.padBefore);
    OpFoldResult after = sizes.sub(sizes.add(side, forward.padBefore), spread);
    if (auto known = getConstantIntValues({before, after})) {
      padding.append(*known);
      continue;
    }
    OpFoldResult zero = b.size(0), low = sizes.max(before, zero);
    x = b.padAxis(x, b.scalar(0, x), axis, low, sizes.max(after, zero));
    x = b.sliceAxis(x, axis, sizes.sub(low, before),
                    sizes.add(side, b.size(reach - 1)));
    padding.append({0, 0});
  }
  x = b.pad(x, b.scalar(0, x), none, none, gaps);
  return padding;
}

/// Spreads the input out by the strides, and convolves it with the filter
/// reversed.
static void buildTransposedConvolution(NodeBuilder &b) {
  WindowAttrs window = readWindow(b, b.getInts("strides"));
  Value filter = b.input(1, 4), x = toChannelsLast(b, b.input(2, 4));
  Sizes shape = b.getShapeOperand(0, "result's shape");
  if (shape.size() == 4) {
    int64_t first = isChannelsFirst(b.node) ? 2 : 1;
    b.checkEqual(shape[isChannelsFirst(b.node) ? 1 : 3],
                 b.size(b.getStaticSize(filter, 2)),
                 "a transposed convolution with groups is not supported");
    shape = {shape[first], shape[first + 1]};
  }
  if (!b.require(shape.size() == 2, "the result must have four axes") ||
      !b.checkShape(shape))
    return;
  Ints padding = spreadImage(b, x, filter, shape, window);
  if (b.failed())
    return;
  filter = b.transpose(b.reverse(b.reverse(filter, 0), 1), {0, 1, 3, 2});
  b.yield(toNodeFormat(
      b, convolveAndCrop<Conv2DOp>(b, x, filter, window.dilations, padding)));
}

template <typename OpT>
static Value dilate(NodeBuilder &b, OpT convolution, Value image,
                    ArrayRef<int64_t> block, ArrayRef<int64_t> padding) {
  auto isAll = [](ArrayRef<int64_t> values, int64_t wanted) {
    return llvm::count(values, wanted) == int64_t(values.size());
  };
  if (!isAll(convolution.getStrides(), 1) ||
      !isAll(convolution.getDilations(), 1) || !convolution.getPadding() ||
      !isAll(*convolution.getPadding(), 0))
    return {};
  return convolveAndCrop<OpT>(b, image, convolution.getFilter(), block,
                              padding);
}

Value qat::buildDilatedConvolution(NodeBuilder &b, ArrayRef<int64_t> block,
                                   ArrayRef<OpFoldResult> crops) {
  Value tensor = b.node.getOperand(0);
  auto quantizer = tensor.getDefiningOp<FakeQuantOp>();
  if (quantizer && (quantizer.getAxis() || quantizer.isMeasured()))
    return {};
  if (quantizer)
    tensor = quantizer.getInput();
  auto layer = tensor.getDefiningOp<NodeOp>();
  if (block.size() != 2 || !layer || getRole(layer) != OpRole::Layer)
    return {};
  auto spread = layer.getOperand(0).getDefiningOp<NodeOp>();
  if (!spread || !spread.is("SpaceToBatchND") || spread.getNumOperands() != 3 ||
      !b.lookup(tensor) ||
      llvm::any_of(spread.getOperands(),
                   [&](Value operand) { return !b.lookup(operand); }))
    return {};
  Operation *typed = b.lookup(tensor).getDefiningOp();
  Tensor spreadBlock = b.folder.getTensor(b.lookup(spread.getOperand(1)));
  Sizes margins =
      b.unpackSizes(b.lookup(spread.getOperand(2))).value_or(Sizes());
  if (!isa_and_present<Conv2DOp, DepthwiseConv2DOp>(typed) ||
      typed->getOperand(0) != b.lookup(layer.getOperand(0)) || !spreadBlock ||
      !llvm::equal(spreadBlock.toInts(), block) || margins.size() != 4)
    return {};

  // What fills the last block of an open size is cropped again.
  Ints padding;
  for (auto [amount, crop] : llvm::zip_equal(margins, crops)) {
    std::optional<int64_t> rest =
        getConstantIntValue(b.sizes.sub(amount, crop));
    if (!rest)
      return {};
    padding.push_back(*rest);
  }
  Value image = b.lookup(spread.getOperand(0));
  Value y =
      isa<Conv2DOp>(typed)
          ? dilate(b, cast<Conv2DOp>(typed), image, block, padding)
          : dilate(b, cast<DepthwiseConv2DOp>(typed), image, block, padding);
  if (!y || !quantizer)
    return y;
  SmallVector<Value> operands{y};
  for (Value operand : llvm::drop_begin(quantizer->getOperands()))
    operands.push_back(b.lookup(operand));
  if (llvm::is_contained(operands, Value()))
    return {};
  FailureOr<Operation *> clone = cloneQuantizer(b.builder, quantizer, operands);
  return failed(clone) ? Value() : (*clone)->getResult(0);
}

/// Lays the pixels under each window side by side, as channels.
static void buildImagePatches(NodeBuilder &b) {
  Value x = b.input(0, 4);
  Ints taps = keepSpatial(b, b.getInts("ksizes"), "ksizes", 2);
  Ints rates = keepSpatial(b, b.getInts("rates"), "rates", 2);
  WindowAttrs attrs = readWindow(b, b.getInts("strides"));
  attrs.dilations = rates;
  // Columns first, so that the axis of the rows stays where it is.
  for (int64_t axis = 2; axis > 0 && !b.failed(); --axis) {
    Sliding side(b, b.getSizes(x)[axis], taps[axis - 1], attrs, axis - 1);
    x = b.padAxis(x, b.scalar(0, x), axis, side.padBefore, side.padAfter);
    x = gatherWindows(b, x, axis, side.output, side.window);
  }
  x = b.transpose(x, {0, 1, 3, 2, 4, 5});
  if (b.failed())
    return;
  Sizes shape = b.getSizes(x);
  b.yield(b.reshape(x, {shape[0], shape[1], shape[2],
                        b.sizes.product(ArrayRef(shape).drop_front(3))}));
}

static Value pool(NodeBuilder &b, PoolKind kind, Value x,
                  ArrayRef<int64_t> extent, const WindowAttrs &window) {
  return b.infer<Pool2DOp>(kind, x, extent, ArrayRef(window.strides),
                           getPaddingAttr(b, window.padding));
}

/// TensorFlow's windows over channels tile them, and span one pixel.
static Value poolChannels(NodeBuilder &b, ArrayRef<int64_t> extent,
                          ArrayRef<int64_t> strides) {
  Value x = b.input(0, 4);
  int64_t channels = b.getStaticSize(x, 3), width = extent[3];
  if (!b.require(extent == ArrayRef<int64_t>{1, 1, 1, width} &&
                     strides == extent && channels % width == 0 &&
                     b.getString("padding") != "EXPLICIT",
                 "'ksize' of [{0}] must equal the strides, and tile the "
                 "channels of one pixel",
                 llvm::iterator_range(extent)))
    return {};
  Sizes shape = b.getSizes(x);
  shape.back() = b.size(channels / width);
  shape.push_back(b.size(width));
  return b.reduce(ReduceKind::Max, b.reshape(x, shape), 4);
}

template <PoolKind Kind>
static void buildPool(NodeBuilder &b) {
  bool operands = b.inputs.size() == 3;
  Ints extent = operands ? b.getConstantInts(1, "window") : b.getInts("ksize");
  Ints strides =
      operands ? b.getConstantInts(2, "strides") : b.getInts("strides");
  if (Kind == PoolKind::Max && !isChannelsFirst(b.node) && extent.size() == 4 &&
      extent[3] > 1)
    return b.yield(poolChannels(b, extent, strides));
  extent = keepSpatial(b, extent, "ksize", 2);
  WindowAttrs window = readWindow(b, strides);
  Value x = toChannelsLast(b, b.input(0, 4));
  b.yield(toNodeFormat(b, pool(b, Kind, x, extent, window)));
}

//===----------------------------------------------------------------------===//
// Volumes, as stacks of images
//===----------------------------------------------------------------------===//

/// The window of the rows and columns of a volume.
static WindowAttrs dropDepth(WindowAttrs window) {
  window.strides.erase(window.strides.begin());
  window.dilations.erase(window.dilations.begin());
  if (window.padding)
    window.padding->erase(window.padding->begin(), window.padding->begin() + 2);
  return window;
}

/// Applies `function` to the images of an NDHWC volume.
static Value mapImages(NodeBuilder &b, Value x,
                       function_ref<Value(Value)> function) {
  if (b.failed())
    return {};
  Sizes in = b.getSizes(x);
  Value y =
      function(b.reshape(x, {b.sizes.mul(in[0], in[1]), in[2], in[3], in[4]}));
  if (b.failed())
    return {};
  Sizes out = b.getSizes(y);
  return b.reshape(y, {in[0], in[1], out[1], out[2], out[3]});
}

/// Lays the planes under each window side by side, as channels.
static Value convolveVolume(NodeBuilder &b, Value x, Value filter,
                            const WindowAttrs &window) {
  Ints taps;
  for (int64_t axis = 0; axis < 5; ++axis)
    taps.push_back(b.getStaticSize(filter, axis));
  if (!b.require(taps[0] >= 1 && taps[0] <= kMaxDepthTaps,
                 "a filter depth of {0} is not supported", taps[0]))
    return {};
  int64_t groups =
      std::max<int64_t>(getShape(x)[4] / std::max<int64_t>(taps[3], 1), 1);
  b.checkEqual(b.getSizes(x)[4], b.size(groups * taps[3]),
               "the channels do not fit the filter");
  Sliding depth(b, b.getSizes(x)[1], taps[0], window, 0);
  x = b.padAxis(x, b.scalar(0, x), 1, depth.padBefore, depth.padAfter);

  SmallVector<Value> parts;
  for (int64_t tap = 0; tap < taps[0]; ++tap)
    parts.push_back(b.sliceAxis(x, 1, b.size(tap * depth.window.dilation),
                                depth.output, depth.window.stride));
  filter = b.reshape(b.transpose(filter, {1, 2, 0, 3, 4}),
                     {taps[1], taps[2], taps[0] * taps[3], taps[4]});
  x = b.concat(parts, 4);
  if (groups > 1 && !b.failed()) {
    // The planes of each group have to lie together.
    Sizes shape = b.getSizes(x);
    Sizes split(shape.begin(), shape.end() - 1);
    split.append({b.size(taps[0]), b.size(groups), b.size(taps[3])});
    x = b.reshape(b.transpose(b.reshape(x, split), {0, 1, 2, 3, 5, 4, 6}),
                  shape);
  }
  return mapImages(b, x, [&](Value images) {
    return convolve<Conv2DOp>(b, images, filter, dropDepth(window));
  });
}

static void buildConv3D(NodeBuilder &b) {
  WindowAttrs window = readWindow(b, b.getInts("strides"), 3);
  Value x = toChannelsLast(b, b.input(0, 5));
  b.yield(toNodeFormat(b, convolveVolume(b, x, b.input(1, 5), window)));
}

/// As for images: spreads the input out, and reverses the filter.
static void buildTransposedConv3D(NodeBuilder &b) {
  WindowAttrs window = readWindow(b, b.getInts("strides"), 3);
  Value filter = b.input(1, 5), x = toChannelsLast(b, b.input(2, 5));
  Sizes shape = b.getShapeOperand(0, "result's shape");
  if (!b.require(shape.size() == 5, "the result must have five axes"))
    return;
  bool channelsFirst = isChannelsFirst(b.node);
  b.checkEqual(shape[channelsFirst ? 1 : 4], b.size(b.getStaticSize(filter, 3)),
               "a transposed convolution with groups is not supported");
  shape = Sizes(ArrayRef(shape).slice(channelsFirst ? 2 : 1, 3));
  if (!b.checkShape(shape) ||
      !b.require(!window.padding ||
                     llvm::all_of(*window.padding,
                                  [](int64_t size) { return size == 0; }),
                 "explicit padding is not supported"))
    return;

  Ints padding = spreadImage(b, x, filter, shape, window);
  for (int64_t axis = 0; axis < 3 && !b.failed(); ++axis) {
    int64_t before = padding[2 * axis], after = padding[2 * axis + 1];
    x = b.padAxis(x, b.scalar(0, x), axis + 1, b.size(before),
                  b.size(std::max<int64_t>(after, 0)));
    x = cropAxis(b, x, axis + 1, b.size(0),
                 b.size(std::max<int64_t>(-after, 0)));
    filter = b.reverse(filter, axis);
  }
  filter = b.transpose(filter, {0, 1, 2, 4, 3});
  b.yield(toNodeFormat(
      b,
      convolveVolume(b, x, filter, {{1, 1, 1}, window.dilations, Ints(6, 0)})));
}

/// Both kinds of pool separate: first within each image, then across them.
template <PoolKind Kind>
static void buildPool3D(NodeBuilder &b) {
  Ints extent = keepSpatial(b, b.getInts("ksize"), "ksize", 3);
  WindowAttrs window = readWindow(b, b.getInts("strides"), 3);
  Value x = mapImages(b, toChannelsLast(b, b.input(0, 5)), [&](Value images) {
    return pool(b, Kind, images, ArrayRef(extent).drop_front(),
                dropDepth(window));
  });
  if (b.failed())
    return;
  Sizes shape = b.getSizes(x);
  window.strides = {window.strides[0], 1};
  if (window.padding)
    window.padding = {(*window.padding)[0], (*window.padding)[1], 0, 0};
  x = b.reshape(
      x, {shape[0], shape[1], b.sizes.mul(shape[2], shape[3]), shape[4]});
  x = pool(b, Kind, x, {extent[0], 1}, window);
  if (b.failed())
    return;
  shape[1] = b.getSizes(x)[1];
  b.yield(toNodeFormat(b, b.reshape(x, shape)));
}

ArrayRef<OpRow> qat::getConvolutionRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"AvgPool", "d", "output:$T", Average, None,
       "ksize strides padding=SAME|VALID data_format=NHWC|NCHW T:float",
       buildPool<PoolKind::Average>},
      {"AvgPool3D", "d", "output:$T", Average, None,
       "ksize strides padding=SAME|VALID data_format=NDHWC|NCDHW T:float",
       buildPool3D<PoolKind::Average>},
      {"Conv2D", "dw", "output:$T", Layer, None,
       "T:number strides ~use_cudnn_on_gpu padding=SAME|VALID|EXPLICIT "
       "explicit_paddings "
       "data_format=NHWC|NCHW dilations",
       buildConvolution<Conv2DOp>},
      {"Conv2DBackpropInput", "pwd", "output:$T", Layer, Transposed,
       "T:number strides ~use_cudnn_on_gpu padding=SAME|VALID|EXPLICIT "
       "explicit_paddings "
       "data_format=NHWC|NCHW dilations",
       buildTransposedConvolution},
      {"Conv3D", "dw", "output:$T", Layer, Volumetric,
       "T:float strides padding=SAME|VALID data_format=NDHWC|NCDHW dilations",
       buildConv3D},
      {"Conv3DBackpropInputV2", "pwd", "output:$T", Layer,
       Transposed | Volumetric,
       "T:float strides padding=SAME|VALID data_format=NDHWC|NCDHW dilations "
       "Tshape:integer",
       buildTransposedConv3D},
      {"DepthwiseConv2dNative", "dw", "output:$T", Layer, Depthwise,
       "T:float strides padding=SAME|VALID|EXPLICIT explicit_paddings "
       "data_format=NHWC|NCHW "
       "dilations",
       buildConvolution<DepthwiseConv2DOp>},
      {"ExtractImagePatches", "d", "patches:$T", Movement, None,
       "ksizes strides rates T:any padding=SAME|VALID", buildImagePatches},
      {"MaxPool", "d", "output:$T=float32", Movement, PicksExtreme,
       "T:number ksize strides padding=SAME|VALID|EXPLICIT explicit_paddings "
       "data_format=NHWC|NCHW",
       buildPool<PoolKind::Max>},
      {"MaxPool3D", "d", "output:$T", Movement, PicksExtreme,
       "ksize strides padding=SAME|VALID data_format=NDHWC|NCDHW T:float",
       buildPool3D<PoolKind::Max>},
      {"MaxPoolV2", "dpp", "output:$T=float32", Movement, PicksExtreme,
       "T:number padding=SAME|VALID data_format=NHWC|NCHW",
       buildPool<PoolKind::Max>},
  };
  return rows;
}
