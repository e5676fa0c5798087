// Ops that read shapes, change them, or make tensors from them.

#include "../NodeBuilder.h"

#include "qat/Dialect/Constants.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

static void buildConst(NodeBuilder &b) {
  Attribute value = b.node.lookup("value");
  RankedTensorType type = value ? getTensorType(value) : nullptr;
  if (!b.require(bool(type), "attribute 'value' must be a valid tensor"))
    return;
  ElementsAttr elements = readElements(value);
  if (!b.require(bool(elements), "cannot compute with a constant of type {0}",
                 type))
    return;
  b.folder.credit(elements);
  b.yield(b.constant(elements));
}

static void buildIdentity(NodeBuilder &b) { b.yield(b.input(0)); }

static void buildToBool(NodeBuilder &b) {
  Value x = b.input(0);
  if (b.getRank(x) > 0)
    x = b.toScalar(b.sizes.product(b.getSizes(x)), b.builder.getI64Type());
  b.yield(b.convert(x, b.builder.getI1Type()));
}

static void buildIdentityN(NodeBuilder &b) { b.results = b.inputs; }

static void buildEnsureShape(NodeBuilder &b) {
  auto shape = b.node.lookup<ShapeAttr>("shape");
  if (!b.require(bool(shape), "attribute 'shape' must be a shape"))
    return;
  if (shape.getUnranked())
    return b.yield(b.input(0));
  Value x = b.input(0, shape.getSizes().size());
  Sizes refined = b.getSizes(x);
  for (auto [extent, wanted] : llvm::zip(refined, shape.getSizes())) {
    if (wanted < 0)
      continue;
    b.checkEqual(extent, b.size(wanted),
                 llvm::formatv("{0} lacks the shape {1}", x.getType(), shape));
    extent = b.size(wanted);
  }
  b.yield(b.reshape(x, refined));
}

static void buildShape(NodeBuilder &b) {
  for (Value x : b.inputs)
    b.yield(b.packSizes(b.getSizes(x), b.getRank(x), b.getResultType()));
}

static void buildSize(NodeBuilder &b) {
  b.yield(b.packSizes(b.sizes.product(b.getSizes(b.input(0))), {},
                      b.getResultType()));
}

static void buildRank(NodeBuilder &b) {
  b.yield(b.ints({}, b.getRank(b.input(0))));
}

static void buildReshape(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes shape = b.getShapeOperand(1, "shape");
  if (auto *free = llvm::find(shape, b.size(-1)); free != shape.end()) {
    *free = b.size(1);
    if (!b.checkShape(shape))
      return;
    // As in TensorFlow, sizes of zero on both sides take no part.
    Sizes from = b.getSizes(x), rest = shape;
    if (llvm::is_contained(rest, b.size(0))) {
      llvm::erase(from, b.size(0));
      llvm::erase(rest, b.size(0));
    }
    *free = b.sizes.floorDiv(b.sizes.product(from), b.sizes.product(rest));
  }
  b.yield(b.reshape(x, shape));
}

static void buildExpandDims(NodeBuilder &b) {
  Value x = b.input(0);
  b.yield(b.insertAxis(
      x, b.wrapAxis(b.getConstantInt(1, "axis"), b.getRank(x) + 1)));
}

/// Whether an axis of size 1 in `tensor` changes no value that follows from it.
/// Broadcasting ignores such an axis only if it `leads` the others.
static bool toleratesUnitAxis(Value tensor, bool leads) {
  using enum OpRole;
  SetVector<Operation *> users(llvm::from_range, tensor.getUsers());
  for (size_t index = 0; index < users.size(); ++index) {
    auto node = dyn_cast<NodeOp>(users[index]);
    OpRole role = node ? getRole(node) : Quantizer;
    if (node && node.is("Reshape"))
      continue;
    bool alignsLastAxes =
        llvm::is_contained({Pointwise, Sum, Product, Bias, Layer, Quantizer},
                           role) ||
        isAnyOf(node, {"Softmax", "LogSoftmax"});
    bool isUnary = role == Identity || role == Activation || !node ||
                   (role == Pointwise && node.getNumOperands() == 1);
    if (!isUnary && !(leads && alignsLastAxes))
      return false;
    users.insert_range(users[index]->getUsers());
  }
  return true;
}

/// A result has one rank, so an open size stays. TensorFlow would drop it if it
/// were 1, and then the run fails unless that makes no difference.
static void checkOpenSizes(NodeBuilder &b, ArrayRef<OpFoldResult> shape) {
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (isa<Attribute>(extent) || b.node.getNumResults() != 1 ||
        toleratesUnitAxis(b.node.getResult(0), axis == 0))
      continue;
    Term size{&b, b.packSizes(extent, {}, b.builder.getI64Type())};
    b.check(!terms::equal(size, 1),
            "a Squeeze without axes would drop an open size of 1; give the "
            "shapes of the inputs in full");
  }
}

