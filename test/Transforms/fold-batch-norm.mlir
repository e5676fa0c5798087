// RUN: qat-opt %s --split-input-file --qat-fold-batch-norm | FileCheck %s
// RUN: not qat-opt %s --split-input-file --qat-fold-batch-norm=mode=test 2>&1 | FileCheck %s --check-prefix=MODE
// MODE: error: unknown mode 'test'

// The scales are gamma / sqrt(variance + 1) = [2, 0.5]; the biases are
// (bias - mean) * scale + beta = [1, 4].
// CHECK-LABEL: "fused/x"
// CHECK-NEXT: "conv/folded_weights" {{.*}}[2.000000e+00, 1.000000e+00]
// CHECK-NEXT: "conv" "Conv2D"
// CHECK-NEXT: "norm/folded_bias" {{.*}}[1.000000e+00, 4.000000e+00]
// CHECK-NEXT: "norm" "BiasAdd"(%conv, %folded_bias) {T = f32, data_format = "NCHW"}
// CHECK-NEXT: }
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "fused/x" "Placeholder"() {dtype = f32} : () -> !t
  %w = qat.node "w" "Const"() {value = dense<[[[[1.0, 2.0]]]]> : tensor<1x1x1x2xf32>} : () -> !t
  %conv = qat.node "conv" "Conv2D"(%x, %w) {data_format = "NCHW", padding = "SAME", strides = [1, 1, 1, 1]} : (!t, !t) -> !t
  %bias = qat.node "bias" "Const"() {value = dense<[1.0, 5.0]> : tensor<2xf32>} : () -> !t
  %sum = qat.node "sum" "BiasAdd"(%conv, %bias) {data_format = "NCHW"} : (!t, !t) -> !t
  %gamma = qat.node "gamma" "Const"() {value = dense<[4.0, 1.0]> : tensor<2xf32>} : () -> !t
  %beta = qat.node "beta" "Const"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> !t
  %mean = qat.node "mean" "Const"() {value = dense<1.0> : tensor<2xf32>} : () -> !t
  %variance = qat.node "variance" "Const"() {value = dense<3.0> : tensor<2xf32>} : () -> !t
  %norm:5 = qat.node "norm" "FusedBatchNorm"(%sum, %gamma, %beta, %mean, %variance)
      {data_format = "NCHW", epsilon = 1.0 : f32, is_training = false} : (!t, !t, !t, !t, !t) -> (!t, !t, !t, !t, !t)
}

// -----

// (c - y) / sqrt(v), where the channels are the rows of the weights.
// CHECK-LABEL: "arithmetic/x"
// CHECK-NEXT: "dense/folded_weights" {{.*}}[-5.000000e-01, -1.000000e+00], [-7.500000e-01, -1.000000e+00]
// CHECK-NEXT: "dense" "MatMul"
// CHECK-NEXT: "y/folded_bias" {{.*}}[4.000000e+00, 2.000000e+00]
// CHECK-NEXT: "y" "BiasAdd"{{.*$}}
// CHECK-NEXT: }
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "arithmetic/x" "Placeholder"() {dtype = f32} : () -> !t
  %w = qat.node "w" "Const"() {value = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>} : () -> !t
  %dense = qat.node "dense" "MatMul"(%x, %w) {transpose_b = true} : (!t, !t) -> !t
  %c = qat.node "c" "Const"() {value = dense<8.0> : tensor<f32>} : () -> !t
  %centered = qat.node "centered" "Sub"(%c, %dense) : (!t, !t) -> !t
  %v = qat.node "v" "Const"() {value = dense<[[4.0, 16.0]]> : tensor<1x2xf32>} : () -> !t
  %root = qat.node "root" "Sqrt"(%v) : (!t) -> !t
  %y = qat.node "y" "RealDiv"(%centered, %root) : (!t, !t) -> !t
}

// -----

// Output channel c * 2 + m.
// CHECK-LABEL: "depthwise/x"
// CHECK-NEXT: "conv/folded_weights" {{.*}}[1.000000e+00, 2.000000e+00], [3.000000e+00, 4.000000e+00]
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "depthwise/x" "Placeholder"() {dtype = f32} : () -> !t
  %w = qat.node "w" "Const"() {value = dense<1.0> : tensor<1x1x2x2xf32>} : () -> !t
  %conv = qat.node "conv" "DepthwiseConv2dNative"(%x, %w) : (!t, !t) -> !t
  %scale = qat.node "scale" "Const"() {value = dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>} : () -> !t
  %y = qat.node "y" "Mul"(%scale, %conv) : (!t, !t) -> !t
}

// -----

// A scale along the batch, and a layer whose result is needed as it is.
// CHECK-LABEL: "unfoldable/x"
// CHECK-NOT: folded
!t = tensor<*xf32>
qat.graph version 1 outputs ["by_row", "b", "scaled"] {
  %x = qat.node "unfoldable/x" "Placeholder"() {dtype = f32} : () -> !t
  %w = qat.node "w" "Const"() {value = dense<1.0> : tensor<2x2xf32>} : () -> !t
  %a = qat.node "a" "MatMul"(%x, %w) : (!t, !t) -> !t
  %rows = qat.node "rows" "Const"() {value = dense<[[1.0], [2.0]]> : tensor<2x1xf32>} : () -> !t
  %by_row = qat.node "by_row" "Mul"(%a, %rows) : (!t, !t) -> !t
  %b = qat.node "b" "MatMul"(%x, %w) : (!t, !t) -> !t
  %two = qat.node "two" "Const"() {value = dense<2.0> : tensor<f32>} : () -> !t
  %scaled = qat.node "scaled" "Mul"(%b, %two) : (!t, !t) -> !t
}
