// RUN: split-file %s %t
// RUN: qat-opt %t/residual.mlir --qat-insert-fake-quant=num-bits=4 -o %t/once.mlir
// RUN: FileCheck %s --check-prefix=RES --implicit-check-not=qat.fake_quant < %t/once.mlir
// RUN: qat-opt %t/once.mlir --qat-insert-fake-quant=num-bits=4 | diff - %t/once.mlir
// RUN: qat-opt %t/residual.mlir --qat-insert-fake-quant="num-bits=4 edge-bits=8 layer=b=w3a5" \
// RUN:   | FileCheck %s --check-prefix=WIDTHS
// RUN: qat-opt %t/residual.mlir --qat-insert-fake-quant="widths=%t/widths.json" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FILE --implicit-check-not=b/weights_quant
// RUN: qat-opt %t/channels.mlir --qat-insert-fake-quant | FileCheck %s --check-prefix=CHANNELS
// RUN: qat-opt %t/pointwise.mlir --qat-insert-fake-quant=mode=calibrate -verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=POINTWISE --implicit-check-not=qat.fake_quant
// RUN: qat-opt %t/training.mlir --qat-insert-fake-quant \
// RUN:   | FileCheck %s --check-prefix=TRAINING --implicit-check-not=qat.fake_quant

// The example has 18 layers, 3 residual sums, a mean and an input.
// RUN: qat-translate --import-graphdef %examples/fashion-mobile.pb \
// RUN:   | qat-opt --qat-insert-fake-quant=num-bits=4 | grep 'fake_quant.*bits 4' | count 41

// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=num-bits=17 2>&1 | FileCheck %s --check-prefix=BITS
// BITS: error: the width of weights must be from 2 to 16 bits, got 17
// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=scheme=all 2>&1 | FileCheck %s --check-prefix=SCHEME
// SCHEME: error: unknown scheme 'all'
// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=mode=test 2>&1 | FileCheck %s --check-prefix=MODE
// MODE: error: unknown mode 'test'
// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=layer=conv*=4 2>&1 | FileCheck %s --check-prefix=PATTERN
// PATTERN: error: the pattern 'conv*' matches no layer{{$}}
// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=layer=elu=4 2>&1 | FileCheck %s --check-prefix=PARTIAL
// PARTIAL: error: the pattern 'elu' matches no layer; did you mean '*elu*'?
// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=layer=b=half 2>&1 | FileCheck %s --check-prefix=WIDTH
// WIDTH: error: the width of 'b' must be like 4, w4, a8, w4a8 or float, got 'half'
// RUN: not qat-opt %t/residual.mlir --qat-insert-fake-quant=widths=%t/future.json 2>&1 | FileCheck %s --check-prefix=FUTURE
// FUTURE: future.json: expected "version": 1

// RES: %[[X:.*]] = qat.fake_quant "x/act_quant" vars %x {{.*}} bits 4
// RES: qat.observe "a/weights_quant/observe" last %wa {{.*}}symmetric
// RES: %[[W:.*]] = qat.fake_quant "a/weights_quant" per_channel %wa {{.*}} bits 4 {axis = -1 : si64, narrow_range}
// RES: "MatMul"(%[[X]], %[[W]])
// RES: qat.observe "relu/act_quant/observe" debiased %relu
// RES: %[[RELU:.*]] = qat.fake_quant "relu/act_quant"
// RES: qat.fake_quant "b/weights_quant"
// RES: %[[B:.*]] = qat.fake_quant "b/act_quant"
// RES: "AddV2"(%[[B]], %[[RELU]])
// RES: %[[SUM:.*]] = qat.fake_quant "sum/act_quant"
// RES: "Identity"(%[[SUM]])
// RES: qat.fake_quant "c/weights_quant"
// RES: qat.node "c/unquantized" "MatMul"
// RES: qat.fake_quant "c" vars

// WIDTHS: "x/act_quant" {{.*}} bits 8
// WIDTHS: "a/weights_quant" {{.*}} bits 8
// WIDTHS: "relu/act_quant" {{.*}} bits 4
// WIDTHS: "b/weights_quant" {{.*}} bits 3
// WIDTHS: "b/act_quant" {{.*}} bits 5
// WIDTHS: "sum/act_quant" {{.*}} bits 4
// WIDTHS: "c/weights_quant" {{.*}} bits 8
// WIDTHS: qat.fake_quant "c" {{.*}} bits 8

// FILE: remark: stays in float: the pattern 'b' says so
// FILE: "a/weights_quant" {{.*}} bits 6

//--- widths.json
{"version": 1, "layers": [{"pattern": "?", "width": 6}, {"pattern": "b", "width": "float"}]}
//--- future.json
{"version": 2, "layers": []}
//--- residual.mlir
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !t
  %wa = qat.node "wa" "Const"() {value = dense<1.0> : tensor<2x2xf32>} : () -> !t
  %a = qat.node "a" "MatMul"(%x, %wa) : (!t, !t) -> !t
  %bias = qat.node "bias" "Const"() {value = dense<1.0> : tensor<2xf32>} : () -> !t
  %biased = qat.node "biased" "Add"(%bias, %a) : (!t, !t) -> !t
  %relu = qat.node "relu" "Relu"(%biased) : (!t) -> !t
  %wb = qat.node "wb" "Const"() {value = dense<1.0> : tensor<2x2xf32>} : () -> !t
  %b = qat.node "b" "MatMul"(%relu, %wb) : (!t, !t) -> !t
  %sum = qat.node "sum" "AddV2"(%b, %relu) : (!t, !t) -> !t
  %moved = qat.node "moved" "Identity"(%sum) : (!t) -> !t
  %wc = qat.node "wc" "Const"() {value = dense<1.0> : tensor<2x2xf32>} : () -> !t
  %c = qat.node "c" "MatMul"(%moved, %wc) : (!t, !t) -> !t
}

