#ifndef QAT_DIALECT_INTEGEROPS_TD
#define QAT_DIALECT_INTEGEROPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

def Qat_QuantizedTensor : RankedTensorOf<[
    Type<CPred<"::llvm::isa<::mlir::quant::UniformQuantizedType>($_self)">,
         "per-tensor quantized">]>;

def Qat_QuantizeOp
    : Qat_Op<"quantize", [Pure, Qat_Pointwise, SameOperandsAndResultShape]> {
  let summary = "Rounds floats to the levels of a quantized type";
  let description = [{
    Gives the level that `qat.fake_quant` with this `formula` gives, also where
    the last bit of a float decides it. With `z = zero_point - lowest`, where
    `lowest` is the type's lowest level, and `d = x + float(z) * float(scale)`:

    | `formula` | The level, less the zero point |
    |---|---|
    | `qdq`, the default | `even(x * inverse)` |
    | `qdq` with `ties_up` | `floor(mad(x, inverse, 0.5))` |
    | `args`, `per_channel` | `floor(mad(d, inverse, -z) + 0.5)` |
    | `vars` | `floor((d / float(scale) - z) + 0.5)` |

    `even` rounds ties to even, and `mad(a, b, c)` is `a * b + c`, rounded once
    if `fused`. `inverse` is `float(1 / scale)` unless it is stated. The result
    saturates to the type's range, and NaN gives the lowest level.

    Rules:
    1. Every formula but `qdq` has `ties_up`.
    2. `inverse` is positive and finite.
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input, UnitAttr:$ties_up,
                       OptionalAttr<Qat_FakeQuantFormula>:$formula,
                       OptionalAttr<F32Attr>:$inverse, UnitAttr:$fused);
  let results = (outs Qat_QuantizedTensor:$result);
  let assemblyFormat = [{
    ($formula^)? $input attr-dict `:` type($input) `to` type($result)
  }];
  let useCustomPropertiesEncoding = 1;
  let hasVerifier = 1;
}

def Qat_DequantizeOp
    : Qat_Op<"dequantize", [Pure, Qat_Pointwise, SameOperandsAndResultShape]> {
  let summary = "Computes `float(level - zero_point) * float(scale)`";
  let arguments = (ins Qat_QuantizedTensor:$input);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
}

def Qat_RequantizeOp
    : Qat_Op<"requantize", [Pure, Qat_Pointwise, SameVariadicOperandSize]> {
  let summary = "Rescales a sum of integer tensors to quantized levels";
  let description = [{
    Starts from `offset` and adds `float(input) * multiplier` for each input in
    turn, rounding to `f32` after each step. The sum is clamped to
    `[lowest, highest]` and rounded with ties to even. An input is an
    accumulator or a quantized tensor, whose stored levels are read: zero points
    and the bias are part of `offset`, and an activation is part of the bounds.

    Rules:
    1. There is at least one input, and the operands broadcast to the result.
    2. The bounds are ordered and lie in the range of the result's type.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs,
                       Variadic<RankedTensorOf<[F32]>>:$multipliers,
                       RankedTensorOf<[F32]>:$offset,
                       SI32Attr:$lowest, SI32Attr:$highest);
  let results = (outs Qat_QuantizedTensor:$result);
  let assemblyFormat = [{
    `(` $inputs `)` `times` `(` $multipliers `)` `plus` $offset
    `within` `[` $lowest `,` $highest `]` attr-dict `:`
    `(` type($inputs) `)` `,` `(` type($multipliers) `)` `,` type($offset)
    `->` type($result)
  }];
  let hasVerifier = 1;
}

#endif // QAT_DIALECT_INTEGEROPS_TD
