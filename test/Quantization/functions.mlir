// RUN: qat-opt %s --qat-insert-fake-quant=num-bits=4 | FileCheck %s --implicit-check-not=qat.fake_quant

// CHECK-LABEL: @linalg_matmul
// CHECK: %[[X:.*]] = qat.fake_quant vars %arg0 {{.*}} bits 4
// CHECK: %[[W:.*]] = qat.fake_quant per_channel %cst {{.*}} {axis = 1 : si64, narrow_range}
// CHECK: linalg.matmul ins(%[[X]], %[[W]]
// CHECK: %[[RELU:.*]] = arith.maximumf
// CHECK: %[[Y:.*]] = qat.fake_quant vars %[[RELU]]
// CHECK: return %[[Y]]
func.func @linalg_matmul(%x: tensor<2x3xf32>) -> tensor<2x4xf32> {
  %w = arith.constant dense<1.0> : tensor<3x4xf32>
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x3xf32>, tensor<3x4xf32>)
                     outs(%zero : tensor<2x4xf32>) -> tensor<2x4xf32>
  %relu = arith.maximumf %y, %zero : tensor<2x4xf32>
  return %relu : tensor<2x4xf32>
}

// CHECK-LABEL: @linalg_arguments
// CHECK-DAG: %[[A:.*]] = qat.fake_quant vars %arg0
// CHECK-DAG: %[[B:.*]] = qat.fake_quant vars %arg1
// CHECK: %[[Y:.*]] = linalg.matmul ins(%[[A]], %[[B]] {{.*}} outs(%arg2
// CHECK: qat.fake_quant vars %[[Y]]
func.func @linalg_arguments(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %y = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x4xf32>)
                     outs(%c : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: @linalg_convolution
// CHECK: qat.fake_quant vars %arg0
// CHECK: qat.fake_quant per_channel {{.*}} {axis = 0 : si64, narrow_range}
// CHECK: qat.fake_quant vars
func.func @linalg_convolution(%x: tensor<1x2x5x5xf32>) -> tensor<1x4x3x3xf32> {
  %w = arith.constant dense<1.0> : tensor<4x2x3x3xf32>
  %zero = arith.constant dense<0.0> : tensor<1x4x3x3xf32>
  %y = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x2x5x5xf32>, tensor<4x2x3x3xf32>)
                                outs(%zero : tensor<1x4x3x3xf32>) -> tensor<1x4x3x3xf32>
  return %y : tensor<1x4x3x3xf32>
}

// CHECK-LABEL: @tosa_depthwise
// CHECK: qat.fake_quant vars %arg0
// CHECK: qat.reshape {{.*}} to tensor<3x3x6xf32>
// CHECK: qat.fake_quant per_channel {{.*}} {axis = 2 : si64, narrow_range}
// CHECK: %[[CLAMPED:.*]] = tosa.clamp
// CHECK: qat.fake_quant vars %[[CLAMPED]]
func.func @tosa_depthwise(%x: tensor<1x5x5x2xf32>) -> tensor<1x3x3x6xf32> {
  %w = "tosa.const"() {values = dense<1.0> : tensor<3x3x2x3xf32>} : () -> tensor<3x3x2x3xf32>
  %bias = "tosa.const"() {values = dense<1.0> : tensor<6xf32>} : () -> tensor<6xf32>
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %y = tosa.depthwise_conv2d %x, %w, %bias, %zero, %zero
      {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
      : (tensor<1x5x5x2xf32>, tensor<3x3x2x3xf32>, tensor<6xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x3x3x6xf32>
  %z = tosa.clamp %y {min_val = 0.0 : f32, max_val = 6.0 : f32} : (tensor<1x3x3x6xf32>) -> tensor<1x3x3x6xf32>
  return %z : tensor<1x3x3x6xf32>
}

// CHECK-LABEL: @typed_ops
// CHECK: %[[X:.*]] = qat.fake_quant vars %arg0
// CHECK: qat.transpose %[[X]]
// CHECK: qat.fake_quant per_channel {{.*}} {axis = 0 : si64, narrow_range}
// CHECK: %[[Y:.*]] = qat.fake_quant vars
// CHECK: %[[MEAN:.*]] = qat.reduce mean %[[Y]]
// CHECK: qat.fake_quant vars %[[MEAN]]
func.func @typed_ops(%x: tensor<2x3xf32>) -> tensor<4xf32> {
  %columns = qat.transpose %x {permutation = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %w = qat.constant dense<1.0> : tensor<4x3xf32>
  %y = qat.matmul %w, %columns : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  %mean = qat.reduce mean %y {axes = array<i64: 1>} : (tensor<4x2xf32>) -> tensor<4xf32>
  return %mean : tensor<4xf32>
}
