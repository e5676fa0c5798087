#ifndef QAT_DIALECT_ORDEROPS_TD
#define QAT_DIALECT_ORDEROPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

// An op that takes the elements of an axis one after the other.
class Qat_OrderOp<string mnemonic, list<Trait> traits>
    : Qat_Op<mnemonic, traits # [Pure]> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Qat_ScanOp : Qat_OrderOp<"scan", [Qat_Axes, Qat_Sizes,
                                      AllTypesMatch<["input", "result"]>]> {
  let summary = "The `add` or `mul` of each element and all before it on an axis";
  let arguments = (ins Qat_BinaryKind:$kind,
                       RankedTensorOf<[AnyInteger, AnyFloat]>:$input,
                       I64Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Qat_FindTrueOp : Qat_OrderOp<"find_true", [Qat_Axes, Qat_Sizes,
                                               SameOperandsAndResultShape]> {
  let summary = "The ascending positions of the true elements, and then -1";
  let arguments = (ins 1DTensorOf<[I1]>:$input);
  let results = (outs 1DTensorOf<[I64]>:$result);
}

def Qat_TopKOp : Qat_OrderOp<"top_k", [Qat_AxesWithRules, Qat_Sizes]> {
  let summary = "The positions of the largest elements of each row, in order";
  let description = [{
    Rows lie along the last axis. `count` is given if the result's type leaves
    it open, and the run fails if a row is shorter. Of equal elements the
    earlier comes first, and NaN is larger than any number.
  }];
  let arguments = (ins RankedTensorOf<[AnyInteger, F32, F64]>:$input,
                       Optional<Index>:$count);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let hasVerifier = 1;
}

def Qat_SuppressOp : Qat_OrderOp<"suppress", [Qat_AxesWithRules, Qat_Sizes]> {
  let summary = "Non-maximum suppression, for each image and class";
  let description = [{
    `scores` is `[images, classes, N]`. `boxes` is `[images, classes, N, 4]`,
    with two opposite corners for each box, and its classes may have the static
    size 1. With `overlaps`, its last axis holds the overlap with each of the N
    boxes instead. Otherwise an overlap is the intersection over the union, or 0
    for a box without an area.

    Boxes are picked by falling score, the earlier of equal ones first, for as
    long as the score is above `least_score` and fewer than `limit` are picked.
    A box is dropped if it overlaps a picked one by more than `most_overlap`.
    With a positive `sigma` none is dropped, but each picked box multiplies its
    score by `exp(-overlap^2 / (2 * sigma))`.

    The results have the shape of `scores`. They hold the positions of the
    picked boxes and their last scores, and after those -1 and 0.
  }];
  let arguments = (ins 4DTensorOf<[F32]>:$boxes, 3DTensorOf<[F32]>:$scores,
                       0DTensorOf<[I64]>:$limit,
                       0DTensorOf<[F32]>:$most_overlap,
                       0DTensorOf<[F32]>:$least_score,
                       Optional<0DTensorOf<[F32]>>:$sigma, UnitAttr:$overlaps);
  let results = (outs 3DTensorOf<[I64]>:$picks,
                      3DTensorOf<[F32]>:$picked_scores);
  let hasVerifier = 1;
}

#endif // QAT_DIALECT_ORDEROPS_TD
