#ifndef QAT_TRANSFORMS_PASSES_TD
#define QAT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def RaiseQuantizersPass : Pass<"qat-raise-quantizers", "::mlir::ModuleOp"> {
  let summary = "Turns TensorFlow's quantization nodes into typed ops";
  let description = [{
    The `FakeQuantWithMinMax` and `QuantizeAndDequantize` ops become
    `qat.fake_quant`, their gradients `qat.fake_quant_grad`, `QuantizeV2`
    `qat.encode` and `Dequantize` `qat.decode`. Names, devices and control edges
    stay. Attributes that TensorFlow rejects are errors.
  }];
  let options = [
    Option<"fusedMultiplyAdd", "fused-multiply-add", "bool", "false",
           "Round multiply-adds once, as TensorFlow does if built with FMA">
  ];
}

def ExpandToTfPass : Pass<"qat-expand-to-tf", "::mlir::ModuleOp"> {
  let summary = "Spells quantizers, observers and folds as TensorFlow nodes";
  let description = [{
    Leaves a graph that can be exported. Observers get variables, on the device
    of the model's own. The op that initializes the weights initializes these
    too; if there is none, they initialize themselves when first used. Every
    Saver comes to save and restore them.
  }];
  let options = [
    Option<"savers", "extend-savers", "bool", "true",
           "Add the new variables to the graph's Savers">
  ];
}

def ExpandQuantizersPass : Pass<"qat-expand-quantizers"> {
  let summary = "Rewrites the quantizers of functions into primitive ops";
  let description = [{
    Each quantizer becomes arithmetic on its range, which is folded if the range
    is constant, and a short pointwise chain on the data. What TensorFlow
    rejects is an error if it is constant, and a `qat.check` otherwise.
  }];
  let dependentDialects = ["::mlir::qat::QatDialect"];
}

#endif // QAT_TRANSFORMS_PASSES_TD
