// Ops that pick elements or boxes by their values, and crop images to boxes.

#include "Indices.h"

#include "qat/Dialect/OrderOps.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

static Value findTrue(NodeBuilder &b, Value flags) {
  if (Tensor known = b.folder.getTensor(flags)) {
    Ints positions;
    for (int64_t position : llvm::seq(known.size()))
      if (known.getInt(position) != 0)
        positions.push_back(position);
    return b.ints(std::ssize(positions), positions, ScalarType::I64);
  }
  Value positions = b.create<FindTrueOp>(
      getRankedType(flags).clone(b.builder.getI64Type()), flags);
  return b.sliceAxis(positions, 0, b.size(0),
                     b.countTrue(flags, b.getSizes(flags)[0]));
}

static void buildWhere(NodeBuilder &b) {
  Sizes shape = b.getSizes(b.input(0));
  Value flags = b.reshape(b.convert(b.input(0), b.builder.getI1Type()),
                          b.sizes.product(shape));
  if (b.failed())
    return;
  Term rest{&b, b.insertAxis(findTrue(b, flags), 1)};
  if (shape.empty())
    return b.yield(b.sliceAxis(rest, 1, 0, 0));
  SmallVector<Value> columns;
  for (OpFoldResult extent : llvm::reverse(ArrayRef(shape).drop_front())) {
    Value divisor = b.toScalar(extent, b.builder.getI64Type());
    columns.push_back(rest.apply(BinaryKind::FloorMod, divisor));
    rest = rest.apply(BinaryKind::FloorDiv, divisor);
  }
  columns.push_back(rest);
  b.yield(b.concat(llvm::to_vector(llvm::reverse(columns)), 1));
}

//===----------------------------------------------------------------------===//
// Suppression
//===----------------------------------------------------------------------===//

namespace {
/// The operands of `qat.suppress`.
struct Suppression {
  Value boxes, scores;
  OpFoldResult limit;
  Value mostOverlap, leastScore, sigma;
  bool overlaps = false;
};
} // namespace

static Value readFloats(NodeBuilder &b, unsigned index, int64_t rank) {
  return b.widenHalves(b.input(index, rank));
}

static OpFoldResult readLimit(NodeBuilder &b, unsigned index) {
  OpFoldResult limit = b.getSymbolicInt(index, "number of boxes");
  b.checkAtLeast(limit, b.size(0), "the number of boxes is negative");
  return b.sizes.max(limit, b.size(0));
}

/// The picks and their scores, along an axis that holds as many as there can
/// be.
static std::pair<Term, Term> suppress(NodeBuilder &b, Suppression how) {
  Term overlap{&b, how.mostOverlap};
  if (!how.overlaps)
    b.check((overlap >= 0) & (overlap <= 1),
            "the threshold of overlap must be within [0, 1]");
  if (how.sigma)
    b.check(overlap.with(how.sigma) >= 0, "sigma must not be negative");
  Value limit = b.toScalar(how.limit, b.builder.getI64Type());
  if (b.failed())
    return {{&b, {}}, {&b, {}}};
  RankedTensorType type = getRankedType(how.scores);
  Value picks = b.create<SuppressOp>(
      type.clone(b.builder.getI64Type()), type, how.boxes, how.scores, limit,
      how.mostOverlap, how.leastScore, how.sigma, how.overlaps);
  if (b.failed())
    return {{&b, {}}, {&b, {}}};
  OpFoldResult most = b.sizes.min(b.getSizes(picks)[2], how.limit);
  auto cut = [&](Value all) {
    return Term{&b, b.sliceAxis(all, 2, b.size(0), most)};
  };
  return {cut(picks), cut(picks.getDefiningOp()->getResult(1))};
}

/// Gives the last axis of `x` the static size that TensorFlow demands.
static Value fixCorners(NodeBuilder &b, Value x) {
  Sizes shape = b.getSizes(x);
  if (b.failed())
    return {};
  b.checkEqual(std::exchange(shape.back(), b.size(4)), b.size(4),
               "a box needs four coordinates");
  return b.reshape(x, shape);
}

