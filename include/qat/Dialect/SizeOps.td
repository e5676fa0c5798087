#ifndef QAT_DIALECT_SIZEOPS_TD
#define QAT_DIALECT_SIZEOPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

def Qat_ToSizeOp : Qat_Op<"to_size", [Pure]> {
  let summary = "The integer in a scalar tensor, for use as a size or a position";
  let description = [{
    The result is clamped to within 2^47 of zero. It is known only while the
    function runs, and so is every size that is computed from it. Compiled code
    plans its memory before that, so such a size needs an upper bound, which
    `arith.minsi` with another size gives it.

    ```mlir
    %wanted = qat.to_size %count : tensor<i32>
    %at_most = arith.minsi %wanted, %length : index
    %size = arith.maxsi %at_most, %c0 : index
    ```
  }];
  let arguments = (ins 0DTensorOf<[I32, I64]>:$input);
  let results = (outs Index:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Qat_ScaleSizeOp : Qat_Op<"scale_size", [Pure]> {
  let summary = "A size times, or divided by, a float";
  let description = [{
    Converts `input`, which is not negative, to the type of the positive
    `factor`, which is `f32` or `f64`. It computes in that type, and rounds the
    result by `trunc`, `ceil` or `round_even`, to at most 2^47.
  }];
  let arguments = (ins Qat_UnaryKind:$rounding, Index:$input,
                       AnyAttrOf<[F32Attr, F64Attr]>:$factor, UnitAttr:$divides);
  let results = (outs Index:$result);
  let assemblyFormat = "$rounding $input attr-dict";
  let extraClassDeclaration = [{ int64_t apply(int64_t size); }];
  let hasVerifier = 1;
}

def Qat_IotaOp : Qat_Op<"iota", [Pure, Qat_AxesWithRules, Qat_Sizes]> {
  let summary = "The integers from 0 up to `count`, without it";
  let arguments = (ins Index:$count);
  let results = (outs 1DTensorOf<[I32, I64]>:$result);
  let assemblyFormat = "$count attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Qat_DynamicSliceOp
    : Qat_Op<"dynamic_slice", [Pure, Qat_Movement, Qat_Sizes, Qat_View]> {
  let summary = "Takes elements of one axis from `begin`, `step` apart";
  let description = [{
    `count` is given if the result's type leaves it open. The run fails unless
    each element lies within the axis. The step may be negative.
  }];
  let arguments = (ins AnyRankedTensor:$input, Index:$begin,
                       Optional<Index>:$count, I64Attr:$axis,
                       SI64Attr:$step);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input `[` $begin (`,` $count^)? `]` attr-dict `:` type($input) `to`
    type($result)
  }];
  let extraClassDeclaration = [{ void addSizeRules(SizeRules &rules); }];
  let hasVerifier = 1;
}

def Qat_DynamicPadOp : Qat_Op<"dynamic_pad", [
    Pure, Qat_AxesWithRules, Qat_Movement, Qat_Sizes]> {
  let summary = "Puts `low` copies of a scalar before an axis, and `high` after it";
  let arguments = (ins AnyRankedTensor:$input, 0DTensorOf<[AnyType]>:$value,
                       Index:$low, Index:$high, I64Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input `[` $low `,` $high `]` `with` $value attr-dict `:` type($input) `,`
    type($value) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Qat_StretchOp : Qat_Op<"stretch", [
    Pure, Qat_AxesWithRules, Qat_Movement, Qat_Sizes, Qat_StatedSizes]> {
  let summary = "Repeats a tensor along those of `axes` whose size turns out to be 1";
  let description = [{
    Each of `axes` has the size 1 or that of the result; the run fails
    otherwise. No other op broadcasts a dynamic size. Compiled code copies
    nothing where the result is as large as the input.
  }];
  let arguments = (ins AnyRankedTensor:$input, Variadic<Index>:$dynamic_sizes,
                       DenseI64ArrayAttr:$axes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input (`[` $dynamic_sizes^ `]`)? attr-dict `:` type($input) `to`
    type($result)
  }];
  let hasVerifier = 1;
}

#endif // QAT_DIALECT_SIZEOPS_TD
