// Ops that join, split, slice and pad.

#include "Indices.h"

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Joining and splitting
//===----------------------------------------------------------------------===//

static void concatenate(NodeBuilder &b, ArrayRef<Value> parts,
                        unsigned axisOperand) {
  int64_t axis = b.getConstantInt(axisOperand, "axis");
  b.yield(b.concat(parts, b.wrapAxis(axis, b.getRank(parts.front()))));
}

static void buildConcat(NodeBuilder &b) {
  concatenate(b, ArrayRef(b.inputs).drop_front(), 0);
}

static void buildConcatV2(NodeBuilder &b) {
  concatenate(b, ArrayRef(b.inputs).drop_back(), b.inputs.size() - 1);
}

static void buildPack(NodeBuilder &b) {
  int64_t rank = b.getRank(b.input(0));
  int64_t axis = b.wrapAxis(b.getInt("axis", 0), rank + 1);
  SmallVector<Value> parts;
  for (size_t index : llvm::seq(b.inputs.size()))
    parts.push_back(b.insertAxis(b.input(index, rank), axis));
  b.yield(b.concat(parts, axis));
}

static void buildUnpack(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t axis = b.wrapAxis(b.getInt("axis", 0), b.getRank(x));
  int64_t count = b.node.getNumResults();
  if (b.failed())
    return;
  Sizes shape = b.getSizes(x);
  b.checkEqual(shape[axis], b.size(count),
               llvm::formatv("axis {0} of {1} does not hold {2} parts", axis,
                             x.getType(), count));
  shape[axis] = b.size(count);
  x = b.reshape(x, shape);
  for (int64_t part = 0; part < count; ++part)
    b.yield(b.dropAxis(b.sliceAxis(x, axis, part, 1), axis));
}

static void split(NodeBuilder &b, Value x, int64_t axis,
                  ArrayRef<OpFoldResult> counts) {
  OpFoldResult begin = b.size(0);
  for (OpFoldResult count : counts) {
    b.yield(b.sliceAxis(x, axis, begin, count));
    begin = b.sizes.add(begin, count);
  }
}

static void buildSplit(NodeBuilder &b) {
  Value x = b.input(1);
  int64_t axis = b.wrapAxis(b.getConstantInt(0, "axis"), b.getRank(x));
  int64_t parts = b.node.getNumResults();
  if (!b.require(parts > 0, "cannot split into no parts"))
    return;
  OpFoldResult extent = b.getSizes(x)[axis];
  OpFoldResult count = b.sizes.floorDiv(extent, b.size(parts));
  b.checkEqual(
      b.sizes.mul(count, b.size(parts)), extent,
      llvm::formatv("cannot split axis {0} of {1} into {2} equal parts", axis,
                    x.getType(), parts));
  split(b, x, axis, Sizes(parts, count));
}

static void buildSplitV(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes counts = b.getSymbolicInts(1, "sizes");
  int64_t axis = b.wrapAxis(b.getConstantInt(2, "axis"), b.getRank(x));
  if (b.failed())
    return;
  auto texts = llvm::map_to_vector(counts, [](OpFoldResult count) {
    std::optional<int64_t> known = getConstantIntValue(count);
    return known ? std::to_string(*known) : "?";
  });
  std::string message =
      llvm::formatv("the sizes [{0}] do not add up to axis {1} of {2}",
                    llvm::join(texts, ", "), axis, x.getType());
  OpFoldResult extent = b.getSizes(x)[axis], rest = extent;
  auto *free = llvm::find(counts, b.size(-1));
  for (OpFoldResult &count : counts) {
    if (&count == free)
      continue;
    b.checkAtLeast(count, b.size(0), message);
    b.checkAtLeast(rest, count, message);
    if (b.sizes.dependsOnData(count))
      count = b.clamp(count, rest);
    rest = b.sizes.sub(rest, count);
  }
  if (free != counts.end())
    *free = b.sizes.max(rest, b.size(0));
  else
    b.checkEqual(rest, b.size(0), message);
  split(b, x, axis, counts);
}

//===----------------------------------------------------------------------===//
// Slicing
//===----------------------------------------------------------------------===//

namespace {
/// A slice of one axis; without a count, the whole axis.
struct AxisSlice {
  OpFoldResult begin, count;
  int64_t stride = 1;
};
} // namespace

