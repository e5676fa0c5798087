// Ops that write parts of a tensor. Unless they replace them in place, each
// element of the result looks for the updates that concern it.

#include "Indices.h"
#include "qat/Dialect/ControlOps.h"

#include "llvm/ADT/APSInt.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

/// How often known indices may repeat and still be followed one by one.
static constexpr size_t kMostRounds = 16;
/// Other indices are compared with every position.
static constexpr double kMostComparisons = 1 << 26;

namespace {
enum class Update : uint8_t { Replace, Add, Subtract, Multiply, Min, Max };
} // namespace

/// Whether a tensor may last from step to step, or from call to call. Other
/// functions keep to the ops that can be exported.
static bool mayBeCarried(NodeBuilder &b) {
  Operation *function = b.entry->getParentOp();
  return b.builder.getInsertionBlock() != b.entry ||
         (function && function->hasAttr(kStateAttr));
}

Value qat::replaceSlices(NodeBuilder &b, Value x, ArrayRef<Value> positions,
                         Value part) {
  positions = positions.drop_while([](Value list) { return !list; });
  if (b.failed() || positions.empty())
    return part;
  int64_t axis = b.getRank(x) - std::ssize(positions);
  if (llvm::any_of(positions.drop_front(), [](Value list) { return list; }))
    part = replaceSlices(b, b.gather(x, positions.front(), axis),
                         positions.drop_front(), part);
  if (b.failed())
    return {};
  return b.create<ScatterOp>(x.getType(), x, positions.front(), part,
                             uint64_t(axis));
}

static Term combine(Update kind, Term old, Term update) {
  // In the order of `Update`, after the first.
  constexpr BinaryKind kKinds[] = {BinaryKind::Add, BinaryKind::Sub,
                                   BinaryKind::Mul, BinaryKind::Min,
                                   BinaryKind::Max};
  return kind == Update::Replace ? update
                                 : old.apply(kKinds[size_t(kind) - 1], update);
}

/// Updates each row by the row of `updates` that `sources` names, unless by -1.
static Term applyRound(Update kind, Term rows, Term updates, Term sources) {
  TensorBuilder &b = *rows.b;
  Term changed = combine(kind, rows, rows.with(b.gather(updates, sources, 0)));
  return where(rows.with(b.insertAxis(sources >= 0, 1)), changed, rows);
}

/// For each round and row, the update to apply; nothing if the rounds are many.
static std::optional<SmallVector<Ints>>
planRounds(Update kind, const Tensor &targets, int64_t count) {
  SmallVector<Ints> rounds;
  SmallVector<size_t> hits(count);
  for (auto [source, target] : llvm::enumerate(targets.toInts())) {
    if (target < 0 || target >= count)
      continue;
    size_t round = kind == Update::Replace ? 0 : hits[target]++;
    if (round == kMostRounds)
      return std::nullopt;
    if (round == rounds.size())
      rounds.emplace_back(count, -1);
    rounds[round][target] = int64_t(source);
  }
  return rounds;
}

static Term scatterByComparing(NodeBuilder &b, Update kind, Term rows,
                               Term updates, Value targets) {
  int64_t count = b.getStaticSize(rows, 0);
  if (b.failed())
    return rows;
  double work = double(count);
  for (int64_t size :
       getShape(updates).take_front(2 - (kind == Update::Replace)))
    work *= double(std::max<int64_t>(size, 1));
  b.require(work <= kMostComparisons,
            "scattering {0} among {1} positions takes more than {2} "
            "comparisons",
            updates.value.getType(), count, int64_t(kMostComparisons));
  Term positions = rows.with(b.insertAxis(b.iota(count, ScalarType::I64), 1));
  Term hit = equal(positions, rows.with(targets));
  if (kind == Update::Replace) {
    Term order = rows.with(b.iota(b.getStaticSize(updates, 0)));
    Value last =
        b.reduce(ReduceKind::Max, where(hit, order, order.with(-1)), 1);
    return applyRound(kind, rows, updates, rows.with(last));
  }
  ReduceKind reduction = kind == Update::Min        ? ReduceKind::Min
                         : kind == Update::Max      ? ReduceKind::Max
                         : kind == Update::Multiply ? ReduceKind::Prod
                                                    : ReduceKind::Sum;
  Term neutral = kind == Update::Min || kind == Update::Max
                     ? rows.with(b.insertAxis(rows, 1))
                     : rows.with(kind == Update::Multiply ? 1 : 0);
  Term spread = where(rows.with(b.insertAxis(hit, 2)), updates, neutral);
  return combine(kind, rows, rows.with(b.reduce(reduction, spread, 1)));
}

