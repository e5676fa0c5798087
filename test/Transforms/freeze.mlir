// RUN: qat-opt %s --split-input-file --qat-freeze | FileCheck %s

// Constants fold up to a quantizer; identities, devices and control edges go.
// CHECK-LABEL: qat.graph version 1 inputs ["x:0"] outputs ["y:0"]
// CHECK-NEXT: %[[X:.*]] = qat.node "x" "Placeholder"
// CHECK-NEXT: %[[W:.*]] = qat.node "scaled" "Const"() {dtype = f32, value = dense<[5.000000e-01, 1.500000e+00]>
// CHECK-NEXT: %[[Q:.*]] = qat.fake_quant "q" args %[[W]]
// CHECK-NEXT: %[[N:.*]] = qat.node "negated" "Neg"(%[[Q]]) :
// CHECK-NEXT: qat.node "y" "Mul"(%[[X]], %[[N]]) :
// CHECK-NEXT: }
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> tensor<*xf32>
  %w = qat.node "w" "Const"() {value = dense<[1.0, 3.0]> : tensor<2xf32>} : () -> tensor<*xf32>
  %half = qat.node "half" "Const"() {value = dense<0.5> : tensor<f32>} : () -> tensor<*xf32>
  %read = qat.node "read" "Identity"(%w) : (tensor<*xf32>) -> tensor<*xf32>
  %scaled = qat.node "scaled" "Mul"(%read, %half) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %q = qat.fake_quant "q" args %scaled bits 8 {static_min = dense<0.0> : tensor<f32>, static_max = dense<6.0> : tensor<f32>} : tensor<*xf32> -> tensor<*xf32>
  %negated = qat.node "negated" "Neg"(%q) {_class = ["loc:@w"]} : (tensor<*xf32>) -> tensor<*xf32>
  qat.node "init" "NoOp"() : () -> ()
  %y = qat.node "y" "Mul"(%x, %negated) after ["init"] on "/gpu:0" : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

// A variable without a value stays, and a stale cached shape counts for nothing.
// CHECK-LABEL: qat.graph version 1 inputs [] outputs ["y:0", "size:0"]
// CHECK-NEXT: "v" "VariableV2"
// CHECK-NEXT: "v/read" "Identity"
// CHECK-NEXT: "y" "Relu"(%{{.*}}) :
// CHECK-NEXT: "size" "Const"() {dtype = i32, value = dense<6>
qat.graph version 1 outputs ["y", "size"] {
  %v = qat.node "v" "VariableV2"() {dtype = f32, shape = #qat.shape<2x3>} : () -> tensor<*x!qat.ref<f32>>
  %read = qat.node "v/read" "Identity"(%v) : (tensor<*x!qat.ref<f32>>) -> tensor<*xf32>
  %y = qat.node "y" "Relu"(%read) {_output_shapes = [#qat.shape<7>]} : (tensor<*xf32>) -> tensor<*xf32>
  %size = qat.node "size" "Size"(%y) : (tensor<*xf32>) -> tensor<*xi32>
}

// -----

// A static size folds beside a dynamic one, and a huge splat is not expanded.
// CHECK-LABEL: qat.graph version 1 producer 27
// CHECK: "shape" "Shape"
// CHECK: "parts/port_1" "Const"() {dtype = i32, value = dense<3> : tensor<i32>}
// CHECK: "parts" "Unpack"
// CHECK: "ones" "Const"() {dtype = f32, value = dense<1.000000e+00> : tensor<20000x20000xf32>}
// CHECK: "twos" "AddV2"
qat.graph version 1 producer 27 {
  %x = qat.node "x" "Placeholder"() {dtype = f32, shape = #qat.shape<?x3>} : () -> tensor<*xf32>
  %shape = qat.node "shape" "Shape"(%x) : (tensor<*xf32>) -> tensor<*xi32>
  %parts:2 = qat.node "parts" "Unpack"(%shape) {num = 2} : (tensor<*xi32>) -> (tensor<*xi32>, tensor<*xi32>)
  %area = qat.node "area" "Mul"(%parts#0, %parts#1) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %sides = qat.node "sides" "Const"() {value = dense<20000> : tensor<2xi32>} : () -> tensor<*xi32>
  %one = qat.node "one" "Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<*xf32>
  %ones = qat.node "ones" "Fill"(%sides, %one) : (tensor<*xi32>, tensor<*xf32>) -> tensor<*xf32>
  %twos = qat.node "twos" "AddV2"(%ones, %ones) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

// CHECK-LABEL: outputs ["y:0"]
// CHECK: %[[LAYER:.*]] = qat.node "y/DepthwiseConv2dNative" "DepthwiseConv2dNative"(%x, %w) {T = f32, padding = "SAME"}
// CHECK-NEXT: %[[BIASED:.*]] = qat.node "y/BiasAdd" "BiasAdd"(%[[LAYER]], %b)
// CHECK-NEXT: %[[Y:.*]] = qat.node "y/Relu6" "Relu6"(%[[BIASED]])
// CHECK-NEXT: qat.node "y" "Identity"(%[[Y]])
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  %w = qat.node "w" "Placeholder"() : () -> tensor<*xf32>
  %b = qat.node "b" "Placeholder"() : () -> tensor<*xf32>
  %y = qat.node "y" "_FusedDepthwiseConv2dNative"(%x, %w, %b) {fused_ops = ["BiasAdd", "Relu6"], padding = "SAME"} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}
