// Ops that pick elements by indices, which may depend on data.

#include "Indices.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qat;

/// With open batch axes, each position of the gathered axis costs a select.
static constexpr int64_t kMostSelects = 64;

Value qat::readIndices(NodeBuilder &b, unsigned index) {
  Type type = getElementTypeOrSelf(b.input(index));
  b.require(isa<IntegerType>(type), "the indices must be integers, not {0}",
            type);
  return type.isSignlessInteger(32)
             ? b.input(index)
             : b.convert(b.input(index), b.builder.getI64Type());
}

static Value packLike(NodeBuilder &b, OpFoldResult size, Value indices) {
  return b.failed() ? Value()
                    : b.packSizes(size, {}, getElementTypeOrSelf(indices));
}

Value qat::isWithin(NodeBuilder &b, Value indices, OpFoldResult extent) {
  Value above = b.compare(Predicate::Ge, indices, b.scalar(0, indices));
  Value below = b.compare(Predicate::Lt, indices, packLike(b, extent, indices));
  return b.both(above, below);
}

static void checkIndices(NodeBuilder &b, Value indices, OpFoldResult extent) {
  b.check(isWithin(b, indices, extent), "an index is out of range");
}

/// Gives `x` further axes of size 1 at its end, up to `rank`.
static Value appendAxes(NodeBuilder &b, Value x, int64_t rank) {
  Sizes shape = b.getSizes(x);
  shape.resize(rank, b.size(1));
  return b.reshape(x, shape);
}

/// Tries every position of `axis`, which keeps the samples of an open batch
/// apart.
static Value selectBatches(NodeBuilder &b, Value x, Value indices,
                           int64_t axis) {
  Sizes shape = b.getSizes(x);
  shape.erase(shape.begin() + axis);
  shape.insert(shape.begin() + axis, b.getRank(indices) - axis, b.size(1));
  Term wanted{&b, appendAxes(b, indices, std::ssize(shape))};
  Value result = b.scalar(0, x);
  for (int64_t position : llvm::seq(getShape(x)[axis])) {
    Value part = b.reshape(b.sliceAxis(x, axis, position, 1), shape);
    result = b.select(terms::equal(wanted, double(position)), part, result);
  }
  return result;
}

/// Merges the batch axes into the gathered one, and offsets the indices.
Value qat::gatherBatches(NodeBuilder &b, Value x, Value indices, int64_t axis) {
  if (b.failed())
    return {};
  if (int64_t extent = getShape(x)[axis];
      ShapedType::isDynamicShape(getShape(x).take_front(axis)) && extent > 0 &&
      extent <= kMostSelects)
    return selectBatches(b, x, indices, axis);
  Sizes shape = b.getSizes(x);
  Sizes batch(shape.begin(), shape.begin() + axis);
  for (auto [extent, other] : llvm::zip(batch, b.getSizes(indices)))
    b.checkEqual(other, extent,
                 "the batch sizes of the tensor and the indices differ");
  Value rows = b.iota(b.sizes.product(batch),
                      *getScalarType(getElementTypeOrSelf(indices)));
  batch.resize(b.getRank(indices), b.size(1));
  Value offsets =
      b.reshape(b.mul(rows, packLike(b, shape[axis], indices)), batch);
  shape[axis] = b.sizes.product(ArrayRef(shape).take_front(axis + 1));
  Value merged = b.reshape(x, ArrayRef(shape).drop_front(axis));
  return b.gather(merged, b.add(indices, offsets), 0);
}

Value qat::gatherWindows(NodeBuilder &b, Value x, int64_t axis,
                         OpFoldResult count, const WindowAxis &window) {
  if (!b.checkShape({count, b.size(window.taps)}))
    return {};
  Term starts{&b, b.insertAxis(b.iota(count, ScalarType::I64), 1)};
  starts = starts * double(window.stride);
  Term taps = starts.with(b.iota(window.taps, ScalarType::I64));
  return b.gather(x, starts + taps * double(window.dilation), axis);
}

