// Reductions, and the normalizations that are built on them.

#include "Indices.h"

#include "qat/Dialect/OrderOps.h"

#include "qat/Dialect/QuantizerOps.h"

using namespace mlir;
using namespace mlir::qat;

/// Up to so many, the largest are found by reductions, which any runtime has.
static constexpr int64_t kMostReducedTopK = 256;

/// Whether `x` only picks among, or bounds, the levels of a quantizer.
static bool holdsLevels(Value x) {
  for (Operation *op = x.getDefiningOp(); op;
       op = op->getOperand(0).getDefiningOp()) {
    if (isa<FakeQuantOp>(op))
      return true;
    auto bound = dyn_cast<BinaryOp>(op);
    bool isBound =
        bound &&
        llvm::is_contained({BinaryKind::Min, BinaryKind::Max}, bound.getKind());
    if (auto join = dyn_cast<ConcatOp>(op))
      return llvm::all_of(join.getInputs(), [](Value part) {
        return part.getDefiningOp<FakeQuantOp>();
      });
    if (!isBound && !op->hasTrait<Movement>() && !isa<Pool2DOp>(op))
      break;
  }
  return false;
}

/// Whether `node` only measures the range of quantizers, which is not defined
/// for NaN.
static bool measuresRange(NodeOp node) {
  return !node->use_empty() &&
         llvm::all_of(node->getUses(), [](OpOperand &use) {
           return isQuantizer(use.getOwner()) && use.getOperandNumber() > 0;
         });
}

/// The same for a scale that, once bounded, divides a quantizer's input and
/// multiplies its result.
static bool measuresScale(NodeOp node) {
  Operation *scale = node->hasOneUse() ? *node->user_begin() : nullptr;
  if (!scale || !hasTrait(scale, NodeTrait::Clamps) || scale->use_empty())
    return false;
  return llvm::all_of(scale->getUsers(), [](Operation *user) {
    if (hasTrait(user, NodeTrait::Divides))
      return user->hasOneUse() && isQuantizer(*user->user_begin());
    Operation *rounding = user->getOperand(0).getDefiningOp();
    return hasTrait(user, NodeTrait::Multiplies) && rounding &&
           isQuantizer(rounding);
  });
}

/// TensorFlow's extreme is NaN if any element is; the typed op ignores those.
static Value restoreNan(NodeBuilder &b, Value extreme, Value x,
                        ArrayRef<int64_t> axes) {
  if (b.failed() || extreme == x || !isa<FloatType>(getElementTypeOrSelf(x)) ||
      holdsLevels(x) || measuresRange(b.node) || measuresScale(b.node))
    return extreme;
  Value hasNan = b.reduce(ReduceKind::Max, terms::isNan({&b, x}), axes,
                          b.getBool("keep_dims"));
  return b.select(hasNan, b.scalar(NAN, x), extreme);
}

template <ReduceKind Kind>
static void buildReduce(NodeBuilder &b) {
  Value x = b.input(0);
  Ints axes = b.getConstantInts(1, "axes");
  for (int64_t &axis : axes)
    axis = b.wrapAxis(axis, b.getRank(x));
  llvm::sort(axes);
  axes.erase(llvm::unique(axes), axes.end());
  // TensorFlow's mean sums integers in 64 bits.
  Type type = getElementTypeOrSelf(x);
  if (Kind == ReduceKind::Mean && type.isInteger() && !type.isInteger(64))
    x = b.convert(x, b.builder.getI64Type());
  Value y = b.convert(b.reduce(Kind, x, axes, b.getBool("keep_dims")), type);
  bool isExtreme = Kind == ReduceKind::Min || Kind == ReduceKind::Max;
  b.yield(isExtreme ? restoreNan(b, y, x, axes) : y);
}

template <ReduceKind Kind>
static void buildArgReduce(NodeBuilder &b) {
  Value x = b.input(0);
  uint64_t axis = b.wrapAxis(b.getConstantInt(1, "axis"), b.getRank(x));
  b.yield(b.convert(b.infer<ArgReduceOp>(Kind, x, axis), b.getResultType()));
}

Value qat::findLargest(NodeBuilder &b, Value x, OpFoldResult count) {
  if (b.failed())
    return {};
  Ints shape(getShape(x));
  shape.back() = getConstantIntValue(count).value_or(ShapedType::kDynamic);
  return b.create<TopKOp>(RankedTensorType::get(shape, b.builder.getI64Type()),
                          b.widenHalves(x), dyn_cast<Value>(count));
}