/// The static slices make one op.
static Value applySlices(NodeBuilder &b, Value x, ArrayRef<AxisSlice> slices) {
  Ints begins(slices.size(), 0), counts(slices.size(), -1);
  Ints strides(slices.size(), 1);
  for (auto [axis, part] : llvm::enumerate(slices)) {
    if (b.failed() || !part.count)
      continue;
    auto known =
        getConstantIntValues({part.begin, part.count, b.getSizes(x)[axis]});
    if (!known) {
      x = b.sliceAxis(x, axis, part.begin, part.count, part.stride);
      continue;
    }
    counts[axis] = (*known)[1];
    begins[axis] = counts[axis] == 0 ? 0 : (*known)[0];
    strides[axis] = part.stride;
  }
  return b.slice(x, begins, counts, strides);
}

/// Fails the run unless the slice lies within `extent`. It is then moved and
/// cut to fit, so that the run gets as far as the message.
static AxisSlice fitSlice(NodeBuilder &b, OpFoldResult extent,
                          OpFoldResult begin, OpFoldResult count,
                          const Twine &message) {
  b.checkAtLeast(b.sizes.min(begin, count), b.size(0), message);
  b.checkAtLeast(extent, b.sizes.add(begin, count), message);
  if (b.sizes.dependsOnData(count))
    count = b.clamp(count, extent);
  return {b.clamp(begin, b.sizes.sub(extent, count)), count};
}

Value qat::cropAxis(NodeBuilder &b, Value x, int64_t axis, OpFoldResult low,
                    OpFoldResult high) {
  if (b.failed())
    return {};
  OpFoldResult rest = b.sizes.sub(b.getSizes(x)[axis], b.sizes.add(low, high));
  b.checkAtLeast(rest, b.size(0), "cannot crop more than the whole axis");
  return b.sliceAxis(x, axis, low, b.sizes.max(rest, b.size(0)));
}

/// Keeps a constant far from overflow.
static OpFoldResult saturate(NodeBuilder &b, OpFoldResult position) {
  std::optional<int64_t> known = getConstantIntValue(position);
  return known ? b.size(std::clamp(*known, -kSizeLimit, kSizeLimit)) : position;
}

static void buildSlice(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes begins = b.getSymbolicInts(1, "begin");
  Sizes counts = b.getSymbolicInts(2, "size"), shape = b.getSizes(x);
  if (!b.require(begins.size() == shape.size() && counts.size() == shape.size(),
                 "begin and size need one entry per axis of {0}", x.getType()))
    return;
  SmallVector<AxisSlice> slices;
  for (auto [axis, begin, count, extent] :
       llvm::enumerate(begins, counts, shape)) {
    begin = saturate(b, begin);
    count =
        count == b.size(-1) ? b.sizes.sub(extent, begin) : saturate(b, count);
    slices.push_back(
        isZeroInteger(begin) && count == extent
            ? AxisSlice()
            : fitSlice(b, extent, begin, count,
                       llvm::formatv("the slice does not lie within axis {0} "
                                     "of {1}",
                                     axis, x.getType())));
  }
  b.yield(applySlices(b, x, slices));
}

/// A negative position counts from the end.
static OpFoldResult wrapPosition(NodeBuilder &b, OpFoldResult position,
                                 OpFoldResult extent) {
  position = saturate(b, position);
  if (b.sizes.isNonNegative(position))
    return position;
  OpFoldResult isNegative =
      b.clamp(b.sizes.sub(b.size(0), position), b.size(1));
  return b.sizes.add(position, b.sizes.mul(isNegative, extent));
}

/// Python's `begin:end:stride`; a null bound is masked.
static AxisSlice readRange(NodeBuilder &b, Value x, int64_t axis,
                           OpFoldResult begin, OpFoldResult end,
                           int64_t stride) {
  SizeResolver &sizes = b.sizes;
  OpFoldResult extent = b.getSizes(x)[axis];
  if ((stride == 1 && (!begin || isZeroInteger(begin)) &&
       (!end || end == extent)) ||
      !b.require(stride != 0, "a stride must not be zero"))
    return {};
  int64_t longest = getConstantIntValue(extent).value_or(INT32_MAX - 1) + 1;
  stride = std::clamp(stride, -longest, longest);

  // The slice lies between these two, and starts from one of them.
  OpFoldResult low = b.size(stride > 0 ? 0 : -1), high = sizes.add(extent, low);
  auto [below, above] =
      stride > 0 ? std::pair(begin, end) : std::pair(end, begin);
  if (below)
    low = sizes.max(low, wrapPosition(b, below, extent));
  if (above)
    high = sizes.min(high, wrapPosition(b, above, extent));
  OpFoldResult span = sizes.sub(high, low);
  // Ends that depend on data may still be a known distance apart.
  if (below && above && sizes.dependsOnData(span))
    if (OpFoldResult gap = sizes.sub(above, below); sizes.isNonNegative(gap))
      span = sizes.min(span, gap);
  OpFoldResult count = sizes.floorDiv(
      sizes.add(span, b.size(std::abs(stride) - 1)), b.size(std::abs(stride)));
  return {b.clamp(stride > 0 ? low : high, extent), sizes.max(count, b.size(0)),
          stride};
}

