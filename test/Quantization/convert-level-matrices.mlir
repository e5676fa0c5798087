// RUN: qat-opt %s --split-input-file --qat-convert-to-integer --verify-diagnostics | FileCheck %s

// The head and the lookup read one constant.

// CHECK-LABEL: func @tied
// CHECK: %[[W:.*]] = qat.constant dense<{{\[}}[127, 0], [-127, 127], [0, -127]]> : tensor<3x2xi8>
// CHECK: %[[SCALES:.*]] = qat.constant dense<{{\[}}[1.000000e+00, 2.000000e+00]]>
// CHECK: qat.lookup %arg0, %[[W]], %[[SCALES]] {block_size = 3 : i64}
// CHECK: qat.matmul %{{.*}}, %[[W]] {{.*}} -> tensor<4x2xi32>
// CHECK-NOT: qat.fake_quant
func.func @tied(%ids: tensor<4xi32>) -> tensor<4x2xf32> {
  %w = qat.constant dense<[[127.0, 0.0], [-127.0, 254.0], [0.0, -254.0]]> : tensor<3x2xf32>
  %wq = qat.fake_quant per_channel %w bits 8 {axis = -1 : si64, narrow_range, static_min = dense<[-127.0, -254.0]> : tensor<2xf32>, static_max = dense<[127.0, 254.0]> : tensor<2xf32>} : tensor<3x2xf32> -> tensor<3x2xf32>
  %table = qat.transpose %wq {permutation = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %0 = qat.gather %table, %ids {axis = 0 : i64} : (tensor<2x3xf32>, tensor<4xi32>) -> tensor<4x3xf32>
  %1 = qat.fake_quant vars %0 bits 8 {static_min = dense<-255.0> : tensor<f32>, static_max = dense<255.0> : tensor<f32>} : tensor<4x3xf32> -> tensor<4x3xf32>
  %2 = qat.matmul %1, %wq : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// -----

// Two blocks of four rows stand side by side, and the second is ragged.

// CHECK-LABEL: func @blocks
// CHECK: %[[X:.*]] = qat.quantize
// CHECK: %[[W:.*]] = qat.constant dense<{{\[}}[1], [2], [3], [7], [-7], [-1]]> : tensor<6x1xi8>
// CHECK: %[[SCALES:.*]] = qat.constant dense<{{\[}}[1.000000e+00], [2.000000e+00]]>
// CHECK: qat.block_matmul %[[X]], %[[W]], %[[SCALES]] {block_size = 4 : i64}
// CHECK-NOT: qat.fake_quant
func.func @blocks(%x: tensor<3x6xf32>) -> tensor<3x1xf32> {
  %w = qat.constant dense<[[1.0, -14.0], [2.0, -2.0], [3.0, 0.0], [7.0, 0.0]]> : tensor<4x2xf32>
  %wq = qat.fake_quant per_channel %w bits 4 {axis = -1 : si64, narrow_range, static_min = dense<[-7.0, -14.0]> : tensor<2xf32>, static_max = dense<[7.0, 14.0]> : tensor<2xf32>} : tensor<4x2xf32> -> tensor<4x2xf32>
  %0 = qat.reshape %wq : tensor<4x2xf32> to tensor<4x2x1xf32>
  %1 = qat.transpose %0 {permutation = array<i64: 1, 0, 2>} : (tensor<4x2x1xf32>) -> tensor<2x4x1xf32>
  %2 = qat.reshape %1 : tensor<2x4x1xf32> to tensor<8x1xf32>
  %3 = qat.slice %2 {begin = array<i64: 0, 0>, sizes = array<i64: 6, 1>, strides = array<i64: 1, 1>} : (tensor<8x1xf32>) -> tensor<6x1xf32>
  %4 = qat.fake_quant vars %x bits 8 {static_min = dense<-1.0> : tensor<f32>, static_max = dense<1.0> : tensor<f32>} : tensor<3x6xf32> -> tensor<3x6xf32>
  %5 = qat.matmul %4, %3 : (tensor<3x6xf32>, tensor<6x1xf32>) -> tensor<3x1xf32>
  return %5 : tensor<3x1xf32>
}

// -----

// CHECK-LABEL: func @float_input
// CHECK: %[[W:.*]] = qat.constant dense<127> : tensor<128x128xi8>
// CHECK: qat.block_matmul %arg0, %[[W]]
func.func @float_input(%x: tensor<3x128xf32>) -> tensor<3x128xf32> {
  %w = qat.constant dense<1.0> : tensor<128x128xf32>
  %wq = qat.fake_quant vars %w bits 8 {narrow_range, static_min = dense<-1.0> : tensor<f32>, static_max = dense<1.0> : tensor<f32>} : tensor<128x128xf32> -> tensor<128x128xf32>
  // expected-remark @below {{stays in float: its input is not quantized}}
  %0 = qat.matmul %x, %wq : (tensor<3x128xf32>, tensor<128x128xf32>) -> tensor<3x128xf32>
  return %0 : tensor<3x128xf32>
}
