// Ops that join, split, slice and pad.

#include "../NodeBuilder.h"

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
                  ArrayRef<int64_t> counts) {
  int64_t begin = 0;
  for (int64_t count : counts)
    b.yield(b.sliceAxis(x, axis, std::exchange(begin, begin + count), count));
}

static void buildSplit(NodeBuilder &b) {
  Value x = b.input(1);
  int64_t axis = b.wrapAxis(b.getConstantInt(0, "axis"), b.getRank(x));
  int64_t extent = b.getStaticSize(x, axis), parts = b.node.getNumResults();
  if (b.require(parts > 0 && extent % parts == 0,
                "cannot split axis {0} of {1} into {2} equal parts", axis,
                x.getType(), parts))
    split(b, x, axis, Ints(parts, extent / parts));
}

static void buildSplitV(NodeBuilder &b) {
  Value x = b.input(0);
  Ints counts = b.getConstantInts(1, "sizes");
  int64_t axis = b.wrapAxis(b.getConstantInt(2, "axis"), b.getRank(x));
  int64_t rest = b.getStaticSize(x, axis);
  auto *free = llvm::find(counts, -1);
  bool fits = true;
  for (int64_t &count : counts) {
    fits &= &count == free || (count >= 0 && count <= rest);
    if (fits && &count != free)
      rest -= count;
  }
  if (!b.require(fits && (free != counts.end() || rest == 0),
                 "the sizes [{0}] do not add up to axis {1} of {2}",
                 llvm::iterator_range(counts), axis, x.getType()))
    return;
  if (free != counts.end())
    *free = rest;
  split(b, x, axis, counts);
}

//===----------------------------------------------------------------------===//
// Slicing
//===----------------------------------------------------------------------===//

namespace {
/// A slice of one axis that may be dynamic.
struct AxisSlice {
  int64_t begin = 0;
  /// -1 for the whole axis.
  int64_t count = -1;
  int64_t stride = 1;
};
} // namespace

/// Applies the slices; a part of a dynamic axis is gathered, from the end if it
/// begins below zero.
static Value applySlices(NodeBuilder &b, Value x, ArrayRef<AxisSlice> slices) {
  Ints begins, counts, strides;
  for (auto [axis, part] : llvm::enumerate(slices)) {
    if (b.failed())
      return {};
    AxisSlice rest = part;
    if (part.count != -1 && getRankedType(x).isDynamicDim(axis)) {
      OpFoldResult extent = b.getSizes(x)[axis];
      OpFoldResult needed =
          b.size(part.begin < 0 ? -part.begin : part.begin + part.count);
      b.checkEqual(b.sizes.min(extent, needed), needed,
                   "the slice does not lie within the tensor");
      OpFoldResult first = b.size(part.begin);
      if (part.begin < 0)
        first = b.sizes.add(extent, first);
      Value start = b.packSizes(first, {}, b.builder.getI32Type());
      x = b.gather(x, b.add(start, b.iota(part.count)), axis);
      rest = {};
    }
    begins.push_back(rest.count == 0 ? 0 : rest.begin);
    counts.push_back(rest.count);
    strides.push_back(rest.stride);
  }
  return b.slice(x, begins, counts, strides);
}

static void buildSlice(NodeBuilder &b) {
  Value x = b.input(0);
  Ints begins = b.getConstantInts(1, "begin");
  Sizes counts = b.getSymbolicInts(2, "size"), shape = b.getSizes(x);
  if (!b.require(begins.size() == shape.size() && counts.size() == shape.size(),
                 "begin and size need one entry per axis of {0}", x.getType()))
    return;
  SmallVector<AxisSlice> slices;
  for (auto [axis, begin, wanted, extent] :
       llvm::enumerate(begins, counts, shape)) {
    if (begin == 0 && (wanted == extent || wanted == b.size(-1))) {
      slices.emplace_back();
      continue;
    }
    std::optional<int64_t> count = getConstantIntValue(wanted);
    if (!b.requireStatic(count.has_value(),
                         "the size of a slice must be static"))
      return;
    b.require(begin >= 0 && begin <= kMaxElements && *count >= -1 &&
                  *count <= kMaxElements,
              "cannot take {0} elements from position {1}", *count, begin);
    if (!b.failed() && *count == -1)
      count = std::max<int64_t>(b.getStaticSize(x, axis) - begin, 0);
    slices.push_back({begin, *count, 1});
  }
  b.yield(applySlices(b, x, slices));
}

/// Python's `begin:end:stride` on a static axis.
static AxisSlice clampSlice(int64_t extent, std::optional<int64_t> begin,
                            std::optional<int64_t> end, int64_t stride) {
  stride = std::clamp(stride, -extent - 1, extent + 1);
  int64_t low = stride > 0 ? 0 : -1, high = extent + low;
  auto place = [&](std::optional<int64_t> given, int64_t fallback) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, low, high)
                 : fallback;
  };
  int64_t first = place(begin, stride > 0 ? low : high);
  int64_t last = place(end, stride > 0 ? high : low);
  return {first,
          std::max<int64_t>(llvm::divideCeilSigned(last - first, stride), 0),
          stride};
}

