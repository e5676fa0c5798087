// Ops that pick elements by indices, which may depend on data.

#include "../NodeBuilder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qat;

static Value readIndices(NodeBuilder &b) {
  Type type = getElementTypeOrSelf(b.input(1));
  b.require(isa<IntegerType>(type), "the indices must be integers, not {0}",
            type);
  return type.isSignlessInteger(32)
             ? b.input(1)
             : b.convert(b.input(1), b.builder.getI64Type());
}

static Value packLike(NodeBuilder &b, OpFoldResult size, Value indices) {
  return b.failed() ? Value()
                    : b.packSizes(size, {}, getElementTypeOrSelf(indices));
}

static void checkIndices(NodeBuilder &b, Value indices, OpFoldResult extent) {
  Value above = b.compare(Predicate::Ge, indices, b.scalar(0, indices));
  Value below = b.compare(Predicate::Lt, indices, packLike(b, extent, indices));
  b.check(b.both(above, below), "an index is out of range");
}

/// Merges the batch axes into the gathered one, and offsets the indices.
static Value gatherBatches(NodeBuilder &b, Value x, Value indices,
                           int64_t axis) {
  if (b.failed())
    return {};
  Ints batch;
  for (int64_t index = 0; index < axis; ++index) {
    batch.push_back(b.getStaticSize(x, index));
    b.checkEqual(b.getSizes(indices)[index], b.size(batch.back()),
                 "the batch sizes of the tensor and the indices differ");
  }
  if (b.failed())
    return {};
  Sizes shape = b.getSizes(x);
  Value rows = b.iota(llvm::product_of(batch),
                      *getScalarType(getElementTypeOrSelf(indices)));
  batch.resize(b.getRank(indices), 1);
  Value offsets =
      b.reshape(b.mul(rows, packLike(b, shape[axis], indices)), batch);
  shape[axis] = b.sizes.product(ArrayRef(shape).take_front(axis + 1));
  Value merged = b.reshape(x, ArrayRef(shape).drop_front(axis));
  return b.gather(merged, b.add(indices, offsets), 0);
}

static void buildGather(NodeBuilder &b) {
  Value x = b.input(0), indices = readIndices(b);
  int64_t axis = b.wrapAxis(
      b.inputs.size() > 2 ? b.getConstantInt(2, "axis") : 0, b.getRank(x));
  int64_t batchAxes = b.getInt("batch_dims", 0);
  if (batchAxes < 0)
    batchAxes += b.getRank(indices);
  if (!b.require(
          batchAxes == 0 || (batchAxes == axis && axis <= b.getRank(indices)),
          "batch_dims of {0} is supported only with the same axis", batchAxes))
    return;
  checkIndices(b, indices, b.getSizes(x)[axis]);
  b.yield(batchAxes ? gatherBatches(b, x, indices, axis)
                    : b.gather(x, indices, axis));
}

static void buildGatherNd(NodeBuilder &b) {
  Value x = b.input(0), indices = readIndices(b);
  int64_t last = b.wrapAxis(-1, b.getRank(indices));
  int64_t depth = b.getStaticSize(indices, last);
  if (!b.require(depth > 0 && depth <= b.getRank(x),
                 "cannot index {0} with {1} coordinates", x.getType(), depth))
    return;
  Sizes shape = b.getSizes(x);
  Value flat;
  for (int64_t axis = 0; axis < depth; ++axis) {
    Value coordinate = b.dropAxis(b.sliceAxis(indices, last, axis, 1), last);
    checkIndices(b, coordinate, shape[axis]);
    flat = axis == 0 ? coordinate
                     : b.add(b.mul(flat, packLike(b, shape[axis], indices)),
                             coordinate);
  }
  shape[depth - 1] = b.sizes.product(ArrayRef(shape).take_front(depth));
  b.yield(
      b.gather(b.reshape(x, ArrayRef(shape).drop_front(depth - 1)), flat, 0));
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
      b.insertAxis(b.convert(readIndices(b), b.builder.getI64Type()), 1);
  int64_t steps = b.getStaticSize(x, 1);
  checkIndices(b, lengths, b.size(steps + 1));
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
       "Tparams:any Tindices:integer bad_indices_policy", buildGatherNd},
      {"GatherV2", "dpp", "output:$Tparams", Movement, LooksUp,
       "batch_dims Tparams:any Tindices:integer Taxis:integer", buildGather},
      {"ReverseSequence", "dp", "output:$T", Movement, None,
       "seq_dim batch_dim T:any Tlen:integer", buildReverseSequence},
  };
  return rows;
}