static void buildSqueeze(NodeBuilder &b) {
  Value x = b.input(0);
  Ints axes = b.getInts("squeeze_dims", Ints());
  for (int64_t &axis : axes)
    axis = b.wrapAxis(axis, b.getRank(x));
  Sizes shape;
  for (auto [axis, extent] : llvm::enumerate(b.getSizes(x))) {
    if (axes.empty() ? !isOneInteger(extent)
                     : !llvm::is_contained(axes, int64_t(axis)))
      shape.push_back(extent);
    else
      b.checkEqual(
          extent, b.size(1),
          llvm::formatv("cannot squeeze axis {0} of {1}", axis, x.getType()));
  }
  if (axes.empty())
    checkOpenSizes(b, shape);
  b.yield(b.reshape(x, shape));
}

static void buildTranspose(NodeBuilder &b) {
  Ints permutation = b.getConstantInts(1, "permutation");
  for (int64_t &axis : permutation)
    axis = b.wrapAxis(axis, b.getRank(b.input(0)));
  b.yield(b.transpose(b.input(0), permutation));
}

static void buildInvertPermutation(NodeBuilder &b) {
  Ints forward = b.getConstantInts(0, "permutation");
  Ints inverse(forward.size(), -1);
  for (auto [position, axis] : llvm::enumerate(forward))
    if (b.require(uint64_t(axis) < inverse.size() && inverse[axis] < 0,
                  "the input is not a permutation"))
      inverse[axis] = position;
  b.yield(b.ints(inverse.size(), inverse, *getScalarType(b.getResultType())));
}

static void buildFill(NodeBuilder &b) {
  Value value = b.reshape(b.input(1), Ints());
  b.yield(b.broadcast(value, b.getShapeOperand(0, "shape")));
}

template <int Number>
static void buildFillLike(NodeBuilder &b) {
  b.yield(b.broadcast(b.scalar(Number, b.input(0)), b.getSizes(b.input(0))));
}

static void buildBroadcastTo(NodeBuilder &b) {
  Sizes shape = b.getShapeOperand(1, "shape");
  if (b.checkShape(shape))
    b.yield(b.broadcast(b.stretch(b.input(0), shape), shape));
}

static void buildBroadcastArgs(NodeBuilder &b) {
  Sizes shape = b.getSymbolicInts(0, "shape");
  Sizes other = b.getSymbolicInts(1, "shape");
  if (shape.size() < other.size())
    std::swap(shape, other);
  for (auto [lhs, rhs] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(other))) {
    OpFoldResult joined = b.joinSizes(lhs, rhs);
    for (OpFoldResult side : {OpFoldResult(lhs), rhs})
      if (side != joined && !isOneInteger(side))
        b.checkEqual(b.sizes.mul(b.sizes.sub(side, b.size(1)),
                                 b.sizes.sub(side, joined)),
                     b.size(0), "the shapes do not broadcast");
    lhs = joined;
  }
  b.yield(b.packSizes(shape, shape.size(), b.getResultType()));
}

/// Each repeated axis gets a new one before it, which is broadcast and merged.
static void buildTile(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes counts = b.getShapeOperand(1, "multiples");
  if (!b.require(int64_t(counts.size()) == b.getRank(x),
                 "{0} multiples do not fit {1}", counts.size(), x.getType()))
    return;
  Sizes spread, repeated, merged;
  for (auto [extent, count] : llvm::zip_equal(b.getSizes(x), counts)) {
    if (!isOneInteger(count)) {
      spread.push_back(b.size(1));
      repeated.push_back(count);
    }
    spread.push_back(extent);
    repeated.push_back(extent);
    merged.push_back(b.sizes.mul(extent, count));
  }
  b.yield(b.reshape(b.broadcast(b.reshape(x, spread), repeated), merged));
}

/// `start + step * i` for each `i` below `count`.
static Value buildSequence(NodeBuilder &b, Value start, Value step,
                           OpFoldResult count) {
  Value positions = b.convert(b.iota(count), getElementTypeOrSelf(start));
  return b.add(start, b.mul(positions, step));
}

/// The length of a range; negative if the step leads away from the limit.
static double countSteps(const Tensor &start, const Tensor &limit,
                         const Tensor &delta) {
  double span = limit.getFloat(0) - start.getFloat(0), step = delta.getFloat(0);
  if (isFloat(start.getType())) {
    double steps = start.getType() == ScalarType::F64
                       ? span / step
                       : float(span) / float(step);
    return steps < 0 ? steps : std::ceil(steps);
  }
  // A double does not hold every integer.
  auto widen = [](const Tensor &scalar) {
    return APInt(128, scalar.getInt(0), scalar.getType() != ScalarType::U64);
  };
  APInt distance = widen(limit) - widen(start);
  if (step == 0 || (!distance.isZero() && distance.isNegative() != (step < 0)))
    return -1;
  return llvm::APIntOps::RoundingSDiv(distance, widen(delta),
                                      APInt::Rounding::UP)
      .signedRoundToDouble();
}