/// One entry of a strided slice; a null bound is masked.
static AxisSlice readRange(NodeBuilder &b, Value x, int64_t axis,
                           OpFoldResult begin, OpFoldResult end,
                           int64_t stride) {
  if (stride == 1 && (!begin || isZeroInteger(begin)) &&
      (!end || end == b.getSizes(x)[axis]))
    return {};
  int64_t extent = b.getStaticSize(x, axis);
  if (!b.require(stride != 0, "a stride must not be zero") ||
      !b.requireStatic(!isa_and_present<Value>(begin) &&
                           !isa_and_present<Value>(end),
                       "the bounds of a slice must be static"))
    return {};
  return clampSlice(extent, begin ? getConstantIntValue(begin) : std::nullopt,
                    end ? getConstantIntValue(end) : std::nullopt, stride);
}

static AxisSlice readIndex(NodeBuilder &b, Value x, int64_t axis,
                           OpFoldResult position) {
  int64_t extent = getShape(x)[axis];
  bool dynamic = ShapedType::isDynamic(extent);
  if (dynamic && position == b.sizes.add(b.getSizes(x)[axis], b.size(-1)))
    return {-1, 1, 1};
  std::optional<int64_t> index = getConstantIntValue(position);
  int64_t bound = dynamic ? kMaxElements : extent;
  if (!b.requireStatic(index.has_value(),
                       "the index of a slice must be static") ||
      !b.require(*index >= -bound && *index < bound,
                 "index {0} is out of range for axis {1} of {2}", *index, axis,
                 x.getType()))
    return {};
  return {*index < 0 && !dynamic ? *index + extent : *index, 1, 1};
}

static void buildStridedSlice(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes begins = b.getSymbolicInts(1, "begin");
  Sizes ends = b.getSymbolicInts(2, "end");
  Ints strides = b.getConstantInts(3, "strides");
  size_t count = strides.size();
  if (!b.require(begins.size() == count && ends.size() == count && count < 64,
                 "begin, end and strides must be short and equally long"))
    return;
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
    return;

  Sizes source = b.getSizes(x), shape;
  SmallVector<AxisSlice> slices;
  auto keep = [&](AxisSlice part) {
    shape.push_back(part.count == -1 ? source[slices.size()]
                                     : b.size(part.count));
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
  b.yield(b.reshape(applySlices(b, x, slices), shape));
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
  Ints shifts = b.getConstantInts(1, "shifts"),
       axes = b.getConstantInts(2, "axes");
  if (!b.require(shifts.size() == axes.size(), "needs a shift for each axis"))
    return;
  for (auto [shift, given] : llvm::zip_equal(shifts, axes)) {
    int64_t axis = b.wrapAxis(given, b.getRank(x));
    int64_t size = b.getStaticSize(x, axis);
    if (int64_t moved = size > 0 ? llvm::mod(shift, size) : 0)
      x = b.concat({b.sliceAxis(x, axis, size - moved, moved),
                    b.sliceAxis(x, axis, 0, size - moved)},
                   axis);
  }
  b.yield(x);
}

//===----------------------------------------------------------------------===//
// Padding
//===----------------------------------------------------------------------===//

static std::pair<Ints, Ints> readPaddings(NodeBuilder &b) {
  Ints pairs = b.getConstantInts(1, "paddings"), low, high;
  if (b.require(int64_t(pairs.size()) == 2 * b.getRank(b.input(0)),
                "the paddings need two entries per axis of {0}",
                b.input(0).getType()))
    for (auto [index, amount] : llvm::enumerate(pairs))
      (index % 2 ? high : low).push_back(amount);
  return {low, high};
}

static void buildPad(NodeBuilder &b) {
  Value x = b.input(0);
  auto [low, high] = readPaddings(b);
  b.yield(b.pad(x, b.inputs.size() > 2 ? b.input(2, 0) : b.scalar(0, x), low,
                high));
}

static void buildMirrorPad(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t skip = b.getString("mode") == "REFLECT";
  auto [lows, highs] = readPaddings(b);
  for (auto [axis, low, high] : llvm::enumerate(lows, highs)) {
    if (low == 0 && high == 0)
      continue;
    int64_t extent = b.getStaticSize(x, axis);
    if (!b.require(
            std::min(low, high) >= 0 && std::max(low, high) <= extent - skip,
            "cannot mirror {0} and {1} elements of {2}", low, high, extent))
      return;
    SmallVector<Value> parts;
    if (low)
      parts.push_back(b.sliceAxis(x, axis, low - 1 + skip, low, -1));
    parts.push_back(x);
    if (high)
      parts.push_back(b.sliceAxis(x, axis, extent - 1 - skip, high, -1));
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
      {"Unpack", "d", "output:$T*num", Movement, None, "num T:any axis",
       buildUnpack},
  };
  return rows;
}
