#ifndef QAT_TRANSFORMS_PASSES_TD
#define QAT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FreezePass : Pass<"qat-freeze", "::mlir::ModuleOp"> {
  let summary = "Reduces a graph to the inference graph of its outputs";
  let description = [{
    Cuts the graph at its inputs, inlines calls, binds `consts` and the
    variables that have values, takes the branch of each conditional whose
    predicate is known, removes dropout and what only training needs, folds
    constants and static shapes, and drops what the outputs do not need. A
    SavedModel's init op runs first. A range that never saw data is an error.

    Loops and the other conditionals stay, in the primitives of TensorFlow 1. A
    loop of known length is unrolled if it reads no input, or if the graph could
    not become a function otherwise. A variable that the outputs read and update
    becomes state, which starts from the variable's value.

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
           "The prefix of the checkpoint that holds the variables">,
    Option<"unroll", "unroll", "bool", "false",
           "Unroll every loop of known length">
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

def InsertFakeQuantPass : Pass<"qat-insert-fake-quant", "::mlir::ModuleOp"> {
  let summary = "Places quantizers in a graph or a function";
  let description = [{
    Each quantizer is a `qat.fake_quant` whose range a `qat.observe` tracks.
    What stays in float gets a remark with the reason, and a second run changes
    nothing.

    Scheme `full` inlines calls, then gives a range to every tensor between the
    inputs and the outputs, with 2 to 16 bits. A layer's bias and clamps, and
    any chain of pointwise ops, need none inside them. Weights are symmetric and
    per output channel. The scheme goes by `RoleInterface`, so it also serves
    functions of typed ops, linalg and TOSA.

    Schemes `inputs` and `layers` serve graphs only, and place quantizers as
    TensorFlow's `do_quantize_training_on_graphdef` and `tf.contrib.quantize` do.

    In mode `train` the ranges follow the data; `eval` reads what training has
    left; `calibrate` leaves them to `qat-fold-min-max`.
  }];
  let dependentDialects = ["::mlir::qat::QatDialect"];
  let options = [
    Option<"scheme", "scheme", "std::string", "\"full\"",
           "full, inputs or layers">,
    Option<"mode", "mode", "std::string", "\"train\"",
           "train, eval or calibrate">,
    Option<"numBits", "num-bits", "int", "8",
           "The width of weights and activations">,
    Option<"weightBits", "weight-bits", "int", "0",
           "The width of weights, if not num-bits">,
    Option<"activationBits", "activation-bits", "int", "0",
           "The width of activations, if not num-bits">,
    Option<"edgeBits", "edge-bits", "int", "0",
           "The least width of inputs, outputs, and first and last weights">,
    ListOption<"layerWidths", "layer", "std::string",
               "PATTERN=WIDTH, with a width like 4, w4a8 or float">,
    Option<"widthsFile", "widths", "std::string", "",
           "A JSON file of such rules">,
    ListOption<"outputs", "outputs", "std::string",
               "The tensors at which a graph's model ends">,
    Option<"live", "live", "bool", "false",
           "For a model whose caller holds the variables: fold no norms, store "
           "no ranges of weights, and keep the others in resource variables">,
    Option<"forLiteRt", "litert", "bool", "false",
           "For scheme full, also round where LiteRT's operators do">,
    Option<"quantOp", "quant-op", "std::string", "",
           "For scheme inputs, the TensorFlow op to quantize with">,
    Option<"symmetric", "symmetric", "bool", "false",
           "For scheme layers, make zero the middle level">,
    Option<"scope", "scope", "std::string", "",
           "For scheme layers, the only scope to quantize">,
    Option<"quantDelay", "quant-delay", "int64_t", "0",
           "The run of training from which quantizers act">,
    Option<"freezeBnDelay", "freeze-bn-delay", "int64_t", "0",
           "The run from which folded norms use their moving statistics">
  ];
}

def FoldBatchNormPass : Pass<"qat-fold-batch-norm", "::mlir::ModuleOp"> {
  let summary = "Folds batch norms into the layers before them";
  let description = [{
    Folds any run of per-channel scales and shifts that follows a layer with
    constant weights, be it a fused norm or plain arithmetic, into the weights
    and one `BiasAdd`. That takes the name of the run's last node. Norms of
    weights that are variables are folded through a `qat.fold_norm`.

    With `mode=train` a fold keeps using the statistics of each batch.
  }];
  let options = [
    Option<"mode", "mode", "std::string", "\"eval\"", "eval or train">
  ];
}

def WidenHalfPrecisionPass
    : Pass<"qat-widen-half-precision", "::mlir::ModuleOp"> {
  let summary = "Turns a mixed-precision graph into its float32 twin";
  let description = [{
    TensorFlow's quantizers take only `float32`. If a layer of a frozen graph
    computes in `float16` or `bfloat16`, every op of such a type comes to
    compute in `float32`. Inputs and outputs keep their names and types.
  }];
}

def FoldMinMaxPass : Pass<"qat-fold-min-max", "::mlir::ModuleOp"> {
  let summary = "Makes the ranges of quantizers constant";
  let description = [{
    An observed range comes from the statistics, or else from the checkpoint,
    or else from the tensor if that is constant. A range that is computed from
    constants is folded too. What only fed the ranges is dropped. With
    statistics or a checkpoint, an observer that gets no range is an error.
  }];
  let options = [
    ListOption<"stats", "stats", "std::string",
               "Files of statistics, which are merged">,
    Option<"checkpoint", "checkpoint", "std::string", "",
           "The prefix of a checkpoint">,
    Option<"method", "method", "std::string", "\"mse\"",
           "minmax, average, percentile or mse">,
    Option<"percentile", "percentile", "double", "99.99",
           "For that method, the percentage of values within each bound">
  ];
}

def ExpandToTfPass : Pass<"qat-expand-to-tf", "::mlir::ModuleOp"> {
  let summary = "Spells quantizers, observers and folds as TensorFlow nodes";
  let description = [{
    Leaves a graph that can be exported. Observers get variables, on the device
    of the model's own. The op that initializes the weights initializes these
    too, and failing that they initialize themselves when first used. Every
    Saver comes to save them, and to restore them if its checkpoint has them.
  }];
  let options = [
    Option<"savers", "extend-savers", "bool", "true",
           "Add the new variables to the graph's Savers">,
    Option<"selfInitialize", "self-initialize", "bool", "true",
           "Without an op that initializes them, variables do so on first use">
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

#endif // QAT_TRANSFORMS_PASSES_TD
