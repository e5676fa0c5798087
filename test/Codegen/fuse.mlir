// RUN: qat-opt %s --split-input-file --qat-fuse --verify-diagnostics | FileCheck %s
// RUN: qat-opt %s --split-input-file --qat-fuse --qat-fuse --verify-diagnostics | FileCheck %s

// Pointwise ops join the layer before them, and not the one after.

// CHECK-LABEL: func @epilogue
// CHECK: %[[A:.*]] = qat.kernel -> tensor<4x4xf32> {
// CHECK-NEXT: qat.matmul %arg0, %arg0
// CHECK-NEXT: qat.binary add
// CHECK-NEXT: qat.unary tanh
// CHECK-NEXT: qat.yield
// CHECK: qat.kernel
// CHECK-NEXT: qat.matmul %[[A]], %arg0
// CHECK-NEXT: qat.yield
!t = tensor<4x4xf32>
func.func @epilogue(%x: !t, %bias: tensor<4xf32>) -> !t {
  %0 = qat.matmul %x, %x : (!t, !t) -> !t
  %1 = qat.binary add %0, %bias : (!t, tensor<4xf32>) -> !t
  %2 = qat.unary tanh %1 : (!t) -> !t
  %3 = qat.matmul %2, %x : (!t, !t) -> !t
  return %3 : !t
}

// -----

// A transpose is a view for a pointwise op, and a copy for a layer.

// CHECK-LABEL: func @views
// CHECK-NEXT: %[[VIEW:.*]] = qat.transpose %arg0
// CHECK-NEXT: %[[A:.*]] = qat.kernel
// CHECK-NEXT: qat.unary neg %[[VIEW]]
// CHECK: %[[COPY:.*]] = qat.kernel
// CHECK-NEXT: qat.transpose %[[A]]
// CHECK: qat.matmul %[[COPY]], %arg0
!t = tensor<4x4xf32>
func.func @views(%x: !t) -> !t {
  %0 = qat.transpose %x {permutation = array<i64: 1, 0>} : (!t) -> !t
  %1 = qat.unary neg %0 : (!t) -> !t
  %2 = qat.transpose %1 {permutation = array<i64: 1, 0>} : (!t) -> !t
  %3 = qat.matmul %2, %x : (!t, !t) -> !t
  return %3 : !t
}

// -----

// CHECK-LABEL: func @dequantize_is_repeated
// CHECK-NEXT: qat.kernel
// CHECK-NEXT: qat.dequantize %arg0
// CHECK-NEXT: qat.unary exp
// CHECK: qat.kernel
// CHECK-NEXT: qat.dequantize %arg0
// CHECK-NEXT: qat.concat
!q = tensor<4x!quant.uniform<u8:f32, 0.5>>
!t = tensor<4xf32>
func.func @dequantize_is_repeated(%x: !q) -> (!t, tensor<8xf32>) {
  %0 = qat.dequantize %x : !q to !t
  %1 = qat.unary exp %0 : (!t) -> !t
  %2 = qat.concat %0, %0 {axis = 0} : (!t, !t) -> tensor<8xf32>
  return %1, %2 : !t, tensor<8xf32>
}

// -----

func.func @not_legalized(%x: tensor<4xf16>) -> tensor<4xf16> {
  // expected-error @below {{has no kernel in this form; run --qat-legalize first}}
  %0 = qat.unary exp %x : (tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// -----

// A reduction that returns to its rows takes in the ops around it. The sum is
// needed again, so it is stored too.

// CHECK-LABEL: func @rows
// CHECK-NEXT: %[[ROWS:.*]]:2 = qat.kernel by_rows
// CHECK-NEXT: %[[SUM:.*]] = qat.binary add
// CHECK-NEXT: qat.reduce max
// CHECK-NEXT: qat.reshape
// CHECK-NEXT: %[[SCALED:.*]] = qat.binary div
// CHECK-NEXT: qat.yield %[[SUM]], %[[SCALED]]
// CHECK: qat.matmul %[[ROWS]]#1, %[[ROWS]]#0
!t = tensor<8x8xf32>
func.func @rows(%x: !t) -> !t {
  %0 = qat.binary add %x, %x : (!t, !t) -> !t
  %1 = qat.reduce max %0 {axes = array<i64: 1>} : (!t) -> tensor<8xf32>
  %2 = qat.reshape %1 : tensor<8xf32> to tensor<8x1xf32>
  %3 = qat.binary div %0, %2 : (!t, tensor<8x1xf32>) -> !t
  %4 = qat.matmul %3, %0 : (!t, !t) -> !t
  return %4 : !t
}

// -----

// An integer product packs its right operand straight from a view.

// CHECK-LABEL: func @activations
// CHECK-NEXT: %[[VIEW:.*]] = qat.transpose %arg0
// CHECK-NEXT: qat.kernel
// CHECK-NEXT: qat.matmul %arg0, %[[VIEW]]
!t = tensor<4x4x!quant.uniform<u8:f32, 0.5>>
func.func @activations(%x: !t) -> tensor<4x4xi32> {
  %0 = qat.transpose %x {permutation = array<i64: 1, 0>} : (!t) -> !t
  %1 = qat.matmul %x, %0 : (!t, !t) -> tensor<4x4xi32>
  return %1 : tensor<4x4xi32>
}