/// Applies `updates` at `targets` among the first `depth` axes of `base`, taken
/// as one. A target that is out of range changes nothing.
static Value scatter(NodeBuilder &b, Update kind, Value base, int64_t depth,
                     Value targets, Value updates) {
  if (b.failed())
    return {};
  Sizes shape = b.getSizes(base);
  OpFoldResult count = b.sizes.product(ArrayRef(shape).take_front(depth));
  OpFoldResult width = b.sizes.product(ArrayRef(shape).drop_front(depth));
  OpFoldResult sources = b.sizes.product(b.getSizes(targets));
  Term rows{&b, b.reshape(base, {count, width})};
  Term parts{&b, b.reshape(updates, {sources, width})};
  targets = b.convert(b.reshape(targets, sources), b.builder.getI64Type());
  if (kind == Update::Replace &&
      (mayBeCarried(b) || !getConstantIntValues({count, sources})))
    return b.reshape(replaceSlices(b, rows, {targets, Value()}, parts), shape);
  int64_t extent = b.getStaticSize(rows, 0);
  if (!b.reserve(extent) || isZeroInteger(sources))
    return base;
  Tensor known = b.folder.getTensor(targets);
  auto rounds = known ? planRounds(kind, known, extent) : std::nullopt;
  if (!rounds)
    return b.reshape(scatterByComparing(b, kind, rows, parts, targets), shape);
  for (const Ints &round : *rounds)
    rows = applyRound(kind, rows, parts, rows.with(b.ints(extent, round)));
  return b.reshape(rows, shape);
}

static Value scatterAt(NodeBuilder &b, Update kind, Value base,
                       Value coordinates, Value updates) {
  FlatIndices flat = flattenIndices(b, coordinates, b.getSizes(base));
  if (flat.isValid)
    flat.positions =
        b.select(flat.isValid, flat.positions, b.scalar(-1, flat.positions));
  // Booleans count as 0 and 1.
  Type type = getElementTypeOrSelf(updates);
  Type work = type.isInteger(1) ? b.builder.getI32Type() : type;
  base = b.convert(base, work);
  updates = b.convert(updates, work);
  return b.convert(scatter(b, kind, base, flat.depth, flat.positions, updates),
                   type);
}

template <Update Kind>
static void buildTensorScatter(NodeBuilder &b) {
  b.yield(scatterAt(b, Kind, b.input(0), readIndices(b, 1), b.input(2)));
}

static void buildScatterNd(NodeBuilder &b) {
  Value zero = b.scalar(0, b.input(1));
  Value zeros = b.broadcast(zero, b.getShapeOperand(2, "shape"));
  b.yield(scatterAt(b, Update::Add, zeros, readIndices(b, 0), b.input(1)));
}

/// What a segment without elements gets. An extreme starts from a finite limit.
static Value getEmptySegment(NodeBuilder &b, Update kind, Value data) {
  if (kind != Update::Min && kind != Update::Max)
    return b.scalar(kind == Update::Multiply, data);
  Type type = getElementTypeOrSelf(data);
  auto scalar = RankedTensorType::get({}, type);
  bool isLowest = kind == Update::Max;
  if (auto floats = dyn_cast<FloatType>(type))
    return b.constant(DenseElementsAttr::get(
        scalar, APFloat::getLargest(floats.getFloatSemantics(), isLowest)));
  APInt limit = (isLowest ? APSInt::getMinValue : APSInt::getMaxValue)(
      type.getIntOrFloatBitWidth(), type.isUnsignedInteger());
  return b.constant(DenseElementsAttr::get(scalar, limit));
}

/// Elements of a negative segment are dropped.
template <Update Kind>
static void buildSegments(NodeBuilder &b) {
  Value data = b.input(0);
  Term segments{&b, b.convert(readIndices(b, 1), b.builder.getI64Type())};
  int64_t count = b.getConstantInt(2, "number of segments");
  int64_t rank = b.getRank(segments);
  if (!b.require(rank <= b.getRank(data), "the segments {0} do not fit {1}",
                 b.input(1).getType(), data.getType()))
    return;
  b.check(segments < double(count), "an index is out of range");
  Sizes shape{b.size(count)};
  llvm::append_range(shape, llvm::drop_begin(b.getSizes(data), rank));
  Value base = b.broadcast(getEmptySegment(b, Kind, data), shape);
  b.yield(scatter(b, Kind, base, 1, segments, data));
}

