// RUN: qat-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: @folds
// CHECK-NEXT: %[[Y:.*]] = qat.constant dense<[4, 9]>
// CHECK-NEXT: return %[[Y]]
func.func @folds() -> tensor<2xi32> {
  %two = arith.constant 2 : index
  %three = arith.constant 3 : index
  %x = qat.sizes [%two, %three] : tensor<2xi32>
  %y = qat.binary mul %x, %x : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %y : tensor<2xi32>
}

// CHECK-LABEL: @flushes_denormals
// CHECK-NEXT: qat.constant dense<-0.000000e+00>
func.func @flushes_denormals() -> tensor<f32> {
  %x = qat.constant dense<-1.0e-20> : tensor<f32>
  %y = qat.constant dense<1.0e-20> : tensor<f32>
  %z = qat.binary mul %x, %y : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// CHECK-LABEL: @keeps_small_constants_small
// CHECK: qat.broadcast
// CHECK: qat.unary neg
func.func @keeps_small_constants_small() -> (tensor<100000x2xf32>, tensor<100000xf32>) {
  %x = qat.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = qat.broadcast %x : tensor<2xf32> to tensor<100000x2xf32>
  %ones = qat.constant dense<1.0> : tensor<100000xf32>
  %z = qat.unary neg %ones : (tensor<100000xf32>) -> tensor<100000xf32>
  return %y, %z : tensor<100000x2xf32>, tensor<100000xf32>
}

// Upstream folds a pair of casts to nothing, which would undo the rounding.
!q = tensor<2x!quant.uniform<i8:f32, 0.5>>
// CHECK-LABEL: @stops_at_quantizers
// CHECK: qat.fake_quant
// CHECK: qat.quantize
// CHECK: qat.dequantize
func.func @stops_at_quantizers() -> (tensor<2xf32>, tensor<2xf32>) {
  %x = qat.constant dense<[0.3, 1.0]> : tensor<2xf32>
  %y = qat.fake_quant qdq %x bits 4 : tensor<2xf32> -> tensor<2xf32>
  %q = qat.quantize %x : tensor<2xf32> to !q
  %z = qat.dequantize %q : !q to tensor<2xf32>
  return %y, %z : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @reshapes
// CHECK-NEXT: return %arg0
func.func @reshapes(%x: tensor<6xf32>) -> tensor<6xf32> {
  %y = qat.reshape %x : tensor<6xf32> to tensor<2x3xf32>
  %z = qat.reshape %y : tensor<2x3xf32> to tensor<6xf32>
  return %z : tensor<6xf32>
}
