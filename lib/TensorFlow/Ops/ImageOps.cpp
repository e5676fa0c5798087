// Resizing, and the ops that trade space for channels or for batch.

#include "../NodeBuilder.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Resizing
//===----------------------------------------------------------------------===//

namespace {
struct ResizeAxis {
  int64_t axis, from, to;
  bool alignCorners, halfPixel;

  /// Where output `index` samples the input, in TensorFlow's float arithmetic.
  float locate(int64_t index) const {
    float scale = alignCorners && to > 1 ? float(from - 1) / float(to - 1)
                                         : float(from) / float(to);
    return (float(index) + (halfPixel ? 0.5F : 0)) * scale;
  }
  int64_t clamp(float position) const {
    return std::clamp<int64_t>(int64_t(position), 0, from - 1);
  }
};
} // namespace

static Value pickNearest(NodeBuilder &b, Value x, const ResizeAxis &axis) {
  Ints sources;
  for (int64_t index = 0; index < axis.to; ++index) {
    float position = axis.locate(index);
    sources.push_back(axis.clamp(axis.alignCorners ? std::round(position)
                                                   : std::floor(position)));
  }
  return b.gather(x, b.ints(axis.to, sources), axis.axis);
}

static Value interpolate(NodeBuilder &b, Value x, const ResizeAxis &axis) {
  Ints lower, upper;
  SmallVector<float> shares;
  for (int64_t index = 0; index < axis.to; ++index) {
    float position = axis.locate(index) - (axis.halfPixel ? 0.5F : 0);
    lower.push_back(axis.clamp(std::floor(position)));
    upper.push_back(axis.clamp(std::ceil(position)));
    shares.push_back(position - std::floor(position));
  }
  Value low = b.gather(x, b.ints(axis.to, lower), axis.axis);
  Value high = b.gather(x, b.ints(axis.to, upper), axis.axis);
  Value share = b.alignVector(b.constant(Tensor::fromFloats(axis.to, shares)),
                              axis.axis, 4);
  return b.add(low, b.mul(b.sub(high, low), share));
}