/// Every version for one list of boxes. Each has the operands of the one
/// before it, and the results too.
template <bool Overlaps>
static void buildSuppression(NodeBuilder &b) {
  auto lift = [&](Value x) { return b.insertAxis(b.insertAxis(x, 0), 0); };
  Value boxes = readFloats(b, 0, 2), scores = readFloats(b, 1, 1);
  size_t operands = b.inputs.size();
  Suppression how{lift(Overlaps ? boxes : fixCorners(b, boxes)), lift(scores),
                  readLimit(b, 2)};
  how.mostOverlap = operands > 3
                        ? readFloats(b, 3, 0)
                        : b.scalar(b.getFloat("iou_threshold", 0.5), scores);
  how.leastScore = operands > 4
                       ? readFloats(b, 4, 0)
                       : b.scalar(std::numeric_limits<float>::lowest(), scores);
  how.sigma = operands > 5 ? readFloats(b, 5, 0) : Value();
  how.overlaps = Overlaps;
  auto [picks, picked] = suppress(b, how);
  if (b.failed())
    return;

  Term isValid = picks >= 0;
  OpFoldResult most = b.getSizes(picks)[2];
  bool pads = b.getBool("pad_to_max_output_size");
  OpFoldResult count = pads ? b.bound(how.limit) : b.countTrue(isValid, most);
  auto fit = [&](Value x, Type type) {
    x = b.convert(b.reshape(x, most), type);
    if (!pads)
      return b.sliceAxis(x, 0, b.size(0), count);
    OpFoldResult kept = b.sizes.min(most, count);
    return b.padAxis(b.sliceAxis(x, 0, b.size(0), kept), b.scalar(0, x), 0,
                     b.size(0), b.sizes.sub(count, kept));
  };
  Type i32 = b.builder.getI32Type();
  b.yield(fit(max(picks, picks.with(0)), i32));
  if (how.sigma)
    b.yield(fit(picked, getElementTypeOrSelf(b.input(1))));
  if (b.node.getNumResults() > 1)
    b.yield(b.reduce(ReduceKind::Sum, b.convert(isValid, i32), {0, 1, 2}));
}

/// Suppresses within each class, and keeps the best of all classes.
static void buildCombinedSuppression(NodeBuilder &b) {
  Value boxes = b.transpose(fixCorners(b, b.input(0, 4)), {0, 2, 1, 3});
  Value scores = b.transpose(b.input(1, 3), {0, 2, 1});
  OpFoldResult perClass = readLimit(b, 2), total = readLimit(b, 3);
  b.checkAtLeast(b.sizes.min(perClass, total), b.size(1),
                 "the number of boxes must be positive");
  if (b.failed())
    return;
  Sizes shape = b.getSizes(scores);
  bool sharesBoxes = getShape(boxes)[1] == 1;
  if (!sharesBoxes)
    boxes = b.stretch(boxes, shape[1], 2);
  auto [picks, picked] =
      suppress(b, {boxes, scores, perClass, b.input(4, 0), b.input(5, 0)});
  if (b.getBool("pad_per_class"))
    total = b.sizes.min(total, b.sizes.mul(perClass, shape[1]));
  total = b.bound(total);
  if (b.failed())
    return;

  OpFoldResult most = b.getSizes(picks)[2];
  Sizes flat = {shape[0], b.sizes.mul(shape[1], most)};
  OpFoldResult kept = b.sizes.min(total, flat[1]);
  Value keys =
      b.reshape(where(picks >= 0, picked, picked.with(-INFINITY)), flat);
  Term order = picks.with(findLargest(b, keys, kept));
  Type i64 = b.builder.getI64Type();
  Term box = picks.with(gatherBatches(b, b.reshape(picks, flat), order, 1));
  Term isValid = box >= 0;
  Term label = order / order.with(b.toScalar(most, i64));
  if (!sharesBoxes)
    box = box + label * box.with(b.toScalar(shape[2], i64));
  OpFoldResult count = sharesBoxes ? shape[2] : b.sizes.mul(shape[1], shape[2]);
  Term corners = picked.with(
      gatherBatches(b, b.reshape(boxes, {shape[0], count, b.size(4)}), box, 1));
  if (b.getBool("clip_boxes", true))
    corners = clamp(corners, 0, 1);

  auto yield = [&](Value condition, Value x) {
    Value zero = b.scalar(0, x);
    b.yield(b.padAxis(b.select(condition, x, zero), zero, 1, b.size(0),
                      b.sizes.sub(total, kept)));
  };
  yield(b.insertAxis(isValid, 2), corners);
  yield(isValid, gatherBatches(b, keys, order, 1));
  yield(isValid, b.convert(label, b.builder.getF32Type()));
  b.yield(
      b.reduce(ReduceKind::Sum, b.convert(isValid, b.builder.getI32Type()), 1));
}

//===----------------------------------------------------------------------===//
// Crops
//===----------------------------------------------------------------------===//

/// Where each box samples one side of the image, as `[boxes, count]`.
static Term locateSamples(NodeBuilder &b, Term boxes, int64_t side, Term last,
                          int64_t count) {
  Term low = boxes.with(b.sliceAxis(boxes, 1, side, 1));
  Term high = boxes.with(b.sliceAxis(boxes, 1, side + 2, 1));
  if (count == 1)
    return 0.5 * (low + high) * last;
  Term step = (high - low) * last / double(count - 1);
  Term steps = last.with(b.convert(b.iota(count), b.builder.getF32Type()));
  Term origin = low * last;
  return origin + steps * step;
}

