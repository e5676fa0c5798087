// Resizing, and the ops that trade space for channels or for batch.

#include "Indices.h"

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Resizing
//===----------------------------------------------------------------------===//

using namespace mlir::qat::terms;

namespace {
/// One axis of a resize. The formulas fold into tables if its sizes are static.
struct ResizeAxis {
  /// The nearest pixel within the image.
  Term clamp(Term position) const {
    return min(max(position, last.with(0)), last);
  }
  Term gather(Term x, Term position) const {
    TensorBuilder &b = *x.b;
    return x.with(
        b.gather(x, b.convert(clamp(position), b.builder.getI32Type()), axis));
  }
  Term align(Term weights) const {
    return weights.with(weights.b->alignVector(weights, axis, 4));
  }

  int64_t axis;
  /// Where each output samples the input, in TensorFlow's float arithmetic.
  Term positions;
  Term last;
  bool alignCorners, halfPixel;
};
} // namespace

static Term pickNearest(Term x, const ResizeAxis &axis) {
  return axis.gather(x, axis.positions.apply(axis.alignCorners
                                                 ? UnaryKind::RoundAway
                                                 : UnaryKind::Floor));
}

static Term interpolate(Term x, const ResizeAxis &axis) {
  Term position = axis.positions - (axis.halfPixel ? 0.5 : 0);
  Term base = position.apply(UnaryKind::Floor);
  Term share = axis.align(position - base), low = axis.gather(x, base);
  return low + (axis.gather(x, position.apply(UnaryKind::Ceil)) - low) * share;
}

/// Keys's cubic kernel, at a distance of at most 2.
static Term weighCubic(Term x, double a) {
  Term near = ((a + 2) * x - (a + 3)) * x * x + 1;
  Term far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
  return where(x <= 1, near, far);
}

/// With half-pixel centres the kernel is sharper, and is cut off at the edges.
static Term interpolateCubic(Term x, const ResizeAxis &axis) {
  // TensorFlow looks the weights up in a table of this many steps.
  constexpr double kSteps = 1024;
  Term position = axis.positions - (axis.halfPixel ? 0.5 : 0);
  Term base = position.apply(UnaryKind::Floor), total = base.with(0);
  Term share =
      ((position - base) * kSteps).apply(UnaryKind::RoundEven) / kSteps;
  SmallVector<std::pair<Term, Term>, 4> taps;
  for (double offset : {-1, 0, 1, 2}) {
    Term source = base + offset;
    Term weight =
        weighCubic(abs(offset - share), axis.halfPixel ? -0.5 : -0.75);
    if (axis.halfPixel)
      weight = where(equal(axis.clamp(source), source), weight, base.with(0));
    total = total + weight;
    taps.emplace_back(source, weight);
  }
  Term sum = x.with(Value());
  for (auto [source, weight] : taps) {
    Term factor = axis.align(axis.halfPixel ? weight / total : weight);
    Term term = axis.gather(x, source) * factor;
    sum = sum.value ? sum + term : term;
  }
  return sum;
}

template <Term (*Resample)(Term, const ResizeAxis &)>
static void buildResize(NodeBuilder &b) {
  Term x{&b, b.convert(b.input(0, 4), b.getResultType())};
  Sizes shape = b.getSizes(x), wanted = b.getShapeOperand(1, "size");
  bool alignCorners = b.getBool("align_corners");
  bool halfPixel = b.getBool("half_pixel_centers");
  if (!b.require(wanted.size() == 2, "the size needs two entries") ||
      !b.require(!alignCorners || !halfPixel,
                 "align_corners and half_pixel_centers exclude each other"))
    return;
  for (OpFoldResult side : {shape[1], shape[2], wanted[0], wanted[1]})
    b.checkAtLeast(side, b.size(1), "cannot resize from or to an empty image");

  // TensorFlow blends columns first, and the order shows in the rounding.
  Type f32 = b.builder.getF32Type();
  for (int64_t axis : {2, 1}) {
    if (shape[axis] == wanted[axis - 1])
      continue;
    Term from = x.with(b.toScalar(shape[axis], f32));
    Term to = x.with(b.toScalar(wanted[axis - 1], f32));
    Term last = from - 1, scale = from / to;
    if (alignCorners) {
      Term tight = last / (to - 1);
      scale = where(to > 1, tight, scale);
    }
    Term steps = x.with(b.convert(b.iota(wanted[axis - 1]), f32));
    x = Resample(x, {axis, (steps + (halfPixel ? 0.5 : 0)) * scale, last,
                     alignCorners, halfPixel});
  }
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
static std::pair<Ints, Sizes> readBlock(NodeBuilder &b, StringRef what) {
  Ints block = b.inputs.size() == 3 ? b.getConstantInts(1, "block shape")
                                    : Ints(2, b.getInt("block_size"));
  Sizes margins = b.getShapeOperand(b.inputs.size() - 1, what);
  b.require(int64_t(block.size()) < b.getRank(b.input(0)) &&
                llvm::all_of(block, isBlockSize),
            "the block [{0}] does not fit {1}", llvm::iterator_range(block),
            b.input(0).getType());
  b.require(margins.size() == 2 * block.size() &&
                llvm::all_of(margins,
                             [](OpFoldResult margin) {
                               return llvm::isUInt<31>(
                                   getConstantIntValue(margin).value_or(0));
                             }),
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
  x = b.padAxes(x, b.scalar(0, x), paddings, 1);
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
  if (Value dilated = buildDilatedConvolution(
          b, block, b.getSymbolicInts(b.inputs.size() - 1, "crops")))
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
  for (int64_t axis = 0; axis < count; ++axis)
    x = cropAxis(b, x, axis + 1, crops[2 * axis], crops[2 * axis + 1]);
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
