// RUN: qat-opt %s --qat-expand-quantizers --split-input-file --verify-diagnostics | FileCheck %s

// A constant range leaves only the chain on the data.
// CHECK-LABEL: @constant_range
// CHECK-NOT: {{-> tensor<f32>|qat.check}}
// CHECK: qat.binary min %arg0
// CHECK-NEXT: qat.binary max
// CHECK-NEXT: qat.binary mul
// CHECK-NEXT: qat.unary round_even
// CHECK-NEXT: %[[Y:.*]] = qat.binary mul
// CHECK-NEXT: return %[[Y]]
func.func @constant_range(%x: tensor<?xf32>) -> tensor<?xf32> {
  %min = qat.constant dense<-1.0> : tensor<f32>
  %max = qat.constant dense<1.0> : tensor<f32>
  %y = qat.fake_quant qdq %x range(%min, %max : tensor<f32>, tensor<f32>) bits 8 {signed_input} : tensor<?xf32> -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// CHECK-LABEL: @run_time_range
// CHECK: qat.check %{{.*}}, "the range must have one value per channel"
// CHECK: qat.reshape %arg1[%{{.*}}] : tensor<?xf32> to tensor<?x1xf32>
// CHECK: qat.check %{{.*}}, "the range must have min <= max"
// CHECK: qat.fma {{.*}} -> tensor<?x?xf32>
// CHECK: qat.cast %{{.*}} : tensor<?x?xf32> to tensor<?x?xui8>
func.func @run_time_range(%x: tensor<?x?xf32>, %min: tensor<?xf32>, %max: tensor<?xf32>) -> (tensor<?x?xui8>, tensor<?xf32>) {
  %q, %lo, %hi = qat.encode min_combined %x range(%min, %max : tensor<?xf32>, tensor<?xf32>) as !qat.quint8 {axis = 0 : si64, fused}
      : tensor<?x?xf32> -> tensor<?x?xui8>, tensor<?xf32>, tensor<?xf32>
  return %q, %lo : tensor<?x?xui8>, tensor<?xf32>
}

// -----

// CHECK-LABEL: @measured
// CHECK: qat.min_max %arg0 {axis = 1 : i64}
// CHECK-NOT: qat.binary min
// CHECK: return
func.func @measured(%x: tensor<4x3xf32>) -> tensor<4x3xf32> {
  %y = qat.fake_quant qdq %x bits 8 {axis = -1 : si64} : tensor<4x3xf32> -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

// -----

// With a step of 1, ties go up.
// CHECK-LABEL: @constant_data
// CHECK-NEXT: %[[Y:.*]] = qat.constant dense<[-1.000000e+00, 1.000000e+00, 5.000000e+00]>
// CHECK-NEXT: return %[[Y]]
func.func @constant_data() -> tensor<3xf32> {
  %x = qat.constant dense<[-1.5, 0.5, 9.0]> : tensor<3xf32>
  %y = qat.fake_quant args %x bits 3 {static_min = dense<-2.0> : tensor<f32>, static_max = dense<5.0> : tensor<f32>} : tensor<3xf32> -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

func.func @reversed(%x: tensor<4xf32>) {
  %min = qat.constant dense<1.0> : tensor<f32>
  %max = qat.constant dense<-1.0> : tensor<f32>
  // expected-error @+1 {{the range must have min <= max}}
  %q:3 = qat.encode scaled %x range(%min, %max : tensor<f32>, tensor<f32>) as !qat.qint8 : tensor<4xf32> -> tensor<4xi8>, tensor<f32>, tensor<f32>
  return
}

// -----

func.func @not_a_number(%x: tensor<4xf32>) {
  // expected-error @+1 {{the range must have min <= max}}
  %y = qat.fake_quant qdq %x bits 8 {static_min = dense<0x7FC00000> : tensor<f32>, static_max = dense<1.0> : tensor<f32>} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @too_wide(%x: tensor<4xf32>) {
  %bits = qat.constant dense<62> : tensor<i32>
  // expected-error @+1 {{num_bits must be within [1, 61]}}
  %y = qat.fake_quant qdq %x bits (%bits : tensor<i32>) {signed_input} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @unranked(%x: tensor<*xf32>) {
  // expected-error @+1 {{needs ranked tensors of numbers to be expanded}}
  %y = qat.fake_quant qdq %x bits 8 : tensor<*xf32> -> tensor<*xf32>
  return
}