/// Takes the largest of the remaining elements, `k` times.
static std::pair<Value, Value> reduceToLargest(NodeBuilder &b, Value x,
                                               int64_t k) {
  int64_t axis = b.getRank(x) - 1, extent = getShape(x)[axis];
  Value positions = b.iota(extent, ScalarType::I64);
  Value least = b.reduce(ReduceKind::Min, x, axis, /*keepAxes=*/true);
  Value free;
  SmallVector<Value> values, indices;
  for (int64_t step = 0; step < k; ++step) {
    Value rest = free ? b.select(free, x, least) : x;
    values.push_back(b.reduce(ReduceKind::Max, rest, axis, /*keepAxes=*/true));
    Value hit = b.compare(Predicate::Eq, x, values.back());
    hit = b.convert(free ? b.both(hit, free) : hit, b.builder.getI32Type());
    indices.push_back(b.insertAxis(
        b.infer<ArgReduceOp>(ReduceKind::Max, hit, uint64_t(axis)), axis));
    Value others = b.compare(Predicate::Ne, positions, indices.back());
    free = free ? b.both(free, others) : others;
  }
  return {b.concat(values, axis), b.concat(indices, axis)};
}

static void buildTopK(NodeBuilder &b) {
  Value x = b.input(0), values, indices;
  int64_t axis = b.wrapAxis(-1, b.getRank(x));
  OpFoldResult k = b.getSymbolicInt(1, "count");
  if (b.failed())
    return;
  OpFoldResult extent = b.getSizes(x)[axis];
  std::string message = llvm::formatv(
      "the count is negative, or more than a row of {0} has", x.getType());
  b.checkAtLeast(k, b.size(0), message);
  b.checkAtLeast(extent, k, message);
  if (int64_t known = getConstantIntValue(k).value_or(0);
      !b.failed() && known > 0 && known <= kMostReducedTopK &&
      isa<Attribute>(extent)) {
    std::tie(values, indices) = reduceToLargest(b, x, known);
  } else {
    indices = findLargest(b, x, isa<Value>(k) ? b.clamp(k, extent) : k);
    values = gatherBatches(b, x, indices, axis);
  }
  b.yield(values);
  if (b.node.getNumResults() > 1)
    b.yield(b.convert(indices, getElementTypeOrSelf(b.node.getResult(1))));
}

template <bool Logarithm>
static void buildSoftmax(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t axis = b.wrapAxis(-1, b.getRank(x));
  Value shifted = b.sub(x, b.reduce(ReduceKind::Max, x, axis, true));
  Value powers = b.unary(UnaryKind::Exp, shifted);
  Value total = b.reduce(ReduceKind::Sum, powers, axis, true);
  b.yield(Logarithm ? b.sub(shifted, b.unary(UnaryKind::Log, total))
                    : b.div(powers, total));
}

/// The loss, and its gradient by the logits.
template <bool IsSparse>
static void buildCrossEntropy(NodeBuilder &b) {
  Term x{&b, b.input(0, 2)}, labels{&b, b.input(1, IsSparse ? 1 : 2)};
  if (b.failed())
    return;
  Term shifted = x - x.with(b.reduce(ReduceKind::Max, x, 1, true));
  Term powers = terms::exp(shifted);
  Term total = x.with(b.reduce(ReduceKind::Sum, powers, 1, true));
  Term losses = terms::log(total) - shifted;
  if (IsSparse) {
    Value wanted = b.convert(readIndices(b, 1), b.builder.getI64Type());
    int64_t count = b.getStaticSize(x, 1);
    b.check(isWithin(b, wanted, b.size(count)), "a label is out of range");
    Value classes = b.iota(count, ScalarType::I64);
    Value hit = b.compare(Predicate::Eq, b.insertAxis(wanted, 1), classes);
    labels = x.with(b.convert(hit, getElementTypeOrSelf(b.input(0))));
    losses = terms::where(x.with(hit), losses, x.with(0));
  } else {
    b.checkEqual(b.getSizes(x)[1], b.getSizes(labels)[1],
                 "the logits and the labels have different classes");
    losses = labels * losses;
  }
  b.yield(b.reduce(ReduceKind::Sum, losses, 1));
  b.yield(powers / total - labels);
}

/// Halves each square, since their whole sum may be out of range.
static void buildL2Loss(NodeBuilder &b) {
  Term x = b.term(0);
  b.yield(b.reduce(ReduceKind::Sum, x * x * 0.5,
                   llvm::to_vector(llvm::seq(b.getRank(x)))));
}