static AxisSlice readIndex(NodeBuilder &b, Value x, int64_t axis,
                           OpFoldResult position) {
  OpFoldResult extent = b.getSizes(x)[axis];
  std::optional<int64_t> known = getConstantIntValue(position);
  if (position != b.sizes.add(extent, b.size(-1)))
    position = wrapPosition(b, position, extent);
  return fitSlice(
      b, extent, position, b.size(1),
      llvm::formatv("{0} is out of range for axis {1} of {2}",
                    known ? "index " + std::to_string(*known) : "an index",
                    axis, x.getType()));
}

/// Gives a slice for each axis, and the shape that they make.
static std::pair<SmallVector<AxisSlice>, Sizes>
readStridedSlice(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes begins = b.getSymbolicInts(1, "begin");
  Sizes ends = b.getSymbolicInts(2, "end");
  Ints strides = b.getConstantInts(3, "strides");
  size_t count = strides.size();
  if (!b.require(begins.size() == count && ends.size() == count && count < 64,
                 "begin, end and strides must be short and equally long"))
    return {};
  auto getMask = [&](StringRef key) {
    return uint64_t(b.getInt(key, 0)) & llvm::maskTrailingOnes<uint64_t>(count);
  };
  uint64_t beginMask = getMask("begin_mask"), endMask = getMask("end_mask");
  uint64_t ellipsis = getMask("ellipsis_mask");
  uint64_t newAxes = getMask("new_axis_mask") & ~ellipsis;
  uint64_t shrunk = getMask("shrink_axis_mask");
  int64_t skipped = b.getRank(x) - count + llvm::popcount(ellipsis | newAxes);
  if (!b.require(skipped >= 0 && llvm::popcount(ellipsis) <= 1,
                 "the slice has too many entries for {0}", x.getType()))
    return {};

  Sizes source = b.getSizes(x), shape;
  SmallVector<AxisSlice> slices;
  auto keep = [&](AxisSlice part) {
    shape.push_back(part.count ? part.count : source[slices.size()]);
    slices.push_back(part);
  };
  for (size_t entry = 0; entry < count; ++entry) {
    uint64_t bit = uint64_t(1) << entry;
    if (ellipsis & bit) {
      for (; skipped > 0; --skipped)
        keep({});
    } else if (newAxes & bit) {
      shape.push_back(b.size(1));
    } else if (shrunk & bit) {
      slices.push_back(readIndex(b, x, slices.size(), begins[entry]));
    } else {
      keep(readRange(
          b, x, slices.size(), beginMask & bit ? OpFoldResult() : begins[entry],
          endMask & bit ? OpFoldResult() : ends[entry], strides[entry]));
    }
  }
  for (; skipped > 0; --skipped)
    keep({});
  return {slices, shape};
}

static void buildStridedSlice(NodeBuilder &b) {
  auto [slices, shape] = readStridedSlice(b);
  b.yield(b.reshape(applySlices(b, b.input(0), slices), shape));
}

static void buildStridedSliceUpdate(NodeBuilder &b) {
  auto [slices, shape] = readStridedSlice(b);
  Value x = b.input(0);
  if (b.failed())
    return;
  Sizes counts = b.getSizes(x);
  SmallVector<Value> positions(slices.size());
  for (auto [slice, count, list] : llvm::zip_equal(slices, counts, positions))
    if (slice.count) {
      count = slice.count;
      list = b.iota(count, ScalarType::I64);
      list = b.add(b.mul(list, b.scalar(double(slice.stride), list)),
                   b.toScalar(slice.begin, b.builder.getI64Type()));
    }
  Value part = b.broadcast(b.stretch(b.input(4), shape), shape);
  b.yield(replaceSlices(b, x, positions, b.reshape(part, counts)));
}

static void buildReverse(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t rank = b.getRank(x);
  Ints axes = b.getConstantInts(1, "axes");
  b.require(int64_t(axes.size()) <= rank, "too many axes for {0}", x.getType());
  for (int64_t axis : axes)
    x = b.reverse(x, b.wrapAxis(axis, rank));
  b.yield(x);
}

