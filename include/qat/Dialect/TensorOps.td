#ifndef QAT_DIALECT_TENSOROPS_TD
#define QAT_DIALECT_TENSOROPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

// An op whose result type follows from its operands and attributes.
class Qat_InferredOp<string mnemonic, list<Trait> traits = []>
    : Qat_Op<mnemonic, traits # [Pure, InferTypeOpAdaptor]> {
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

defvar Qat_KindFormat =
    "$kind operands attr-dict `:` functional-type(operands, results)";

def Qat_ConstantOp : Qat_Op<"constant", [ConstantLike, Pure]> {
  let summary = "A constant tensor";
  let description = [{
    The value of a quantized constant holds its stored integers.
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$value attr-dict custom<ConstantType>(ref($value), type($result))";
  let builders = [OpBuilder<(ins "const ::mlir::qat::Tensor &":$tensor)>];
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Qat_SizesOp : Qat_Op<"sizes", [Pure]> {
  let summary = "A small integer tensor made of sizes";
  let description = [{
    Carries dynamic sizes into tensor arithmetic, one operand per element.
  }];
  let arguments = (ins Variadic<Index>:$sizes);
  let results = (outs StaticShapeTensorOf<[I32, I64]>:$result);
  let assemblyFormat = "`[` $sizes `]` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Qat_CheckOp : Qat_Op<"check", [MemoryEffects<[MemWrite]>]> {
  let summary = "Fails the run unless every element is true";
  let arguments = (ins RankedTensorOf<[I1]>:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
}

//===----------------------------------------------------------------------===//
// Pointwise ops
//===----------------------------------------------------------------------===//

def Qat_UnaryOp : Qat_InferredOp<"unary", [Qat_Pointwise]> {
  let summary = "A function of each element";
  let description = [{
    `round_even` and `round_away` differ on ties, and both are exact.
  }];
  let arguments = (ins Qat_UnaryKind:$kind, AnyRankedTensor:$input);
  let assemblyFormat = Qat_KindFormat;
}

def Qat_BinaryOp : Qat_InferredOp<"binary", [Qat_Pointwise]> {
  let summary = "A function of each pair of elements";
  let description = [{
    `min` and `max` return `lhs` when the two are equal or unordered. Integers
    wrap, their `div` truncates, and dividing one by zero gives zero.
  }];
  let arguments = (ins Qat_BinaryKind:$kind, AnyRankedTensor:$lhs,
                       AnyRankedTensor:$rhs);
  let assemblyFormat = Qat_KindFormat;
}

def Qat_CompareOp : Qat_InferredOp<"compare", [Qat_Pointwise]> {
  let summary = "Compares each pair of elements";
  let description = [{ Only `ne` holds for NaN. }];
  let arguments = (ins Qat_Predicate:$kind, AnyRankedTensor:$lhs,
                       AnyRankedTensor:$rhs);
  let assemblyFormat = Qat_KindFormat;
}

def Qat_SelectOp : Qat_InferredOp<"select", [Qat_Pointwise]> {
  let summary = "Picks each element from one of two tensors";
  let arguments = (ins RankedTensorOf<[I1]>:$condition,
                       AnyRankedTensor:$on_true, AnyRankedTensor:$on_false);
}

def Qat_FmaOp : Qat_InferredOp<"fma", [Qat_Pointwise]> {
  let summary = "`a * b + c`, rounded once";
  let arguments = (ins RankedTensorOf<[AnyFloat]>:$a,
                       RankedTensorOf<[AnyFloat]>:$b,
                       RankedTensorOf<[AnyFloat]>:$c);
}

def Qat_CastOp
    : Qat_Op<"cast", [Pure, Qat_Pointwise, SameOperandsAndResultShape]> {
  let summary = "Converts each element";
  let description = [{
    To a float: rounds to nearest even. Between integers: wraps. To `i1`: tests
    for non-zero. From a float to an integer: truncates, and the result is
    unspecified for NaN or a value that does not fit.
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
}

def Qat_BitcastOp
    : Qat_Op<"bitcast", [Pure, Qat_Pointwise, SameOperandsAndResultShape]> {
  let summary = "Reads the bits of each element as another type of that width";
  let arguments = (ins RankedTensorOf<[AnyInteger, AnyFloat]>:$input);
  let results = (outs RankedTensorOf<[AnyInteger, AnyFloat]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

// An op that takes one size operand for each dynamic size of its result.
class Qat_SizedOp<string mnemonic, list<Trait> traits>
    : Qat_Op<mnemonic,
             traits # [Pure, Qat_Movement, Qat_Sizes, Qat_StatedSizes]> {
  let arguments = (ins AnyRankedTensor:$input, Variadic<Index>:$dynamic_sizes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input (`[` $dynamic_sizes^ `]`)? attr-dict `:` type($input) `to`
    type($result)
  }];
  let hasVerifier = 1;
}

def Qat_ReshapeOp : Qat_SizedOp<"reshape", [Qat_AxesWithRules]> {
  let summary = "The same elements, in row-major order, under another shape";
  let hasFolder = 1;
}

def Qat_BroadcastOp : Qat_SizedOp<"broadcast", [Qat_View]> {
  let summary = "Repeats a tensor along new axes and axes of size 1";
}

def Qat_TransposeOp : Qat_InferredOp<"transpose", [Qat_Movement, Qat_View]> {
  let summary = "Axis `i` of the result is axis `permutation[i]` of the input";
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$permutation);
}

def Qat_SliceOp : Qat_InferredOp<"slice", [Qat_Movement, Qat_View]> {
  let summary = "Takes `sizes` elements from `begin`, `strides` apart";
  let description = [{
    A stride may be negative. A size of -1 takes a whole axis, from 0 with
    stride 1; a part of a dynamic one takes `qat.dynamic_slice`.
  }];
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$begin,
                       DenseI64ArrayAttr:$sizes, DenseI64ArrayAttr:$strides);
}

def Qat_ConcatOp
    : Qat_InferredOp<"concat", [Qat_Axes, Qat_Movement, Qat_Sizes]> {
  let summary = "Joins tensors along an axis";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$axis);
}

def Qat_PadOp : Qat_InferredOp<"pad", [Qat_Axes, Qat_Movement, Qat_Sizes]> {
  let summary = "Puts a scalar before, after and between elements";
  let arguments = (ins AnyRankedTensor:$input, 0DTensorOf<[AnyType]>:$value,
                       DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high,
                       DenseI64ArrayAttr:$interior);
}

def Qat_GatherOp : Qat_InferredOp<"gather", [Qat_Axes, Qat_Movement]> {
  let summary = "Replaces an axis by the slices that `indices` selects";
  let description = [{
    An index outside the axis is clamped into it; precede the op with a
    `qat.check` to make that an error. An empty axis gives zero bits.
  }];
  let arguments = (ins AnyRankedTensor:$input,
                       RankedTensorOf<[I32, I64]>:$indices, I64Attr:$axis);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def Qat_ReduceOp : Qat_InferredOp<"reduce", [Qat_Axes]> {
  let summary = "Reduces the ascending `axes`, and drops them";
  let description = [{
    The order of a float sum is unspecified. On `i1`, `min` is "all" and `max`
    is "any". `min` and `max` ignore NaN. The `sum` of a quantized tensor is
    the exact sum of its levels less the zero point, as `i32` where that
    cannot overflow and as `i64` otherwise.
  }];
  let arguments = (ins Qat_ReduceKind:$kind, AnyRankedTensor:$input,
                       DenseI64ArrayAttr:$axes);
  let assemblyFormat = Qat_KindFormat;
}

def Qat_ArgReduceOp : Qat_InferredOp<"arg_reduce", [Qat_AxesWithRules]> {
  let summary = "The `i64` index of the first `min` or `max` along an axis";
  let arguments = (ins Qat_ReduceKind:$kind, AnyRankedTensor:$input,
                       I64Attr:$axis);
  let assemblyFormat = Qat_KindFormat;
}

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

defvar Qat_AccumulatorDescription = [{

    On two quantized operands the result is the exact sum of the products of
    their levels less their zero points: `i32` where the types prove that it
    fits, and `i64` otherwise. Weights may have one scale and zero point per
    output channel.
}];

class Qat_ConvolutionOp<string mnemonic>
    : Qat_InferredOp<mnemonic,
                     [Qat_Axes, Qat_Layer, Qat_Sizes, Qat_WindowInterface]> {
  let arguments = (ins 4DTensorOf<[AnyType]>:$input,
                       4DTensorOf<[AnyType]>:$filter,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       OptionalAttr<DenseI64ArrayAttr>:$padding);
  let extraClassDeclaration = [{ Window getWindow(); }];
}

def Qat_Conv2DOp : Qat_ConvolutionOp<"conv2d"> {
  let summary = "Convolves NHWC images with an HWIO filter";
  let description = [{
    `padding` is `[top, bottom, left, right]`; absent, it is TensorFlow's
    `SAME`. A filter with fewer input channels than the image makes groups.
  }] # Qat_AccumulatorDescription;
}

def Qat_DepthwiseConv2DOp : Qat_ConvolutionOp<"depthwise_conv2d"> {
  let summary = "Convolves each channel alone, with an HWCM filter";
  let description = [{
    Output channel `c * M + m` comes from input channel `c`. `padding` is that
    of `qat.conv2d`.
  }] # Qat_AccumulatorDescription;
}

def Qat_MatMulOp : Qat_InferredOp<"matmul", [Qat_AxesWithRules, Qat_Layer]> {
  let summary = "Multiplies `[..., M, K]` by `[..., K, N]`";
  let description = [{
    The leading axes broadcast.
  }] # Qat_AccumulatorDescription;
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$rhs);
}

def Qat_Pool2DOp
    : Qat_InferredOp<"pool2d", [Qat_Axes, Qat_Sizes, Qat_WindowInterface]> {
  let summary = "The maximum or average of each window of NHWC images";
  let description = [{
    `padding` is that of `qat.conv2d`, and takes no part in either result.
    `max` ignores NaN. `average` adds the window's elements in row-major order
    and then divides, as TensorFlow does.
  }];
  let arguments = (ins Qat_PoolKind:$kind, 4DTensorOf<[AnyType]>:$input,
                       DenseI64ArrayAttr:$extent, DenseI64ArrayAttr:$strides,
                       OptionalAttr<DenseI64ArrayAttr>:$padding);
  let assemblyFormat = Qat_KindFormat;
  let extraClassDeclaration = [{ Window getWindow(); }];
}

#endif // QAT_DIALECT_TENSOROPS_TD