static void buildLocalResponseNorm(NodeBuilder &b) {
  Value x = b.input(0, 4);
  int64_t channels = b.getStaticSize(x, 3);
  int64_t radius = std::min(b.getInt("depth_radius", 5), channels);
  if (!b.require(radius >= 0 && radius <= 1024,
                 "a depth radius of {0} is not supported", radius))
    return;
  Value squares = b.mul(x, x);
  Ints margin{0, 0, 0, radius};
  squares = b.pad(squares, b.scalar(0, x), margin, margin);
  Value sum = b.sliceAxis(squares, 3, 0, channels);
  for (int64_t offset = 1; offset <= 2 * radius; ++offset)
    sum = b.add(sum, b.sliceAxis(squares, 3, offset, channels));
  sum = b.mul(sum, b.scalar(b.getFloat("alpha", 1), x));
  sum = b.add(sum, b.scalar(b.getFloat("bias", 1), x));
  Value exponent = b.scalar(-b.getFloat("beta", 0.5), x);
  b.yield(b.mul(x, b.binary(BinaryKind::Pow, sum, exponent)));
}

//===----------------------------------------------------------------------===//
// Batch norm
//===----------------------------------------------------------------------===//

/// The statistics and parameters are vectors along `axis`; `gamma` may be null.
static Value normalize(NodeBuilder &b, Value x, int64_t axis, Value mean,
                       Value variance, Value gamma, Value beta, float epsilon) {
  int64_t rank = b.getRank(x);
  auto align = [&](Value vector) {
    if (!b.failed() && b.getRank(vector) == 1)
      b.checkEqual(b.getSizes(x)[axis], b.getSizes(vector)[0],
                   llvm::formatv("{0} does not fit the channels of {1}",
                                 vector.getType(), x.getType()));
    return b.alignVector(vector, axis, rank);
  };
  Value scale =
      b.unary(UnaryKind::Rsqrt, b.add(variance, b.scalar(epsilon, variance)));
  if (gamma)
    scale = b.mul(scale, gamma);
  Value centred = b.sub(x, align(mean));
  Value scaled = b.mul(centred, align(scale));
  return b.add(scaled, align(beta));
}

/// The moving statistics that a training step returns.
static void yieldUpdates(NodeBuilder &b, Value mean, Value variance,
                         OpFoldResult count) {
  Type type = getElementTypeOrSelf(b.input(1));
  auto toFloat = [&](OpFoldResult size) {
    return b.convert(b.packSizes(size, {}, b.builder.getI64Type()), type);
  };
  Value all = toFloat(count);
  Value free = toFloat(b.sizes.max(b.sizes.add(count, b.size(-1)), b.size(1)));
  Value unbiased = b.mul(variance, b.div(all, free));
  float factor = b.getFloat("exponential_avg_factor", 1);
  for (auto [fresh, old] :
       {std::pair(mean, b.input(3)), std::pair(unbiased, b.input(4))}) {
    if (factor != 1) {
      Value kept = b.mul(old, b.scalar(1 - factor, old));
      fresh = b.add(kept, b.mul(fresh, b.scalar(factor, old)));
    }
    b.yield(fresh);
  }
}

/// The reserve spaces, which only the gradient reads, get no value.
static void buildFusedBatchNorm(NodeBuilder &b) {
  Value gamma = b.input(1, 1), mean = b.input(3), variance = b.input(4);
  Value x = b.convert(b.input(0), getElementTypeOrSelf(gamma));
  int64_t rank = b.getRank(x);
  if (!b.require(rank == 4 || rank == 5, "cannot normalize {0}",
                 b.input(0).getType()))
    return;
  int64_t axis = isChannelsFirst(b.node) ? 1 : rank - 1;
  bool training = b.getBool("is_training", true);
  if (training) {
    Ints others = llvm::to_vector(llvm::seq(rank));
    others.erase(others.begin() + axis);
    mean = b.reduce(ReduceKind::Mean, x, others);
    Value centred = b.sub(x, b.alignVector(mean, axis, rank));
    variance = b.reduce(ReduceKind::Mean, b.mul(centred, centred), others);
  }
  Value y = normalize(b, x, axis, mean, variance, gamma, b.input(2),
                      b.getFloat("epsilon", 1e-4F));
  b.yield(b.convert(y, getElementTypeOrSelf(b.input(0))));
  if (!training) {
    b.results.append({mean, variance});
    return;
  }
  Sizes shape = b.getSizes(x);
  shape.erase(shape.begin() + axis);
  yieldUpdates(b, mean, variance, b.sizes.product(shape));
}

