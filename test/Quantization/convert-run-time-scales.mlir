// RUN: qat-opt %s --split-input-file --qat-convert-to-integer=integer-io --verify-diagnostics | FileCheck %s

// The scale follows the levels through the reshape, and then the product.

// CHECK-LABEL: func @per_token
// CHECK-SAME: %[[SCALE:[a-z0-9]+]]: tensor<2x3x1xf32>) -> tensor<6x5x!
// CHECK: %[[ROWS:.*]] = qat.reshape %[[SCALE]] : tensor<2x3x1xf32> to tensor<6x1xf32>
// CHECK: %[[SUMS:.*]] = qat.matmul {{.*}} -> tensor<6x5xi32>
// CHECK: %[[FLOATS:.*]] = qat.cast %[[SUMS]]
// CHECK: %[[FIXED:.*]] = qat.binary mul %[[FLOATS]]
// CHECK: %[[Y:.*]] = qat.binary mul %[[FIXED]], %[[ROWS]]
// CHECK: %[[LEVELS:.*]] = qat.quantize vars %[[Y]]
// CHECK: return %[[LEVELS]]
#low = dense<-1.0> : tensor<f32>
#high = dense<1.0> : tensor<f32>
func.func @per_token(%x: tensor<2x3x4xf32>, %scale: tensor<2x3x1xf32>) -> tensor<6x5xf32> {
  %w = qat.constant dense<0.5> : tensor<4x5xf32>
  %wq = qat.fake_quant vars %w bits 8 {narrow_range, static_min = #low, static_max = #high} : tensor<4x5xf32> -> tensor<4x5xf32>
  %0 = qat.fake_quant vars %x bits 8 {narrow_range, static_min = #low, static_max = #high} : tensor<2x3x4xf32> -> tensor<2x3x4xf32>
  %1 = qat.binary mul %0, %scale : (tensor<2x3x4xf32>, tensor<2x3x1xf32>) -> tensor<2x3x4xf32>
  %2 = qat.reshape %1 : tensor<2x3x4xf32> to tensor<6x4xf32>
  %3 = qat.matmul %2, %wq : (tensor<6x4xf32>, tensor<4x5xf32>) -> tensor<6x5xf32>
  %4 = qat.fake_quant vars %3 bits 8 {static_min = #low, static_max = #high} : tensor<6x5xf32> -> tensor<6x5xf32>
  return %4 : tensor<6x5xf32>
}

// -----

// CHECK-LABEL: func @two_activations
// CHECK-SAME: %[[Q:[a-z0-9]+]]: tensor<3x4x!{{[a-z0-9]+}}>, %[[K:[a-z0-9]+]]: tensor<5x4x!{{[a-z0-9]+}}>, %[[SCALE:[a-z0-9]+]]:
// CHECK-DAG: %[[COLUMNS:.*]] = qat.transpose %[[SCALE]]
// CHECK-DAG: %[[KT:.*]] = qat.transpose %[[K]]
// CHECK: qat.matmul %[[Q]], %[[KT]] {{.*}} -> tensor<3x5xi32>
// CHECK: qat.binary mul %{{.*}}, %[[COLUMNS]]
#low = dense<-1.0> : tensor<f32>
#high = dense<1.0> : tensor<f32>
func.func @two_activations(%q: tensor<3x4xf32>, %k: tensor<5x4xf32>, %scale: tensor<5x1xf32>) -> tensor<3x5xf32> {
  %0 = qat.fake_quant vars %q bits 8 {static_min = #low, static_max = #high} : tensor<3x4xf32> -> tensor<3x4xf32>
  %1 = qat.fake_quant vars %k bits 8 {narrow_range, static_min = #low, static_max = #high} : tensor<5x4xf32> -> tensor<5x4xf32>
  %2 = qat.binary mul %scale, %1 : (tensor<5x1xf32>, tensor<5x4xf32>) -> tensor<5x4xf32>
  %3 = qat.transpose %2 {permutation = array<i64: 1, 0>} : (tensor<5x4xf32>) -> tensor<4x5xf32>
  %4 = qat.matmul %0, %3 : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32>
  return %4 : tensor<3x5xf32>
}

// -----

// A scale that varies within a sum cannot follow it.

// CHECK-LABEL: func @scale_within_sums
// CHECK: qat.matmul {{.*}} -> tensor<3x5xf32>
#low = dense<-1.0> : tensor<f32>
#high = dense<1.0> : tensor<f32>
func.func @scale_within_sums(%x: tensor<3x2x2xf32>, %scale: tensor<3x2x1xf32>) -> tensor<3x5xf32> {
  %w = qat.constant dense<0.5> : tensor<4x5xf32>
  %wq = qat.fake_quant vars %w bits 8 {narrow_range, static_min = #low, static_max = #high} : tensor<4x5xf32> -> tensor<4x5xf32>
  %0 = qat.fake_quant vars %x bits 8 {static_min = #low, static_max = #high} : tensor<3x2x2xf32> -> tensor<3x2x2xf32>
  %1 = qat.binary mul %0, %scale : (tensor<3x2x2xf32>, tensor<3x2x1xf32>) -> tensor<3x2x2xf32>
  %2 = qat.reshape %1 : tensor<3x2x2xf32> to tensor<3x4xf32>
  // expected-remark @below {{stays in float: its input is not quantized per tensor}}
  %3 = qat.matmul %2, %wq : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32>
  return %3 : tensor<3x5xf32>
}