//--- channels.mlir
// TensorFlow's per-channel op works on the last axis, so the channels go there and back.
// CHANNELS: "depthwise/weights_quant/merge_channels/argument" {{.*}} dense<[3, 3, 8]>
// CHANNELS: qat.fake_quant "depthwise/weights_quant" {{.*}} tensor<8xf32>
// CHANNELS: "depthwise/weights_quant/split_channels/argument" {{.*}} dense<[3, 3, 4, 2]>
// CHANNELS: "up/weights_quant/channels_last/argument" {{.*}} dense<[0, 1, 3, 2]>
// CHANNELS: qat.fake_quant "up/weights_quant" {{.*}} tensor<5xf32>
// CHANNELS: "dense/weights_quant/channels_last/argument" {{.*}} dense<[1, 0]>
// CHANNELS: qat.fake_quant "dense/weights_quant" {{.*}} tensor<7xf32>
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !t
  %a = qat.node "a" "Const"() {value = dense<1.0> : tensor<3x3x4x2xf32>} : () -> !t
  %0 = qat.node "depthwise" "DepthwiseConv2dNative"(%x, %a) : (!t, !t) -> !t
  %b = qat.node "b" "Const"() {value = dense<1.0> : tensor<2x2x5x8xf32>} : () -> !t
  %sizes = qat.node "sizes" "Const"() {value = dense<[1, 8, 8, 5]> : tensor<4xi32>} : () -> tensor<*xi32>
  %1 = qat.node "up" "Conv2DBackpropInput"(%sizes, %b, %0) : (tensor<*xi32>, !t, !t) -> !t
  %c = qat.node "c" "Const"() {value = dense<1.0> : tensor<7x3xf32>} : () -> !t
  %2 = qat.node "dense" "MatMul"(%x, %c) {transpose_b = true} : (!t, !t) -> !t
}

//--- pointwise.mlir
// Nothing is placed before the normalization, within the swish, or after the softmax.
// POINTWISE: qat.fake_quant "normalized/act_quant"
// POINTWISE: qat.fake_quant "layer/weights_quant"
// POINTWISE: qat.fake_quant "layer" vars
// POINTWISE: qat.fake_quant "swish" vars
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !t
  %mean = qat.node "mean" "Const"() {value = dense<[1.0, 1000.0]> : tensor<2xf32>} : () -> !t
  %normalized = qat.node "normalized" "Sub"(%x, %mean) : (!t, !t) -> !t
  %w = qat.node "w" "Const"() {value = dense<1.0> : tensor<2x2xf32>} : () -> !t
  %layer = qat.node "layer" "MatMul"(%normalized, %w) : (!t, !t) -> !t
  %gate = qat.node "gate" "Sigmoid"(%layer) : (!t) -> !t
  %swish = qat.node "swish" "Mul"(%layer, %gate) : (!t, !t) -> !t
  // expected-remark @+1 {{stays in float: Softmax has no integer form}}
  %softmax = qat.node "softmax" "Softmax"(%swish) : (!t) -> !t
  // expected-remark @+1 {{stays in float: Log would magnify rounding errors}}
  %log = qat.node "log" "Log"(%softmax) : (!t) -> !t
  // expected-remark @+1 {{stays in float: it follows an op that does}}
  %neg = qat.node "neg" "Neg"(%log) : (!t) -> !t
}

//--- training.mlir
// The quantizers are those of the graph without dropout, loss and gradients.
// TRAINING: qat.fake_quant "x/act_quant"
// TRAINING: qat.fake_quant "a/weights_quant"
// TRAINING: qat.fake_quant "relu/act_quant"
// TRAINING: qat.fake_quant "b" vars
!t = tensor<*xf32>
!i = tensor<*xi32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !t
  %keep = qat.node "keep" "Placeholder"() {dtype = f32} : () -> !t
  %labels = qat.node "labels" "Placeholder"() {dtype = f32} : () -> !t
  %w = qat.node "w" "VariableV2"() {dtype = f32, shape = #qat.shape<2x2>} : () -> tensor<*x!qat.ref<f32>>
  %read = qat.node "w/read" "Identity"(%w) {T = f32} : (tensor<*x!qat.ref<f32>>) -> !t
  %a = qat.node "a" "MatMul"(%x, %read) : (!t, !t) -> !t
  %relu = qat.node "relu" "Relu"(%a) : (!t) -> !t
  %shape = qat.node "shape" "Shape"(%relu) : (!t) -> !i
  %random = qat.node "random" "RandomUniform"(%shape) : (!i) -> !t
  %odds = qat.node "odds" "Add"(%keep, %random) : (!t, !t) -> !t
  %mask = qat.node "mask" "Floor"(%odds) : (!t) -> !t
  %scaled = qat.node "scaled" "RealDiv"(%relu, %keep) : (!t, !t) -> !t
  %dropped = qat.node "dropped" "Mul"(%scaled, %mask) : (!t, !t) -> !t
  %b = qat.node "b" "MatMul"(%dropped, %read) : (!t, !t) -> !t
  %product = qat.node "product" "Mul"(%b, %labels) : (!t, !t) -> !t
  %axes = qat.node "axes" "Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> !i
  %loss = qat.node "loss" "Mean"(%product, %axes) : (!t, !i) -> !t
  %back = qat.node "gradients/b_grad/MatMul" "MatMul"(%labels, %read) {transpose_b = true} : (!t, !t) -> !t
}
