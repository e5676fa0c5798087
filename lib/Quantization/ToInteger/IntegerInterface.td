#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_INTEGERINTERFACE_TD
#define QAT_LIB_QUANTIZATION_TOINTEGER_INTEGERINTERFACE_TD

include "mlir/IR/OpBase.td"

def Qat_IntegerInterface : OpInterface<"IntegerInterface"> {
  let description = [{
    An op that can work on the levels of quantized tensors. Any other keeps its
    floats, between a `qat.dequantize` and a `qat.quantize`.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"Whether rounding gives the same before the op as after.",
      "bool", "commutesWithRounding">,
    InterfaceMethod<"Records the result in integers, where there is a way.",
      "void", "convertToInteger",
      (ins "::mlir::qat::IntegerConverter &":$converter)>
  ];
}

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_INTEGERINTERFACE_TD