static Value updateSliceInPlace(NodeBuilder &b, Term x, Value part,
                                Value starts) {
  SmallVector<Value> positions(b.getRank(x));
  for (auto [axis, extent, count] :
       llvm::enumerate(b.getSizes(x), b.getSizes(part))) {
    if (count == extent)
      continue;
    b.checkAtLeast(extent, count, "the update is larger than the tensor");
    Value room = b.toScalar(b.sizes.sub(extent, count), b.builder.getI64Type());
    Value start = b.binary(BinaryKind::Min,
                           b.sliceAxis(starts, 0, int64_t(axis), 1), room);
    positions[axis] =
        b.add(b.iota(count, ScalarType::I64),
              b.binary(BinaryKind::Max, start, b.scalar(0, starts)));
  }
  return replaceSlices(b, x, positions, part);
}

/// The start moves as far as it must for the update to fit.
static void buildUpdateSlice(NodeBuilder &b) {
  int64_t rank = b.getRank(b.input(0));
  Term x = b.term(0), part = x.with(b.input(1, rank));
  Value starts = b.convert(b.input(2, 1), b.builder.getI64Type());
  if (!b.failed() && mayBeCarried(b))
    return b.yield(updateSliceInPlace(b, x, part, starts));
  Term inside = x.with(b.ints({}, 1, ScalarType::Bool));
  for (int64_t axis = 0; axis < rank && !b.failed(); ++axis) {
    if (ShapedType::isDynamic(getShape(part)[axis])) {
      b.checkEqual(b.getSizes(x)[axis], b.getSizes(part)[axis],
                   "an open size of the update is not that of the tensor");
      continue;
    }
    int64_t extent = b.getStaticSize(x, axis), count = getShape(part)[axis];
    if (!b.require(count <= extent, "the update is larger than the tensor") ||
        count == 0)
      return b.yield(x);
    if (count == extent)
      continue;
    Term start = clamp(x.with(b.sliceAxis(starts, 0, axis, 1)), 0,
                       double(extent - count));
    Value sources = b.sub(b.iota(extent, ScalarType::I64), start);
    part = x.with(b.gather(part, sources, axis));
    inside = inside & x.with(b.alignVector(isWithin(b, sources, b.size(count)),
                                           axis, rank));
  }
  b.yield(where(inside, part, x));
}

ArrayRef<OpRow> qat::getScatterRows() {
  using enum NodeTrait;
  using enum OpRole;
  constexpr StringLiteral kScatter =
      "T:any Tindices:integer bad_indices_policy=|DEFAULT|ERROR|IGNORE";
  constexpr StringLiteral kSegments =
      "T:number Tindices:integer Tnumsegments:integer";
  static const OpRow rows[] = {
      {"ScatterNd", "pdp", "output:$T", Other, None, kScatter, buildScatterNd},
      {"TensorScatterAdd", "dpd", "output:$T", Other, None, kScatter,
       buildTensorScatter<Update::Add>},
      {"TensorScatterMax", "dpd", "output:$T", Other, None, kScatter,
       buildTensorScatter<Update::Max>},
      {"TensorScatterMin", "dpd", "output:$T", Other, None, kScatter,
       buildTensorScatter<Update::Min>},
      {"TensorScatterSub", "dpd", "output:$T", Other, None, kScatter,
       buildTensorScatter<Update::Subtract>},
      {"TensorScatterUpdate", "dpd", "output:$T", Other, None, kScatter,
       buildTensorScatter<Update::Replace>},
      {"UnsortedSegmentMax", "dpp", "output:$T", Other, None, kSegments,
       buildSegments<Update::Max>},
      {"UnsortedSegmentMin", "dpp", "output:$T", Other, None, kSegments,
       buildSegments<Update::Min>},
      {"UnsortedSegmentProd", "dpp", "output:$T", Other, None, kSegments,
       buildSegments<Update::Multiply>},
      {"UnsortedSegmentSum", "dpp", "output:$T", Other, Accumulates, kSegments,
       buildSegments<Update::Add>},
      {"XlaDynamicUpdateSlice", "ddp", "output:$T", Other, None,
       "T:any Tindices:integer", buildUpdateSlice},
  };
  return rows;
}
