#ifndef QAT_DIALECT_TRAININGOPS_TD
#define QAT_DIALECT_TRAININGOPS_TD

include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"
include "qat/Dialect/Interfaces.td"

// These ops declare no effects, so nothing merges or removes them.

def Qat_ObserveOp : Qat_Op<"observe", [
    Qat_NodeInterface, AllTypesMatch<["min", "max"]>]> {
  let summary = "Tracks the range of a tensor for a `qat.fake_quant`";
  let description = [{
    Each run takes the extremes of `input`, per channel if there is an `axis`,
    moves the stored range towards them by `rule`, and returns the new range:

    - `calibrate`: there is no range until `qat-fold-min-max` supplies one.
    - `current`: the range is this run's target, and nothing is stored.
    - `last`: the range becomes the target.
    - `average`: the first run stores the target, and later runs subtract
      `(stored - target) * (1 - decay)`.
    - `debiased`: the same average, but started at zero and divided by
      `1 - decay^runs`.

    For `average` the target is the extremes themselves. The other rules widen
    them to hold zero or, if `symmetric`, until zero is the middle level of the
    quantizer. Extremes that are not finite leave the range as it is, and a
    `read_only` observer never changes it.

    With a `delay` of D, the quantizer passes its input through until the D-th
    run, while the range is tracked from the first.

    `min_variable` and `max_variable` are the checkpoint keys. They default to
    `min` and `max` in the scope of the node's name. The variables start at
    `initial_min` and `initial_max`, hold `channels` values if there is an
    axis, and are reference variables unless `resource` is set.

    Rules:
    1. The input holds floats, or a dtype that the graph does not state.
    2. `decay` lies in (0, 1).
    3. The initial range is ordered.
    4. `delay` is positive.
    5. `channels` is positive and comes with an `axis`.
    6. The two variables differ.

    ```mlir
    %min, %max = qat.observe "fc/act_quant/observe" debiased %x {delay = 100}
        : tensor<*xf32> -> tensor<f32>
    ```
  }];
  let arguments = !con((ins AnyTensor:$input, Qat_UpdateRule:$rule,
                            UnitAttr:$read_only, UnitAttr:$symmetric,
                            OptionalAttr<SI64Attr>:$axis,
                            OptionalAttr<I64Attr>:$channels,
                            DefaultValuedAttr<F64Attr, "0.999">:$decay,
                            OptionalAttr<I64Attr>:$delay,
                            DefaultValuedAttr<F32Attr, "-6.0f">:$initial_min,
                            DefaultValuedAttr<F32Attr, "6.0f">:$initial_max,
                            OptionalAttr<StrAttr>:$min_variable,
                            OptionalAttr<StrAttr>:$max_variable,
                            UnitAttr:$resource),
                       Qat_NodeArguments);
  let results = (outs AnyTensor:$min, AnyTensor:$max);
  let assemblyFormat = [{
    ($node_name^)? $rule $input attr-dict `:` type($input) `->` type($min)
  }];
  let skipDefaultBuilders = 1;
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "UpdateRule":$rule,
                   CArg<"std::optional<int64_t>", "std::nullopt">:$axis,
                   CArg<"std::optional<int64_t>", "std::nullopt">:$channels)>
  ];
  let hasVerifier = 1;
}

def Qat_FoldNormOp : Qat_Op<"fold_norm", [
    Qat_NodeInterface, AttrSizedOperandSegments]> {
  let summary = "Folds a batch norm into weights that are still being trained";
  let description = [{
    Stands for `norm(layer(x, weights) + layer_bias)`, to be computed as
    `layer(x, folded) * correction + bias`. With `s = sqrt(variance + epsilon)`
    for the moving statistics, and `mB`, `sB` for those of `batch`, the input of
    the norm:

    ```
    folded     = weights * gamma / s
    correction = s / sB
    bias       = beta - gamma * (mB - layer_bias) / sB
    ```

    The folded weights thus change as slowly as the moving statistics do.
    Without a `batch`, and from run number `freeze_delay` on, the moving
    statistics stand in for the batch's, so that the correction is 1. `frozen`
    tells whether that is so.

    Output channels lie along `weight_axis` of the weights, which counts from
    the end; `depthwise` weights spread them over their last two axes. They lie
    along the last axis of `batch`, or along axis 1 of four if `channels_first`.
    `resource` makes the run counter a resource variable.

    Rules:
    1. `epsilon` is not negative.
    2. `weight_axis` is -1 or -2.
    3. `freeze_delay` is not negative and comes with a `batch`.

    ```mlir
    %folded, %correction, %bias, %frozen = qat.fold_norm "conv/BatchNorm_Fold"
        %w norm(%gamma, %beta, %mean, %variance) batch(%y)
        {epsilon = 1.0e-3 : f32} : (...) -> (...)
    ```
  }];
  let arguments = !con((ins AnyTensor:$weights, AnyTensor:$gamma,
                            AnyTensor:$beta, AnyTensor:$mean,
                            AnyTensor:$variance,
                            Optional<AnyTensor>:$layer_bias,
                            Optional<AnyTensor>:$batch, F32Attr:$epsilon,
                            DefaultValuedAttr<SI64Attr, "-1">:$weight_axis,
                            UnitAttr:$depthwise, UnitAttr:$channels_first,
                            OptionalAttr<I64Attr>:$freeze_delay,
                            UnitAttr:$resource),
                       Qat_NodeArguments);
  let results = (outs AnyTensor:$folded, AnyTensor:$correction,
                      AnyTensor:$bias, AnyTensor:$frozen);
  let assemblyFormat = [{
    ($node_name^)? $weights
    `norm` `(` $gamma `,` $beta `,` $mean `,` $variance `)`
    (`bias` `(` $layer_bias^ `)`)? (`batch` `(` $batch^ `)`)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // QAT_DIALECT_TRAININGOPS_TD