/// A scalar as a size, if it is known to hold a whole number.
static OpFoldResult readWhole(NodeBuilder &b, Value scalar) {
  if (b.failed())
    return {};
  if (Tensor known = b.folder.getTensor(scalar)) {
    double value = known.getFloat(0);
    return value == std::trunc(value) && std::abs(value) < double(kSizeLimit)
               ? b.size(int64_t(value))
               : OpFoldResult();
  }
  if (auto conversion = scalar.getDefiningOp<CastOp>();
      conversion && isa<FloatType>(getElementTypeOrSelf(scalar)))
    scalar = conversion.getInput();
  std::optional<Sizes> elements = b.readSizes(scalar);
  return elements ? elements->front() : OpFoldResult();
}

/// The length of a range whose operands are not all constant.
static OpFoldResult countOpenSteps(NodeBuilder &b) {
  constexpr StringLiteral kMessage = "the step leads away from the limit";
  Sizes ends;
  for (unsigned index : {0, 1, 2})
    ends.push_back(readWhole(b, b.reshape(b.input(index), Ints())));
  if (b.failed())
    return b.size(0);
  if (ends[0] && ends[1] && isa_and_present<Attribute>(ends[2]) &&
      !isZeroInteger(ends[2])) {
    int64_t step = *getConstantIntValue(ends[2]);
    OpFoldResult span = b.sizes.sub(ends[step > 0], ends[step < 0]);
    b.checkAtLeast(span, b.size(0), kMessage);
    return b.sizes.floorDiv(
        b.sizes.add(b.sizes.max(span, b.size(0)), b.size(std::abs(step) - 1)),
        b.size(std::abs(step)));
  }
  Type type = getElementTypeOrSelf(b.input(0));
  auto read = [&](unsigned index) {
    return Term{&b, b.convert(b.reshape(b.input(index), Ints()),
                              type.isF32() ? type : b.builder.getF64Type())};
  };
  Term start = read(0), span = read(1) - start, steps = span / read(2);
  Term isValid = (steps >= 0) & (steps < double(kSizeLimit));
  b.check(isValid, kMessage);
  steps = terms::where(isValid, steps, steps.with(0)).apply(UnaryKind::Ceil);
  std::optional<Sizes> count =
      b.readSizes(b.convert(steps, b.builder.getI64Type()));
  return count ? b.sizes.max(count->front(), b.size(0)) : b.size(0);
}

static void buildRange(NodeBuilder &b) {
  if (!llvm::all_of(b.inputs, [&](Value x) { return b.folder.isConstant(x); }))
    return b.yield(
        buildSequence(b, b.input(0), b.input(2), b.bound(countOpenSteps(b))));
  Tensor start = b.getConstant(0, "start"), limit = b.getConstant(1, "limit"),
         delta = b.getConstant(2, "step");
  if (!b.require(start.size() == 1 && limit.size() == 1 && delta.size() == 1,
                 "the start, limit and step must be scalars"))
    return;
  double steps = countSteps(start, limit, delta);
  if (!b.require(steps >= 0 && steps < double(kMaxElements),
                 "cannot count from {0} to {1} in steps of {2}",
                 start.getFloat(0), limit.getFloat(0), delta.getFloat(0)))
    return;
  b.yield(buildSequence(b, b.input(0), b.input(2), b.size(int64_t(steps))));
}

static void buildLinSpace(NodeBuilder &b) {
  Value start = b.input(0, 0), stop = b.input(1, 0);
  int64_t count = b.getConstantInt(2, "count");
  if (!b.require(count > 0, "the count must be positive, but is {0}", count))
    return;
  if (count == 1)
    return b.yield(b.insertAxis(start, 0));
  Value span = b.sub(stop, start);
  Value step = b.div(span, b.scalar(double(count - 1), start));
  b.yield(b.concat(
      {buildSequence(b, start, step, b.size(count - 1)), b.insertAxis(stop, 0)},
      0));
}

/// Equal for equal numbers; nothing for NaN, which equals none.
static std::optional<int64_t> getKey(const Tensor &list, int64_t index) {
  if (!isFloat(list.getType()))
    return list.getInt(index);
  double value = list.getFloat(index);
  if (std::isnan(value))
    return std::nullopt;
  return value == 0 ? 0 : llvm::bit_cast<int64_t>(value);
}