static void buildRoll(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes shifts = b.getSymbolicInts(1, "shifts");
  Ints axes = b.getConstantInts(2, "axes");
  if (!b.require(shifts.size() == axes.size(), "needs a shift for each axis"))
    return;
  for (auto [shift, given] : llvm::zip_equal(shifts, axes)) {
    int64_t axis = b.wrapAxis(given, b.getRank(x));
    if (b.failed())
      return;
    Sizes shape = b.getSizes(x);
    OpFoldResult size = shape[axis];
    OpFoldResult turns = b.sizes.mul(b.sizes.floorDiv(shift, size), size);
    OpFoldResult moved = b.clamp(b.sizes.sub(shift, turns), size);
    OpFoldResult rest = b.sizes.sub(size, moved);
    if (!isZeroInteger(moved))
      x = b.reshape(b.concat({b.sliceAxis(x, axis, rest, moved),
                              b.sliceAxis(x, axis, b.size(0), rest)},
                             axis),
                    shape);
  }
  b.yield(x);
}

//===----------------------------------------------------------------------===//
// Padding
//===----------------------------------------------------------------------===//

static Sizes readPaddings(NodeBuilder &b) {
  Sizes pairs = b.getShapeOperand(1, "paddings");
  b.require(std::ssize(pairs) == 2 * b.getRank(b.input(0)),
            "the paddings need two entries per axis of {0}",
            b.input(0).getType());
  return b.failed() ? Sizes() : pairs;
}

static void buildPad(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes margins = readPaddings(b);
  b.yield(b.padAxes(x, b.inputs.size() > 2 ? b.input(2, 0) : b.scalar(0, x),
                    margins));
}

static void buildMirrorPad(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t skip = b.getString("mode") == "REFLECT";
  Sizes margins = readPaddings(b);
  for (int64_t axis = 0; 2 * axis < std::ssize(margins) && !b.failed();
       ++axis) {
    OpFoldResult low = margins[2 * axis], high = margins[2 * axis + 1];
    if (isZeroInteger(low) && isZeroInteger(high))
      continue;
    OpFoldResult room = b.sizes.sub(b.getSizes(x)[axis], b.size(skip));
    std::string message = llvm::formatv(
        "cannot mirror the paddings within axis {0} of {1}", axis, x.getType());
    b.checkAtLeast(b.sizes.min(low, high), b.size(0), message);
    b.checkAtLeast(room, b.sizes.max(low, high), message);
    SmallVector<Value> parts;
    if (!isZeroInteger(low))
      parts.push_back(
          b.sliceAxis(x, axis, b.sizes.add(low, b.size(skip - 1)), low, -1));
    parts.push_back(x);
    if (!isZeroInteger(high))
      parts.push_back(
          b.sliceAxis(x, axis, b.sizes.sub(room, b.size(1)), high, -1));
    x = b.concat(parts, axis);
  }
  b.yield(x);
}

ArrayRef<OpRow> qat::getIndexingRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"Concat", "pdd*", "output:$T", Join, None, "N T:any", buildConcat},
      {"ConcatV2", "dd*p", "output:$T", Join, None, "N T:any Tidx:integer",
       buildConcatV2},
      {"MirrorPad", "dp", "output:$T", Movement, None,
       "T:any Tpaddings:integer mode=REFLECT|SYMMETRIC", buildMirrorPad},
      {"Pack", "dd*", "output:$T", Join, None, "N T:any axis", buildPack},
      {"Pad", "dp", "output:$T", Movement, None, "T:any Tpaddings:integer",
       buildPad},
      // Its padding value may lie outside the range of the data.
      {"PadV2", "dpp", "output:$T", Other, Fills, "T:any Tpaddings:integer",
       buildPad},
      {"ReverseV2", "dp", "output:$T", Movement, None, "Tidx:integer T:any",
       buildReverse},
      {"Roll", "dpp", "output:$T", Movement, None,
       "T:any Tshift:integer Taxis:integer", buildRoll},
      {"Slice", "dpp", "output:$T", Movement, None, "T:any Index:integer",
       buildSlice},
      {"Split", "pd", "output:$T*num_split", Movement, None, "num_split T:any",
       buildSplit},
      {"SplitV", "dpp", "output:$T*num_split", Movement, None,
       "num_split T:any Tlen:integer", buildSplitV},
      {"StridedSlice", "dppp", "output:$T", Movement, None,
       "T:any Index:integer begin_mask end_mask ellipsis_mask new_axis_mask "
       "shrink_axis_mask",
       buildStridedSlice},
      {"TensorStridedSliceUpdate", "dpppd", "output:$T", Other, None,
       "T:any Index:integer begin_mask end_mask ellipsis_mask new_axis_mask "
       "shrink_axis_mask",
       buildStridedSliceUpdate},
      {"Unpack", "d", "output:$T*num", Movement, None, "num T:any axis",
       buildUnpack},
  };
  return rows;
}
