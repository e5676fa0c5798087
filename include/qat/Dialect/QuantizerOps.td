#ifndef QAT_DIALECT_QUANTIZEROPS_TD
#define QAT_DIALECT_QUANTIZEROPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

// A typed op that stands in graphs and in functions. It is pure in a function;
// with a name it can be fetched, so it is never dead.
class Qat_QuantizerOp<string mnemonic, list<Trait> traits = []>
    : Qat_Op<mnemonic, traits # [Qat_Axes, Qat_NodeInterface, Qat_Sizes,
          DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      if (getNodeNameAttr())
        effects.emplace_back(::mlir::MemoryEffects::Write::get());
    }
  }];
  let hasVerifier = 1;
}

def Qat_FakeQuantOp
    : Qat_QuantizerOp<"fake_quant", [AttrSizedOperandSegments]> {
  let summary = "Rounds floats to the levels of a range";
  let description = [{
    `formula` names the arithmetic: that of `FakeQuantWithMinMaxArgs`, `Vars`,
    `VarsPerChannel` or `QuantizeAndDequantize`. The range comes from the
    operands, or from `static_min` and `static_max`, or, for `qdq` with
    neither, from the data. With an `axis`, which may count from the end, there
    is one range per channel. `fused` rounds TensorFlow's multiply-adds once.

    Only `qdq` has `signed_input`, a `rounding` (`half_even` unless stated), a
    width given at run time (`num_bits` is then 0), and a `version`, which is 3
    or 4 for those variants of `QuantizeAndDequantizeV2`.

    Rules:
    1. The data is `f32`, or for `qdq` also `f64`, and keeps its shape.
    2. There is one source for the range, and `args` has a static one.
    3. `per_channel` has an axis, `args` and `vars` have none, and the data has
       that axis.
    4. The range is two scalars, or two vectors as long as the axis.
    5. The width is 2 to 16 bits; for `qdq`, 1 to 61 if signed and to 62 if not.
    6. The range of `args` has `min < max`.
    7. No other formula has the options of `qdq`, whose ties go up or to even.
       Version 3 takes no scalar data.

    ```mlir
    %y = qat.fake_quant vars %x range(%min, %max : tensor<f32>, tensor<f32>)
        bits 8 : tensor<4xf32> -> tensor<4xf32>
    ```
  }];
  let arguments = !con((ins AnyTensor:$input,
                            Optional<AnyTensor>:$min, Optional<AnyTensor>:$max,
                            Optional<AnyTensor>:$dynamic_bits,
                            Qat_FakeQuantFormula:$formula, I32Attr:$num_bits,
                            OptionalAttr<ElementsAttr>:$static_min,
                            OptionalAttr<ElementsAttr>:$static_max,
                            OptionalAttr<SI64Attr>:$axis,
                            UnitAttr:$narrow_range, UnitAttr:$signed_input,
                            OptionalAttr<Qat_Rounding>:$rounding,
                            OptionalAttr<I32Attr>:$version, UnitAttr:$fused),
                       Qat_NodeArguments);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    ($node_name^)? $formula $input
    (`range` `(` $min^ `,` $max `:` type($min) `,` type($max) `)`)?
    `bits` custom<Bits>($num_bits, $dynamic_bits, type($dynamic_bits))
    ($rounding^)? attr-dict `:` type($input) `->` type($result)
  }];
  let builders = [
    // Null `min` and `max` leave the range to the data, or to `setRange`.
    OpBuilder<(ins "::mlir::Value":$input,
                   "const ::mlir::qat::FakeQuantSpec &":$spec,
                   CArg<"::mlir::Value", "{}">:$min,
                   CArg<"::mlir::Value", "{}">:$max)>,
    OpBuilder<(ins "::mlir::Value":$input,
                   "const ::mlir::qat::FakeQuantSpec &":$spec,
                   "const ::mlir::qat::Tensor &":$min,
                   "const ::mlir::qat::Tensor &":$max)>
  ];
  let extraClassDeclaration = [{
    FakeQuantSpec getSpec();
    /// Whether the range comes from the data.
    bool isMeasured() { return !getMin() && !getStaticMinAttr(); }
    /// Makes the range static, and drops its operands.
    void setRange(const Tensor &min, const Tensor &max);
  }];
}

