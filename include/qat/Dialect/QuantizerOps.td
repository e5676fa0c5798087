#ifndef QAT_DIALECT_QUANTIZEROPS_TD
#define QAT_DIALECT_QUANTIZEROPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

// A typed op that stands in graphs and in functions. It is pure in a function;
// with a name it can be fetched, so it is never dead.
class Qat_QuantizerOp<string mnemonic, list<Trait> traits = []>
    : Qat_Op<mnemonic, traits # [Qat_NodeInterface,
          DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      if (getNodeNameAttr())
        effects.emplace_back(::mlir::MemoryEffects::Write::get());
    }
  }];
}

def Qat_FakeQuantOp : Qat_QuantizerOp<"fake_quant", [SameVariadicOperandSize]> {
  let summary = "Rounds floats to the levels of a range";
  let description = [{
    `formula` names the arithmetic: that of `FakeQuantWithMinMaxArgs`, `Vars`,
    `VarsPerChannel` or `QuantizeAndDequantize`. The range comes from the
    operands, or from `static_min` and `static_max`, or, for `qdq` with
    neither, from the data. With an `axis`, which may count from the end, there
    is one range per channel. `signed_input` and `rounding` apply to `qdq`.
    `fused` rounds TensorFlow's multiply-adds once.

    ```mlir
    %y = qat.fake_quant vars %x range(%min, %max : tensor<f32>, tensor<f32>)
        bits 8 : tensor<4xf32> -> tensor<4xf32>
    ```
  }];
  let arguments = !con((ins AnyTensor:$input,
                            Optional<AnyTensor>:$min, Optional<AnyTensor>:$max,
                            Qat_FakeQuantFormula:$formula, I32Attr:$num_bits,
                            OptionalAttr<ElementsAttr>:$static_min,
                            OptionalAttr<ElementsAttr>:$static_max,
                            OptionalAttr<SI64Attr>:$axis,
                            UnitAttr:$narrow_range, UnitAttr:$signed_input,
                            OptionalAttr<Qat_Rounding>:$rounding,
                            UnitAttr:$fused),
                       Qat_NodeArguments);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    ($node_name^)? $formula $input
    (`range` `(` $min^ `,` $max `:` type($min) `,` type($max) `)`)?
    `bits` $num_bits attr-dict `:` type($input) `->` type($result)
  }];
}

def Qat_MinMaxOp : Qat_Op<"min_max", [Pure, AllTypesMatch<["min", "max"]>]> {
  let summary = "The extremes of a tensor, or of each channel, in one pass";
  let description = [{
    NaN is ignored, a zero result is +0, and no data gives +inf and -inf.
  }];
  let arguments = (ins RankedTensorOf<[AnyFloat]>:$input,
                       OptionalAttr<I64Attr>:$axis);
  let results = (outs AnyRankedTensor:$min, AnyRankedTensor:$max);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($min)";
}

#endif // QAT_DIALECT_QUANTIZEROPS_TD
