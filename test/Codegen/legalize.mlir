// RUN: qat-opt %s --split-input-file --qat-legalize --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @halves
// CHECK: %[[X:.*]] = qat.cast %arg0 : tensor<4xf16> to tensor<4xf32>
// CHECK: %[[Y:.*]] = qat.unary exp %[[X]]
// CHECK: qat.cast %[[Y]] : tensor<4xf32> to tensor<4xf16>
func.func @halves(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = qat.unary exp %x : (tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// -----

// CHECK-LABEL: func @quantizer
// CHECK-NOT: qat.fake_quant
// CHECK: qat.unary floor
func.func @quantizer(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = qat.fake_quant vars %x bits 8 {static_min = dense<0.0> : tensor<f32>, static_max = dense<6.0> : tensor<f32>} : tensor<4xf32> -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func @samples_apart(%arg0: tensor<1x4xf32>) -> tensor<1x4xf32>
// CHECK-SAME: qat.batch_type = (tensor<?x4xf32>) -> tensor<?x4xf32>
func.func @samples_apart(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %w = qat.constant dense<1.0> : tensor<4x4xf32>
  %0 = qat.matmul %x, %w : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// -----

// CHECK-LABEL: func @samples_mix(%arg0: tensor<?x4xf32>) -> tensor<?x4xf32> {
func.func @samples_mix(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %w = qat.constant dense<1.0> : tensor<4x4xf32>
  %0 = qat.matmul %x, %w : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<?x4xf32>
  %1 = qat.concat %0, %x {axis = 0} : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// -----

func.func @no_kernel(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{cannot compile 'math.tan', which has no kernel}}
  %0 = math.tan %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
