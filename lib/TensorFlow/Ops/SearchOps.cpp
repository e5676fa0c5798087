// Ops that find where values stand among others.

#include "Indices.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

/// For each of `values`, how many along the last axis of `sorted` are less, or
/// if `isUpper` not greater. Finds one bit of that count in each step.
static Value bisect(NodeBuilder &b, Value sorted, Term values, bool isUpper) {
  int64_t axis = b.getRank(sorted) - 1, count = b.getStaticSize(sorted, axis);
  Term found = values.with(
      b.broadcast(b.ints({}, 0, ScalarType::I64), b.getSizes(values)));
  for (uint64_t step = llvm::bit_floor(uint64_t(count)); step > 0; step /= 2) {
    Term next = found + double(step), exists = next <= double(count);
    Value position = min(next, next.with(double(count))) - 1;
    Term probed = values.with(axis ? gatherBatches(b, sorted, position, axis)
                                   : b.gather(sorted, position, 0));
    found = where(exists & (isUpper ? !(values < probed) : probed < values),
                  next, found);
  }
  return b.convert(found, b.getResultType());
}

template <bool IsUpper>
static void buildBound(NodeBuilder &b) {
  Value sorted = b.input(0, 2), values = b.input(1, 2);
  b.yield(bisect(b, sorted, {&b, values}, IsUpper));
}

/// Integers are compared as floats, as in C++.
static void buildBucketize(NodeBuilder &b) {
  SmallVector<float> boundaries = b.getFloats("boundaries");
  b.require(llvm::is_sorted(boundaries), "the boundaries must be sorted");
  Type type =
      b.term(0).isDouble() ? b.builder.getF64Type() : b.builder.getF32Type();
  Value sorted = b.convert(
      b.constant(Tensor::fromFloats(std::ssize(boundaries), boundaries)), type);
  b.yield(bisect(b, sorted, {&b, b.convert(b.input(0), type)}, true));
}

/// False for a target that is no class, and for a row that is not all finite.
static void buildInTopK(NodeBuilder &b) {
  Term scores{&b, b.input(0, 2)};
  Type wide = b.builder.getI64Type();
  Term targets = scores.with(b.convert(b.input(1, 1), wide));
  int64_t classes = b.getStaticSize(scores, 1);
  Term all = scores.with(b.iota(classes, ScalarType::I64));
  Term isTarget = equal(scores.with(b.insertAxis(targets, 1)), all);
  Term own = scores.with(b.reduce(
      ReduceKind::Sum, where(isTarget, scores, scores.with(0)), 1, true));
  Term better =
      scores.with(b.reduce(ReduceKind::Sum, b.convert(scores > own, wide), 1));
  Value isAmong = better < scores.with(b.convert(b.input(2, 0), wide));
  isAmong = b.both(isAmong, isWithin(b, targets, b.size(classes)));
  b.yield(b.both(isAmong, b.reduce(ReduceKind::Min, isFinite(scores), 1)));
}

ArrayRef<OpRow> qat::getSearchRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"Bucketize", "d", "output:int32", Other, None, "T:number boundaries",
       buildBucketize},
      {"InTopKV2", "dpp", "precision:bool", Other, None, "T:integer",
       buildInTopK},
      {"LowerBound", "pd", "output:$out_type=int32", Other, None,
       "T:number out_type:integer", buildBound<false>},
      {"UpperBound", "pd", "output:$out_type=int32", Other, None,
       "T:number out_type:integer", buildBound<true>},
  };
  return rows;
}
