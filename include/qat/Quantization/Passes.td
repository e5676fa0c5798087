#ifndef QAT_QUANTIZATION_PASSES_TD
#define QAT_QUANTIZATION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertToIntegerPass : Pass<"qat-convert-to-integer", "::mlir::ModuleOp"> {
  let summary = "Rewrites quantized regions to integer ops";
  let description = [{
    A layer whose input and weights come from quantizers of constant range
    multiplies their levels, exactly. Its bias, scale and bounded activation
    join the `qat.requantize` that follows, as do sums of quantized tensors.
    Data movement, pools and means work on levels; any other op stands between
    a `qat.dequantize` and a `qat.quantize`.

    An operand may also be a quantizer's result times a scale that is found at
    run time, if that scale does not vary within a sum. The scale then multiplies
    the sums. Both operands of a `qat.matmul` may be activations.

    A quantizer that is connected to no integer layer stays as it is. A remark
    names each layer that stays in float, and the reason, which the layer keeps
    in `qat.stays_float`.
  }];
  let options = [
    Option<"integerIO", "integer-io", "bool", "false",
           "Take and give levels where the function would convert them">
  ];
  let dependentDialects = ["::mlir::qat::QatDialect"];
}

#endif // QAT_QUANTIZATION_PASSES_TD