static void buildListDiff(NodeBuilder &b) {
  Tensor all = b.getConstant(0, "list");
  Tensor others = b.getConstant(1, "list to remove");
  Ints removed, positions;
  for (int64_t index : llvm::seq(others.size()))
    if (std::optional<int64_t> key = getKey(others, index))
      removed.push_back(*key);
  llvm::sort(removed);
  for (int64_t index : llvm::seq(all.size()))
    if (std::optional<int64_t> key = getKey(all, index);
        !key || !llvm::binary_search(removed, *key))
      positions.push_back(index);
  Value list = b.input(0, 1);
  b.yield(b.gather(list, b.ints(positions.size(), positions), 0));
  if (b.node.getNumResults() > 1)
    b.yield(b.convert(b.ints(positions.size(), positions),
                      getElementTypeOrSelf(b.node.getResult(1))));
}

static void buildOneHot(NodeBuilder &b) {
  Value indices = b.input(0);
  int64_t rank = b.getRank(indices) + 1;
  int64_t axis = b.wrapAxis(b.getInt("axis", -1), rank);
  Sizes depth = b.getShapeOperand(1, "depth");
  if (!b.require(depth.size() == 1, "the depth must be one value"))
    return;
  Value classes = b.alignVector(b.iota(depth[0], ScalarType::I64), axis, rank);
  Value wanted = b.convert(b.insertAxis(indices, axis), b.builder.getI64Type());
  Value hit = b.compare(Predicate::Eq, wanted, classes);
  b.yield(b.select(hit, b.input(2, 0), b.input(3, 0)));
}

ArrayRef<OpRow> qat::getShapeRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"BroadcastArgs", "pp", "r0:$T=int32", Other, None, "T:integer",
       buildBroadcastArgs},
      {"BroadcastTo", "dp", "output:$T", Movement, None, "T:any Tidx:integer",
       buildBroadcastTo},
      {"Const", "", "output:$dtype", Other, Constant, "value dtype:any",
       buildConst},
      {"EnsureShape", "d", "output:$T", Identity, None, "shape T:any",
       buildEnsureShape},
      {"ExpandDims", "dp", "output:$T", Movement, Reshapes,
       "T:any Tdim:integer", buildExpandDims},
      {"Fill", "pp", "output:$T", Other, Fills, "T:any index_type:integer",
       buildFill},
      {"Identity", "d", "output:$T", Identity, Forwards, "T:any",
       buildIdentity},
      {"IdentityN", "d*", "output:[T]", Identity, Forwards, "T:any",
       buildIdentityN},
      {"InvertPermutation", "p", "y:$T=int32", Other, None, "T:integer",
       buildInvertPermutation},
      {"LinSpace", "ppp", "output:$T", Other, None, "T:float Tidx:integer",
       buildLinSpace},
      {"ListDiff", "pp", "out:$T idx:$out_idx=int32", Other, None,
       "T:any out_idx:integer", buildListDiff},
      {"OneHot", "pppp", "output:$T", Other, None, "axis T:any TI:integer",
       buildOneHot},
      {"OnesLike", "p", "y:$T", Shape, None, "T:any", buildFillLike<1>},
      {"PlaceholderWithDefault", "p", "output:$dtype", Other, HasDefault,
       "dtype:any shape", buildIdentity},
      {"PreventGradient", "d", "output:$T", Identity, Forwards,
       "T:any ~message", buildIdentity},
      {"Range", "ppp", "output:$Tidx=int32", Other, Counts, "Tidx:number",
       buildRange},
      {"Rank", "p", "output:int32", Shape, None, "T:any", buildRank},
      {"Reshape", "dp", "output:$T", Movement, Reshapes, "T:any Tshape:integer",
       buildReshape},
      {"Shape", "p", "output:$out_type=int32", Shape, None,
       "T:any out_type:integer", buildShape},
      {"ShapeN", "p*", "output:$out_type=int32*N", Shape, None,
       "N T:any out_type:integer", buildShape},
      {"Size", "p", "output:$out_type=int32", Shape, None,
       "T:any out_type:integer", buildSize},
      {"ToBool", "p", "output:bool", Other, None, "T:any", buildToBool},
      {"Snapshot", "d", "output:$T", Identity, Forwards, "T:any",
       buildIdentity},
      {"Squeeze", "d", "output:$T", Movement, Reshapes, "T:any squeeze_dims",
       buildSqueeze},
      {"StopGradient", "d", "output:$T", Identity, Forwards, "T:any",
       buildIdentity},
      {"Tile", "dp", "output:$T", Movement, None, "T:any Tmultiples:integer",
       buildTile},
      {"Transpose", "dp", "y:$T", Movement, None, "T:any Tperm:integer",
       buildTranspose},
      {"ZerosLike", "p", "y:$T", Shape, None, "T:any", buildFillLike<0>},
  };
  return rows;
}
