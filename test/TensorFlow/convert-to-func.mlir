// RUN: qat-opt %s --split-input-file --qat-convert-to-func | FileCheck %s

// The batch survives shape arithmetic, and the other size stays static.
// CHECK-LABEL: func.func @main(%arg0: tensor<?x4x6xf32> {qat.name = "x:0"}) -> (tensor<?x24xf32> {qat.name = "y:0"})
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0 : index
// CHECK-NEXT: %[[BATCH:.*]] = tensor.dim %arg0, %[[ZERO]]
// CHECK-NEXT: %[[FLAT:.*]] = qat.reshape %arg0[%[[BATCH]]]
// CHECK-NEXT: %[[LOW:.*]] = qat.constant dense<0.0
// CHECK-NEXT: %[[POSITIVE:.*]] = qat.binary max %[[FLAT]], %[[LOW]]
// CHECK-NEXT: %[[HIGH:.*]] = qat.constant dense<6.0
// CHECK-NEXT: %[[Y:.*]] = qat.binary min %[[POSITIVE]], %[[HIGH]]
// CHECK-NEXT: return %[[Y]]
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<?x4x6>} : () -> tensor<*xf32>
  %shape = qat.node "shape" "Shape"(%x) : (tensor<*xf32>) -> tensor<*xi32>
  %parts:3 = qat.node "parts" "Unpack"(%shape) : (tensor<*xi32>) -> (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>)
  %rest = qat.node "rest" "Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<*xi32>
  %target = qat.node "target" "Pack"(%parts#0, %rest) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %flat = qat.node "flat" "Reshape"(%x, %target) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
  %y = qat.node "y" "Relu6"(%flat) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

// Weights fold into their quantizer, which loses its name, and no further.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[W:.*]] = qat.constant dense<-2.000000e+00> : tensor<3x2xf32>
// CHECK-NEXT: %[[Q:.*]] = qat.fake_quant args %[[W]] bits 4 {{.*}} : tensor<3x2xf32> -> tensor<3x2xf32>
// CHECK-NEXT: %[[T:.*]] = qat.transpose %[[Q]]
// CHECK-NEXT: qat.matmul %arg0, %[[T]]
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<?x2>} : () -> tensor<*xf32>
  %w = qat.node "w" "Const"() {value = dense<2.0> : tensor<3x2xf32>} : () -> tensor<*xf32>
  %negated = qat.node "negated" "Neg"(%w) : (tensor<*xf32>) -> tensor<*xf32>
  %q = qat.fake_quant "q" args %negated bits 4 {static_min = dense<-3.0> : tensor<f32>, static_max = dense<3.0> : tensor<f32>} : tensor<*xf32> -> tensor<*xf32>
  %y = qat.node "y" "MatMul"(%x, %q) {transpose_b = true} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[W:.*]] = qat.constant
// CHECK-NEXT: %[[Y:.*]] = qat.conv2d %arg0, %[[W]] {dilations = array<i64: 2, 2>, padding = array<i64: 2, 2, 2, 2>
// CHECK-NEXT: return %[[Y]] : tensor<?x7x8x1xf32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<?x7x8x1>} : () -> tensor<*xf32>
  %w = qat.node "w" "Const"() {value = dense<1.0> : tensor<3x3x1x1xf32>} : () -> tensor<*xf32>
  %block = qat.node "block" "Const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<*xi32>
  %pads = qat.node "pads" "Const"() {value = dense<[[2, 3], [2, 2]]> : tensor<2x2xi32>} : () -> tensor<*xi32>
  %crops = qat.node "crops" "Const"() {value = dense<[[0, 1], [0, 0]]> : tensor<2x2xi32>} : () -> tensor<*xi32>
  %spread = qat.node "spread" "SpaceToBatchND"(%x, %block, %pads) : (tensor<*xf32>, tensor<*xi32>, tensor<*xi32>) -> tensor<*xf32>
  %conv = qat.node "conv" "Conv2D"(%spread, %w) {padding = "VALID", strides = [1, 1, 1, 1]} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %y = qat.node "y" "BatchToSpaceND"(%conv, %block, %crops) : (tensor<*xf32>, tensor<*xi32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

// Either of two open sizes may be 1, and each tensor is stretched once.
// CHECK-LABEL: func.func @main
// CHECK: qat.stretch %arg0
// CHECK-NEXT: qat.stretch %arg1
// CHECK-NEXT: qat.binary add
// CHECK-NEXT: qat.binary mul
qat.graph version 1 {
  %a = qat.node "a" "Placeholder"() {shape = #qat.shape<?>} : () -> tensor<*xf32>
  %b = qat.node "b" "Placeholder"() {shape = #qat.shape<?>} : () -> tensor<*xf32>
  %sum = qat.node "sum" "AddV2"(%a, %b) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %y = qat.node "y" "Mul"(%sum, %b) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}