static void buildCropAndResize(NodeBuilder &b) {
  Type f32 = b.builder.getF32Type(), i64 = b.builder.getI64Type();
  Sizes image = b.getSizes(b.input(0, 4));
  Term boxes{&b, fixCorners(b, b.input(1, 2))};
  Term owners = boxes.with(b.convert(b.input(2, 1), i64));
  Ints crop = b.getConstantInts(3, "size of the crops");
  if (!b.require(crop.size() == 2 && std::min(crop[0], crop[1]) > 0,
                 "the size of the crops needs two positive entries"))
    return;
  b.checkAtLeast(b.sizes.min(image[1], image[2]), b.size(1),
                 "the image is empty");
  b.check(isWithin(b, owners, image[0]), "a box's image is out of range");

  // Rows become `[boxes, rows, 1]`, and columns `[boxes, 1, columns]`.
  SmallVector<Term, 2> at, isInside;
  for (int64_t side : {0, 1}) {
    Term last = boxes.with(b.toScalar(image[side + 1], f32)) - 1;
    Term wanted = boxes.with(b.insertAxis(
        locateSamples(b, boxes, side, last, crop[side]), 2 - side));
    Term isAbove = wanted >= 0;
    isInside.push_back(isAbove & (wanted <= last));
    at.push_back(where(isInside.back(), wanted, wanted.with(0)));
  }
  Value pixels = b.reshape(
      b.input(0), {b.sizes.product(ArrayRef(image).drop_back()), image[3]});
  Term top = owners.with(b.alignVector(owners, 0, 3)) *
             owners.with(b.toScalar(image[1], i64));
  auto pick = [&](UnaryKind vertical, UnaryKind horizontal) {
    Term line = (top + top.with(b.convert(at[0].apply(vertical), i64))) *
                top.with(b.toScalar(image[2], i64));
    Term position = line + top.with(b.convert(at[1].apply(horizontal), i64));
    return top.with(b.convert(b.gather(pixels, position, 0), f32));
  };
  auto blend = [&](Term low, Term high, Term position) {
    Value share = b.insertAxis(position - position.apply(UnaryKind::Floor), 3);
    return low + (high - low) * low.with(share);
  };
  using enum UnaryKind;
  auto blendLine = [&](UnaryKind vertical) {
    Term left = pick(vertical, Floor);
    return blend(left, pick(vertical, Ceil), at[1]);
  };
  bool isNearest = b.getString("method", "bilinear") == "nearest";
  Term crops = isNearest ? pick(RoundAway, RoundAway) : blendLine(Floor);
  if (!isNearest)
    crops = blend(crops, blendLine(Ceil), at[0]);
  Value inside = b.insertAxis(isInside[0] & isInside[1], 3);
  b.yield(b.select(inside, crops,
                   b.scalar(b.getFloat("extrapolation_value", 0), crops)));
}

ArrayRef<OpRow> qat::getDetectionRows() {
  using enum NodeTrait;
  using enum OpRole;
  constexpr StringLiteral kIndices = "selected_indices:int32";
  constexpr StringLiteral kTypes = "T:float T_threshold:float";
  constexpr StringLiteral kPadded =
      "T:float T_threshold:float pad_to_max_output_size";
  static const OpRow rows[] = {
      {"CombinedNonMaxSuppression", "pppppp",
       "nmsed_boxes:float32 nmsed_scores:float32 nmsed_classes:float32 "
       "valid_detections:int32",
       Other, PicksByData, "pad_per_class clip_boxes",
       buildCombinedSuppression},
      {"CropAndResize", "pppp", "crops:float32", Other, None,
       "T:number method=bilinear|nearest extrapolation_value",
       buildCropAndResize},
      {"NonMaxSuppression", "ppp", kIndices, Other, PicksByData,
       "iou_threshold", buildSuppression<false>},
      {"NonMaxSuppressionV2", "pppp", kIndices, Other, PicksByData, kTypes,
       buildSuppression<false>},
      {"NonMaxSuppressionV3", "ppppp", kIndices, Other, PicksByData, kTypes,
       buildSuppression<false>},
      {"NonMaxSuppressionV4", "ppppp",
       "selected_indices:int32 valid_outputs:int32", Other, PicksByData,
       kPadded, buildSuppression<false>},
      {"NonMaxSuppressionV5", "pppppp",
       "selected_indices:int32 selected_scores:$T=float32 valid_outputs:int32",
       Other, PicksByData, "T:float pad_to_max_output_size",
       buildSuppression<false>},
      {"NonMaxSuppressionWithOverlaps", "ppppp", kIndices, Other, PicksByData,
       "", buildSuppression<true>},
      {"Where", "p", "index:int64", Other, PicksByData, "T:any", buildWhere},
  };
  return rows;
}