/// Keys's cubic kernel, at a distance of at most 2.
static float weighCubic(float distance, float a) {
  float x = distance;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1
                : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

/// With half-pixel centres the kernel is sharper, and is cut off at the edges.
static Value interpolateCubic(NodeBuilder &b, Value x, const ResizeAxis &axis) {
  // TensorFlow looks the weights up in a table of this many steps.
  constexpr float kSteps = 1024;
  std::array<Ints, 4> sources;
  std::array<SmallVector<float>, 4> weights;
  for (int64_t index = 0; index < axis.to; ++index) {
    float position = axis.locate(index) - (axis.halfPixel ? 0.5F : 0);
    float base = std::floor(position), total = 0;
    float share = std::rint((position - base) * kSteps) / kSteps;
    for (int tap = 0; tap < 4; ++tap) {
      float source = base + float(tap - 1);
      float weight = weighCubic(std::abs(float(tap - 1) - share),
                                axis.halfPixel ? -0.5F : -0.75F);
      sources[tap].push_back(axis.clamp(source));
      bool outside = float(sources[tap].back()) != source;
      total +=
          weights[tap].emplace_back(axis.halfPixel && outside ? 0 : weight);
    }
    for (SmallVector<float> &row : weights)
      row.back() /= axis.halfPixel ? total : 1;
  }
  Value sum;
  for (auto [positions, row] : llvm::zip_equal(sources, weights)) {
    Value taps = b.gather(x, b.ints(axis.to, positions), axis.axis);
    Value term =
        b.mul(taps, b.alignVector(b.constant(Tensor::fromFloats(axis.to, row)),
                                  axis.axis, 4));
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

template <Value (*Resample)(NodeBuilder &, Value, const ResizeAxis &)>
static void buildResize(NodeBuilder &b) {
  Value x = b.convert(b.input(0, 4), b.getResultType());
  Ints from{b.getStaticSize(x, 1), b.getStaticSize(x, 2)};
  Ints to = b.getConstantInts(1, "size");
  bool alignCorners = b.getBool("align_corners");
  bool halfPixel = b.getBool("half_pixel_centers");
  if (!b.require(to.size() == 2 &&
                     std::min({to[0], to[1], from[0], from[1]}) > 0,
                 "cannot resize {0} to [{1}]", b.input(0).getType(),
                 llvm::iterator_range(to)) ||
      !b.require(!alignCorners || !halfPixel,
                 "align_corners and half_pixel_centers exclude each other"))
    return;
  // TensorFlow blends columns first, and the order shows in the rounding.
  for (int64_t side : {1, 0})
    if (from[side] != to[side] && b.reserve(to[side]))
      x = Resample(b, x,
                   {side + 1, from[side], to[side], alignCorners, halfPixel});
  b.yield(x);
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

static bool isBlockSize(int64_t size) { return size >= 1 && size < (1 << 24); }

static OpFoldResult divide(NodeBuilder &b, OpFoldResult extent, int64_t block) {
  OpFoldResult quotient = b.sizes.floorDiv(extent, b.size(block));
  b.checkEqual(b.sizes.mul(quotient, b.size(block)), extent,
               llvm::formatv("a size is not a multiple of {0}", block));
  return quotient;
}

template <bool ToDepth>
static void buildDepthExchange(NodeBuilder &b) {
  Value x = b.input(0, 4);
  int64_t side = b.getInt("block_size");
  StringRef format = b.getString("data_format", "NHWC");
  b.require(isBlockSize(side), "the block size {0} is out of range", side);
  if (format == "NCHW")
    x = b.transpose(x, {0, 2, 3, 1});
  if (b.failed())
    return;
  Sizes in = b.getSizes(x), split, merged;
  OpFoldResult block = b.size(side);
  if (ToDepth) {
    split = {in[0], divide(b, in[1], side),
             block, divide(b, in[2], side),
             block, in[3]};
    merged = {in[0], split[1], split[3],
              b.sizes.product({in[3], block, block})};
  } else {
    split = {in[0], in[1], in[2], block, block, divide(b, in[3], side * side)};
    merged = {in[0], b.sizes.mul(in[1], block), b.sizes.mul(in[2], block),
              split[5]};
  }
  x = b.reshape(b.transpose(b.reshape(x, split), {0, 1, 3, 2, 4, 5}), merged);
  b.yield(format == "NCHW" ? b.transpose(x, {0, 3, 1, 2}) : x);
}

/// The block, and the paddings or crops, of either version of the batch ops.
static std::pair<Ints, Ints> readBlock(NodeBuilder &b, StringRef what) {
  Ints block = b.inputs.size() == 3 ? b.getConstantInts(1, "block shape")
                                    : Ints(2, b.getInt("block_size"));
  Ints margins = b.getConstantInts(b.inputs.size() - 1, what);
  b.require(int64_t(block.size()) < b.getRank(b.input(0)) &&
                llvm::all_of(block, isBlockSize),
            "the block [{0}] does not fit {1}", llvm::iterator_range(block),
            b.input(0).getType());
  b.require(margins.size() == 2 * block.size() &&
                llvm::all_of(margins, llvm::isUInt<31>),
            "the {0} need two sizes for each axis of the block", what);
  b.checkShape(getAsIndexOpFoldResult(b.builder.getContext(), block));
  return {block, margins};
}

static void buildSpaceToBatch(NodeBuilder &b) {
  auto [block, paddings] = readBlock(b, "paddings");
  if (b.failed())
    return;
  Value x = b.input(0);
  int64_t rank = b.getRank(x), count = block.size();
  Ints low(rank, 0), high(rank, 0);
  for (int64_t axis = 0; axis < count; ++axis) {
    low[axis + 1] = paddings[2 * axis];
    high[axis + 1] = paddings[2 * axis + 1];
  }
  x = b.pad(x, b.scalar(0, x), low, high);
  if (b.failed())
    return;

  Sizes merged = b.getSizes(x), split{merged[0]};
  Ints order, inner{0};
  for (int64_t axis = 1; axis < rank; ++axis) {
    inner.push_back(split.size());
    if (axis > count) {
      split.push_back(merged[axis]);
      continue;
    }
    merged[axis] = divide(b, merged[axis], block[axis - 1]);
    split.append({merged[axis], b.size(block[axis - 1])});
    order.push_back(split.size() - 1);
  }
  order.append(inner);
  merged[0] = b.sizes.mul(merged[0], b.size(llvm::product_of(block)));
  b.yield(b.reshape(b.transpose(b.reshape(x, split), order), merged));
}

static void buildBatchToSpace(NodeBuilder &b) {
  auto [block, crops] = readBlock(b, "crops");
  if (b.failed())
    return;
  if (Value dilated = buildDilatedConvolution(b, block, crops))
    return b.yield(dilated);

  Value x = b.input(0);
  int64_t rank = b.getRank(x), count = block.size();
  Sizes merged = b.getSizes(x);
  merged[0] = divide(b, merged[0], llvm::product_of(block));
  Sizes split = getAsIndexOpFoldResult(b.builder.getContext(), block);
  split.append(merged);
  Ints order{count};
  for (int64_t axis = 1; axis < rank; ++axis) {
    order.push_back(count + axis);
    if (axis > count)
      continue;
    order.push_back(axis - 1);
    merged[axis] = b.sizes.mul(merged[axis], split[axis - 1]);
  }
  x = b.reshape(b.transpose(b.reshape(x, split), order), merged);
  for (int64_t axis = 0; axis < count; ++axis) {
    int64_t cropped = crops[2 * axis] + crops[2 * axis + 1];
    if (cropped == 0)
      continue;
    int64_t rest = b.getStaticSize(x, axis + 1) - cropped;
    b.require(rest >= 0, "cannot crop more than the whole axis");
    x = b.sliceAxis(x, axis + 1, crops[2 * axis], rest);
  }
  b.yield(x);
}

ArrayRef<OpRow> qat::getImageRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"BatchToSpace", "dp", "output:$T", Movement, FromBatch,
       "T:any block_size Tidx:integer", buildBatchToSpace},
      {"BatchToSpaceND", "dpp", "output:$T", Movement, FromBatch,
       "T:any Tblock_shape:integer Tcrops:integer", buildBatchToSpace},
      {"DepthToSpace", "d", "output:$T", Movement, None,
       "T:any block_size data_format=NHWC|NCHW", buildDepthExchange<false>},
      {"ResizeBicubic", "dp", "resized_images:float32", Other, None,
       "T:number align_corners half_pixel_centers",
       buildResize<interpolateCubic>},
      {"ResizeBilinear", "dp", "resized_images:float32", Average, None,
       "T:number align_corners half_pixel_centers", buildResize<interpolate>},
      {"ResizeNearestNeighbor", "dp", "resized_images:$T", Movement, None,
       "T:number align_corners half_pixel_centers", buildResize<pickNearest>},
      {"SpaceToBatch", "dp", "output:$T", Movement, None,
       "T:any Tpaddings:integer block_size", buildSpaceToBatch},
      {"SpaceToBatchND", "dpp", "output:$T", Movement, None,
       "T:any Tblock_shape:integer Tpaddings:integer", buildSpaceToBatch},
      {"SpaceToDepth", "d", "output:$T", Movement, None,
       "T:any block_size data_format=NHWC|NCHW", buildDepthExchange<true>},
  };
  return rows;
}
