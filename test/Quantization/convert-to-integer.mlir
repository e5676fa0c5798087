// RUN: qat-opt %s --split-input-file --qat-convert-to-integer --verify-diagnostics | FileCheck %s
// RUN: qat-opt %s --split-input-file --qat-convert-to-integer=integer-io --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=IO

// The input has scale 1/16 and zero point 16; the weights have scales 1/4 and
// 1/2; the result has scale 1/8. So the multipliers are 1/8 and 1/4, the bias
// [1, -2] counts 8 levels to the unit, and Relu6 ends at level 48. Every sum
// is a multiple of 1/8, so 1/32 more rounds the ties up, as the quantizer does.

// CHECK-DAG: ![[INPUT:.*]] = !quant.uniform<u8:f32, 6.250000e-02:16>
// CHECK-DAG: ![[WEIGHTS:.*]] = !quant.uniform<i8<-7:7>:f32:1, {2.500000e-01,5.000000e-01}>
// CHECK: func @layer
// CHECK-DAG: %[[X:.*]] = qat.quantize vars %arg0 {ties_up} : {{.*}}x![[INPUT]]>
// CHECK-DAG: %[[W:.*]] = qat.constant dense<{{\[}}[1, -2], [7, 2]]> {{.*}}x![[WEIGHTS]]>
// CHECK: %[[SUMS:.*]] = qat.matmul %[[X]], %[[W]] : {{.*}} -> tensor<?x2xi32>
// CHECK-DAG: %[[M:.*]] = qat.constant dense<[1.250000e-01, 2.500000e-01]>
// CHECK-DAG: %[[B:.*]] = qat.constant dense<[8.031250e+00, -15.96875]>
// CHECK: %[[Y:.*]] = qat.requantize(%[[SUMS]]) times(%[[M]]) plus %[[B]] within[0, 48]
// CHECK: qat.dequantize %[[Y]]
// CHECK-NOT: fake_quant
// IO-DAG: ![[INPUT:.*]] = !quant.uniform<u8:f32, 6.250000e-02:16>
// IO-DAG: ![[OUTPUT:.*]] = !quant.uniform<u8:f32, 1.250000e-01>
// IO: func @layer(%arg0: tensor<?x2x![[INPUT]]>) -> tensor<?x2x![[OUTPUT]]>
// IO-NOT: qat.quantize
// IO-NOT: qat.dequantize
// IO: return
func.func @layer(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %w = qat.constant dense<[[0.3, -0.9], [5.0, 1.1]]> : tensor<2x2xf32>
  %bias = qat.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %zero = qat.constant dense<0.0> : tensor<f32>
  %six = qat.constant dense<6.0> : tensor<f32>
  %xq = qat.fake_quant vars %x bits 8 {static_min = dense<-1.0> : tensor<f32>, static_max = dense<14.9375> : tensor<f32>} : tensor<?x2xf32> -> tensor<?x2xf32>
  %wq = qat.fake_quant per_channel %w bits 4 {axis = -1 : si64, narrow_range, static_min = dense<[-1.75, -3.5]> : tensor<2xf32>, static_max = dense<[1.75, 3.5]> : tensor<2xf32>} : tensor<2x2xf32> -> tensor<2x2xf32>
  %0 = qat.matmul %xq, %wq : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  %1 = qat.binary add %0, %bias : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  %2 = qat.binary max %1, %zero : (tensor<?x2xf32>, tensor<f32>) -> tensor<?x2xf32>
  %3 = qat.binary min %2, %six : (tensor<?x2xf32>, tensor<f32>) -> tensor<?x2xf32>
  %y = qat.fake_quant vars %3 bits 8 {static_min = dense<0.0> : tensor<f32>, static_max = dense<31.875> : tensor<f32>} : tensor<?x2xf32> -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// -----

// CHECK-LABEL: func @between_layers
// CHECK: %[[X:.*]] = qat.quantize vars %arg0
// CHECK: qat.conv2d %[[X]], {{.*}} -> tensor<1x4x4x1xi32>
// CHECK: %[[A:.*]] = qat.requantize
// CHECK: %[[SUM:.*]] = qat.requantize(%[[A]], %[[X]])
// CHECK: %[[MAX:.*]] = qat.pool2d max %[[SUM]]
// CHECK: %[[BOTH:.*]] = qat.concat %[[MAX]], %[[MAX]]
// CHECK: qat.reduce sum %[[BOTH]] {{.*}} -> tensor<1x2xi32>
// CHECK: qat.requantize
// CHECK: qat.dequantize
// CHECK: qat.unary sigmoid
// CHECK: qat.quantize
#range = dense<4.0> : tensor<f32>
#zero = dense<0.0> : tensor<f32>
!image = tensor<1x4x4x1xf32>
func.func @between_layers(%x: !image) -> tensor<1x2xf32> {
  %w = qat.constant dense<0.5> : tensor<1x1x1x1xf32>
  %xq = qat.fake_quant vars %x bits 8 {static_min = #zero, static_max = #range} : !image -> !image
  %wq = qat.fake_quant vars %w bits 8 {static_min = #zero, static_max = #range} : tensor<1x1x1x1xf32> -> tensor<1x1x1x1xf32>
  %0 = qat.conv2d %xq, %wq {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (!image, tensor<1x1x1x1xf32>) -> !image
  %1 = qat.fake_quant vars %0 bits 8 {static_min = #zero, static_max = #range} : !image -> !image
  %2 = qat.binary add %1, %xq : (!image, !image) -> !image
  %3 = qat.fake_quant vars %2 bits 4 {static_min = #zero, static_max = #range} : !image -> !image
  %4 = qat.pool2d max %3 {extent = array<i64: 2, 2>, strides = array<i64: 1, 1>} : (!image) -> !image
  %5 = qat.concat %4, %4 {axis = 3} : (!image, !image) -> tensor<1x4x4x2xf32>
  %6 = qat.reduce mean %5 {axes = array<i64: 1, 2>} : (tensor<1x4x4x2xf32>) -> tensor<1x2xf32>
  %7 = qat.fake_quant vars %6 bits 8 {static_min = #zero, static_max = dense<3.3> : tensor<f32>} : tensor<1x2xf32> -> tensor<1x2xf32>
  %8 = qat.unary sigmoid %7 : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %9 = qat.fake_quant vars %8 bits 8 {static_min = #zero, static_max = #range} : tensor<1x2xf32> -> tensor<1x2xf32>
  return %9 : tensor<1x2xf32>
}

// -----

// One average in four is a tie, which the last bit of the float sum decides.

// CHECK-LABEL: func @common_ties
// CHECK: %[[X:.*]] = qat.dequantize
// CHECK: %[[AVERAGE:.*]] = qat.pool2d average %[[X]]
// CHECK: %[[Y:.*]] = qat.quantize vars %[[AVERAGE]]
// CHECK: qat.conv2d %[[Y]], {{.*}}xi32>
#range = dense<4.0> : tensor<f32>
#zero = dense<0.0> : tensor<f32>
!image = tensor<1x2x2x1xf32>
!pixel = tensor<1x1x1x1xf32>
func.func @common_ties(%x: !image) -> !pixel {
  %w = qat.constant dense<0.5> : !pixel
  %wq = qat.fake_quant vars %w bits 8 {static_min = #zero, static_max = #range} : !pixel -> !pixel
  %0 = qat.fake_quant vars %x bits 8 {static_min = #zero, static_max = #range} : !image -> !image
  %1 = qat.pool2d average %0 {extent = array<i64: 2, 2>, strides = array<i64: 2, 2>} : (!image) -> !pixel
  %2 = qat.fake_quant vars %1 bits 8 {static_min = #zero, static_max = #range} : !pixel -> !pixel
  %3 = qat.conv2d %2, %wq {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (!pixel, !pixel) -> !pixel
  return %3 : !pixel
}

// -----

// CHECK-LABEL: func @wide_operands
// CHECK: qat.matmul {{.*}} -> tensor<1x1xi64>
#low = dense<-1.0> : tensor<f32>
#high = dense<1.0> : tensor<f32>
func.func @wide_operands(%x: tensor<1x4xf32>) -> tensor<1x1xf32> {
  %w = qat.constant dense<0.5> : tensor<4x1xf32>
  %xq = qat.fake_quant vars %x bits 16 {static_min = #low, static_max = #high} : tensor<1x4xf32> -> tensor<1x4xf32>
  %wq = qat.fake_quant vars %w bits 16 {static_min = #low, static_max = #high} : tensor<4x1xf32> -> tensor<4x1xf32>
  %y = qat.matmul %xq, %wq : (tensor<1x4xf32>, tensor<4x1xf32>) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// -----

// CHECK-LABEL: func @stays_in_float
// CHECK-NOT: qat.quantize
// CHECK: return
#low = dense<-1.0> : tensor<f32>
#high = dense<1.0> : tensor<f32>
!matrix = tensor<2x2xf32>
func.func @stays_in_float(%x: !matrix) -> (!matrix, !matrix, !matrix, !matrix) {
  %w = qat.constant dense<0.5> : !matrix
  %xq = qat.fake_quant vars %x bits 8 {static_min = #low, static_max = #high} : !matrix -> !matrix
  %wq = qat.fake_quant vars %w bits 8 {static_min = #low, static_max = #high} : !matrix -> !matrix
  // expected-remark @below {{stays in float: its input is not quantized per tensor}}
  %0 = qat.matmul %x, %wq : (!matrix, !matrix) -> !matrix
  // expected-remark @below {{stays in float: its weights are not a quantized constant}}
  %1 = qat.matmul %xq, %w : (!matrix, !matrix) -> !matrix
  %empty = qat.fake_quant vars %w bits 8 {static_min = #high, static_max = #high} : !matrix -> !matrix
  // expected-remark @below {{stays in float: the range of its weights is empty}}
  %2 = qat.matmul %xq, %empty : (!matrix, !matrix) -> !matrix
  %by_column = qat.fake_quant per_channel %w bits 8 {axis = -1 : si64, static_min = dense<-1.0> : tensor<2xf32>, static_max = dense<[1.0, 3.0]> : tensor<2xf32>} : !matrix -> !matrix
  %by_row = qat.transpose %by_column {permutation = array<i64: 1, 0>} : (!matrix) -> !matrix
  // expected-remark @below {{stays in float: its weights are not on one grid per output channel}}
  %3 = qat.matmul %xq, %by_row : (!matrix, !matrix) -> !matrix
  return %0, %1, %2, %3 : !matrix, !matrix, !matrix, !matrix
}