def Qat_FakeQuantGradOp
    : Qat_QuantizerOp<"fake_quant_grad", [SameVariadicOperandSize]> {
  let summary = "The straight-through gradient of `qat.fake_quant`";
  let description = [{
    Multiplies `gradient` by 1 where `input` lies within the nudged range and
    by 0 elsewhere. Except for `args`, two more results sum the gradient below
    and above the range, in an unspecified order. A range of `[0, 0]` passes the
    whole gradient.

    Rules 1 to 6 of `qat.fake_quant` hold, and:

    8. The formula is not `qdq`, and the gradient is shaped like the data.
    9. `args` has one result and the others three.
  }];
  let arguments = !con((ins AnyTensor:$gradient, AnyTensor:$input,
                            Optional<AnyTensor>:$min, Optional<AnyTensor>:$max,
                            Qat_FakeQuantFormula:$formula, I32Attr:$num_bits,
                            OptionalAttr<ElementsAttr>:$static_min,
                            OptionalAttr<ElementsAttr>:$static_max,
                            OptionalAttr<SI64Attr>:$axis,
                            UnitAttr:$narrow_range),
                       Qat_NodeArguments);
  let results = (outs Variadic<AnyTensor>:$gradients);
  let assemblyFormat = [{
    ($node_name^)? $formula $gradient `,` $input
    (`range` `(` $min^ `,` $max `:` type($min) `,` type($max) `)`)?
    `bits` $num_bits attr-dict `:` type($gradient) `,` type($input) `->`
    type($gradients)
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Value":$gradient, "::mlir::Value":$input,
                   "const ::mlir::qat::FakeQuantSpec &":$spec,
                   CArg<"::mlir::Value", "{}">:$min,
                   CArg<"::mlir::Value", "{}">:$max)>
  ];
  let extraClassDeclaration = [{ FakeQuantSpec getSpec(); }];
}

defvar Qat_CodeArguments = (ins AnyTensor:$input, AnyTensor:$min,
                                AnyTensor:$max, Qat_QuantizeMode:$mode,
                                TypeAttr:$code_type,
                                OptionalAttr<SI64Attr>:$axis,
                                UnitAttr:$narrow_range, UnitAttr:$fused);

defvar Qat_CodeRules = [{
    `code_type` is one of TensorFlow's five quantized types; in a function the
    codes are the plain integers behind it.

    Rules:
    1. The floats are `f32` and the codes of `code_type`, in the same shape.
    2. The range is two single values, or two vectors as long as the axis.
    3. `min_first` has a single range.
}];

def Qat_EncodeOp : Qat_QuantizerOp<"encode"> {
  let summary = "TensorFlow's `QuantizeV2`";
  let description = [{
    Widens the range to hold zero and to span `minimum_range`, and returns the
    codes with the range that they stand for. The run fails if `max < min`.
  }] # Qat_CodeRules # [{
    4. Ties go away from zero, or in mode `scaled` also to even.

    ```mlir
    %q, %lo, %hi = qat.encode scaled %x
        range(%min, %max : tensor<f32>, tensor<f32>) as !qat.qint8 half_even
        : tensor<4xf32> -> tensor<4xi8>, tensor<f32>, tensor<f32>
    ```
  }];
  let arguments = !con(Qat_CodeArguments,
      (ins DefaultValuedAttr<Qat_Rounding, "Rounding::HalfAway">:$rounding,
           DefaultValuedAttr<F32Attr, "0.01f">:$minimum_range),
      Qat_NodeArguments);
  let results = (outs AnyTensor:$result, AnyTensor:$result_min,
                      AnyTensor:$result_max);
  let assemblyFormat = [{
    ($node_name^)? $mode $input
    `range` `(` $min `,` $max `:` type($min) `,` type($max) `)` `as` $code_type
    ($rounding^)? attr-dict `:` type($input) `->` type($result) `,`
    type($result_min) `,` type($result_max)
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$min,
                   "::mlir::Value":$max, "const ::mlir::qat::CodeSpec &":$spec)>
  ];
  let extraClassDeclaration = [{ CodeSpec getSpec(); }];
}

def Qat_DecodeOp : Qat_QuantizerOp<"decode"> {
  let summary = "TensorFlow's `Dequantize`";
  let description = [{
    Uses the range as it is given, even if reversed.
  }] # Qat_CodeRules # [{
    4. Only `min_combined` may give `bf16` instead of `f32`.

    ```mlir
    %y = qat.decode min_first %q range(%min, %max : tensor<f32>, tensor<f32>)
        as !qat.quint8 : tensor<4xui8> -> tensor<4xf32>
    ```
  }];
  let arguments = !con(Qat_CodeArguments, Qat_NodeArguments);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    ($node_name^)? $mode $input
    `range` `(` $min `,` $max `:` type($min) `,` type($max) `)` `as` $code_type
    attr-dict `:` type($input) `->` type($result)
  }];
  let builders = [
    // A null `floatType` means `f32`.
    OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$min,
                   "::mlir::Value":$max, "const ::mlir::qat::CodeSpec &":$spec,
                   CArg<"::mlir::Type", "{}">:$floatType)>
  ];
  let extraClassDeclaration = [{ CodeSpec getSpec(); }];
}

def Qat_MinMaxOp
    : Qat_Op<"min_max", [Pure, AllTypesMatch<["min", "max"]>, Qat_Axes]> {
  let summary = "The extremes of a tensor, or of each channel, in one pass";
  let description = [{
    NaN is ignored, a zero result is +0, and no data gives +inf and -inf.

    Rules:
    1. The results are scalars, or vectors as long as the data's `axis`.
  }];
  let arguments = (ins RankedTensorOf<[AnyFloat]>:$input,
                       OptionalAttr<I64Attr>:$axis);
  let results = (outs AnyRankedTensor:$min, AnyRankedTensor:$max);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($min)";
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input,
                   CArg<"std::optional<int64_t>", "std::nullopt">:$axis)>
  ];
  let hasVerifier = 1;
}

#endif // QAT_DIALECT_QUANTIZEROPS_TD
