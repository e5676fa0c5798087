#ifndef QAT_TRANSFORMS_PASSES_TD
#define QAT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FreezePass : Pass<"qat-freeze", "::mlir::ModuleOp"> {
  let summary = "Reduces a graph to the inference graph of its outputs";
  let description = [{
    Cuts the graph at its inputs, inlines calls, binds `consts` and the
    variables that have values, takes the branch of each conditional whose
    predicate is known, removes dropout and what only training needs, folds
    constants and static shapes, and drops what the outputs do not need.

    Folding stops at quantizers. Inputs and outputs keep their names. Control
    edges go, except those that hold a remaining conditional or loop together,
    and so do assertions, printing, devices and cached shapes.
  }];
  let options = [
    ListOption<"inputs", "inputs", "std::string",
               "Tensors to feed: NAME, NAME=?x28x28 or NAME=?x28x28xfloat32">,
    ListOption<"outputs", "outputs", "std::string", "Tensors to compute">,
    ListOption<"consts", "consts", "std::string",
               "Scalars to bind, such as keep_prob=1 or is_training=false">,
    Option<"checkpoint", "checkpoint", "std::string", "",
           "The prefix of the checkpoint that holds the variables">
  ];
}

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

def QuantizeWeightsPass : Pass<"qat-quantize-weights", "::mlir::ModuleOp"> {
  let summary = "Stores float constants as codes behind a `Dequantize`";
  let description = [{
    A large `float32` constant `w` becomes `w/quantized`, `w/min_range`,
    `w/max_range` and a `Dequantize` named `w`, which stock TensorFlow runs.
    Vectors that hold ranges or the statistics of a normalization stay as they
    are, since rounding their small entries would ruin the model. So does, with
    a warning, a constant that the codes cannot hold.
  }];
  let options = [
    Option<"dtype", "dtype", "std::string", "\"qint8\"",
           "qint8, quint8, qint16 or quint16">,
    Option<"mode", "mode", "std::string", "\"scaled\"",
           "scaled, min_combined or min_first">,
    Option<"minimumSize", "minimum-size", "int64_t", "256",
           "The fewest elements of a constant that is quantized">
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