static void buildGlobalBatchNorm(NodeBuilder &b) {
  Value gamma = b.getBool("scale_after_normalization") ? b.input(4) : Value();
  Value x = b.input(0, 4);
  b.yield(normalize(b, x, 3, b.input(1), b.input(2), gamma, b.input(3),
                    b.getFloat("variance_epsilon")));
}

ArrayRef<OpRow> qat::getReductionRows() {
  using enum NodeTrait;
  using enum OpRole;
  using R = ReduceKind;
  static const OpRow rows[] = {
      {"All", "dp", "output:bool", Other, None, "keep_dims Tidx:integer",
       buildReduce<R::Min>},
      {"Any", "dp", "output:bool", Other, None, "keep_dims Tidx:integer",
       buildReduce<R::Max>},
      {"ArgMax", "dp", "output:$output_type=int64", Other, None,
       "T:any Tidx:integer output_type:integer", buildArgReduce<R::Max>},
      {"ArgMin", "dp", "output:$output_type=int64", Other, None,
       "T:any Tidx:integer output_type:integer", buildArgReduce<R::Min>},
      {"BatchNormWithGlobalNormalization", "dpppp", "result:$T", Norm, None,
       "T:number variance_epsilon scale_after_normalization",
       buildGlobalBatchNorm},
      {"FusedBatchNorm", "dpppp",
       "y:$T batch_mean:$T batch_variance:$T reserve_space_1:$T "
       "reserve_space_2:$T",
       Norm, FusedNorm,
       "T:float epsilon exponential_avg_factor data_format=NHWC|NCHW "
       "is_training",
       buildFusedBatchNorm},
      {"FusedBatchNormV2", "dpppp",
       "y:$T batch_mean:$U batch_variance:$U reserve_space_1:$U "
       "reserve_space_2:$U",
       Norm, FusedNorm,
       "T:float U:float epsilon exponential_avg_factor data_format=NHWC|NCHW "
       "is_training",
       buildFusedBatchNorm},
      {"FusedBatchNormV3", "dpppp",
       "y:$T batch_mean:$U batch_variance:$U reserve_space_1:$U "
       "reserve_space_2:$U reserve_space_3:$U",
       Norm, FusedNorm,
       "T:float U:float epsilon exponential_avg_factor "
       "data_format=NHWC|NCHW|NDHWC|NCDHW is_training",
       buildFusedBatchNorm},
      {"L2Loss", "d", "output:$T", Other, None, "T:float", buildL2Loss},
      {"LRN", "d", "output:$T=float32", Other, None,
       "depth_radius bias alpha beta T:float", buildLocalResponseNorm},
      {"LogSoftmax", "d", "logsoftmax:$T", Other, None, "T:float",
       buildSoftmax<true>},
      {"Max", "dp", "output:$T", Movement, Summarizes | PicksExtreme,
       "keep_dims T:number Tidx:integer", buildReduce<R::Max>},
      {"Mean", "dp", "output:$T", Average, Summarizes,
       "keep_dims T:number Tidx:integer", buildReduce<R::Mean>},
      {"Min", "dp", "output:$T", Movement, Summarizes | PicksExtreme,
       "keep_dims T:number Tidx:integer", buildReduce<R::Min>},
      {"Prod", "dp", "output:$T", Other, None,
       "keep_dims T:number Tidx:integer", buildReduce<R::Prod>},
      {"Softmax", "d", "softmax:$T", Other, NeverNegative, "T:float",
       buildSoftmax<false>},
      {"SoftmaxCrossEntropyWithLogits", "pp", "loss:$T backprop:$T", Other,
       None, "T:float", buildCrossEntropy<false>},
      {"SparseSoftmaxCrossEntropyWithLogits", "pp", "loss:$T backprop:$T",
       Other, None, "T:float Tlabels:integer", buildCrossEntropy<true>},
      {"Sum", "dp", "output:$T", Other, Summarizes | Accumulates,
       "keep_dims T:number Tidx:integer", buildReduce<R::Sum>},
      {"TopKV2", "dp", "values:$T indices:$index_type=int32", Other, None,
       "~sorted T:number Tk:integer index_type:integer", buildTopK},
  };
  return rows;
}