static void buildGather(NodeBuilder &b) {
  Value x = b.input(0), indices = readIndices(b, 1);
  int64_t axis = b.wrapAxis(
      b.inputs.size() > 2 ? b.getConstantInt(2, "axis") : 0, b.getRank(x));
  int64_t batchAxes = b.getInt("batch_dims", 0);
  if (batchAxes < 0)
    batchAxes += b.getRank(indices);
  if (!b.require(
          batchAxes >= 0 && batchAxes <= std::min(axis, b.getRank(indices)),
          "batch_dims of {0} does not fit the axis and the indices", batchAxes))
    return;
  checkIndices(b, indices, b.getSizes(x)[axis]);
  if (batchAxes == 0)
    return b.yield(b.gather(x, indices, axis));
  // The gathered axis moves up to the batch, and what replaces it moves back.
  Ints order = llvm::to_vector(llvm::seq(b.getRank(x)));
  std::rotate(&order[batchAxes], &order[axis], &order[axis] + 1);
  x = gatherBatches(b, b.transpose(x, order), indices, batchAxes);
  if (b.failed())
    return;
  order = llvm::to_vector(llvm::seq(b.getRank(x)));
  int64_t *between = order.begin() + b.getRank(indices);
  std::rotate(order.begin() + batchAxes, between, between + axis - batchAxes);
  b.yield(b.transpose(x, order));
}

FlatIndices qat::flattenIndices(NodeBuilder &b, Value coordinates,
                                ArrayRef<OpFoldResult> shape) {
  int64_t last = b.wrapAxis(-1, b.getRank(coordinates));
  FlatIndices flat{.depth = b.getStaticSize(coordinates, last)};
  if (!b.require(flat.depth > 0 && flat.depth <= std::ssize(shape),
                 "cannot index {0} axes with {1} coordinates", shape.size(),
                 flat.depth))
    return {};
  bool ignores = b.getString("bad_indices_policy", "") == "IGNORE";
  for (int64_t axis = 0; axis < flat.depth; ++axis) {
    Value next = b.dropAxis(b.sliceAxis(coordinates, last, axis, 1), last);
    if (ignores) {
      Value fits = isWithin(b, next, shape[axis]);
      flat.isValid = axis == 0 ? fits : b.both(flat.isValid, fits);
    } else {
      checkIndices(b, next, shape[axis]);
    }
    if (axis > 0)
      next = b.add(b.mul(flat.positions, packLike(b, shape[axis], next)), next);
    flat.positions = next;
  }
  return flat;
}

static void buildGatherNd(NodeBuilder &b) {
  Value x = b.input(0);
  Sizes shape = b.getSizes(x);
  auto [positions, depth, isValid] =
      flattenIndices(b, readIndices(b, 1), shape);
  if (b.failed())
    return;
  shape[depth - 1] = b.sizes.product(ArrayRef(shape).take_front(depth));
  x = b.gather(b.reshape(x, ArrayRef(shape).drop_front(depth - 1)), positions,
               0);
  if (isValid) {
    isValid = appendAxes(b, isValid, b.getRank(x));
    x = b.select(isValid, x, b.scalar(0, x));
  }
  b.yield(x);
}

/// Takes each step from its mirror image within the sequence's length.
static void buildReverseSequence(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t rank = b.getRank(x);
  Ints order{b.wrapAxis(b.getInt("batch_dim", 0), rank),
             b.wrapAxis(b.getInt("seq_dim"), rank)};
  for (int64_t axis = 0; axis < rank; ++axis)
    if (axis != order[0] && axis != order[1])
      order.push_back(axis);
  x = b.transpose(x, order);
  b.input(1, 1);
  Value lengths =
      b.insertAxis(b.convert(readIndices(b, 1), b.builder.getI64Type()), 1);
  if (b.failed())
    return;
  OpFoldResult steps = b.getSizes(x)[1];
  checkIndices(b, lengths, b.sizes.add(steps, b.size(1)));
  Value positions = b.iota(steps, ScalarType::I64);
  Value mirrored = b.sub(b.sub(lengths, b.scalar(1, lengths)), positions);
  Value sources = b.select(b.compare(Predicate::Lt, positions, lengths),
                           mirrored, positions);
  x = gatherBatches(b, x, sources, 1);
  if (!b.failed())
    b.yield(b.transpose(x, invertPermutationVector(order)));
}

ArrayRef<OpRow> qat::getGatherRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"Gather", "dp", "output:$Tparams", Movement, LooksUp,
       "~validate_indices Tparams:any Tindices:integer", buildGather},
      {"GatherNd", "dp", "output:$Tparams", Movement, None,
       "Tparams:any Tindices:integer bad_indices_policy=|DEFAULT|ERROR|IGNORE",
       buildGatherNd},
      {"GatherV2", "dpp", "output:$Tparams", Movement, LooksUp,
       "batch_dims Tparams:any Tindices:integer Taxis:integer", buildGather},
      {"ReverseSequence", "dp", "output:$T", Movement, None,
       "seq_dim batch_dim T:any Tlen:integer", buildReverseSequence},
  };
  return rows;
}
