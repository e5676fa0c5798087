// RUN: qat-opt %s --split-input-file --qat-fuse --qat-plan-memory --verify-diagnostics | FileCheck %s
// RUN: not qat-opt %s --split-input-file --qat-plan-memory 2>&1 | FileCheck %s --check-prefix=UNFUSED

// UNFUSED: 'qat.matmul' op computes outside a kernel; run --qat-fuse first

// The third tensor takes the place of the first, which is dead by then.

// CHECK-LABEL: func @chain
// CHECK: qat.kernel in [#qat.buffer<arena 0>]
// CHECK: qat.kernel in [#qat.buffer<arena 256>]
// CHECK: qat.kernel in [#qat.buffer<arena 0>]
// CHECK: qat.kernel in [#qat.buffer<output 0>]
!t = tensor<8x8xf32>
func.func @chain(%x: !t) -> tensor<64xf32> {
  %0 = qat.matmul %x, %x : (!t, !t) -> !t
  %1 = qat.matmul %0, %x : (!t, !t) -> !t
  %2 = qat.matmul %1, %x : (!t, !t) -> !t
  %3 = qat.matmul %2, %x : (!t, !t) -> !t
  %4 = qat.reshape %3 : !t to tensor<64xf32>
  return %4 : tensor<64xf32>
}

// -----

// CHECK-LABEL: func @dynamic
// CHECK: qat.kernel in [#qat.buffer<slot 0>]
// CHECK: qat.kernel in [#qat.buffer<slot 1>]
// CHECK: qat.kernel in [#qat.buffer<slot 0>]
// CHECK: qat.kernel in [#qat.buffer<output 0>]
!t = tensor<?x8xf32>
!w = tensor<8x8xf32>
func.func @dynamic(%x: !t, %w: !w) -> !t {
  %0 = qat.matmul %x, %w : (!t, !w) -> !t
  %1 = qat.matmul %0, %w : (!t, !w) -> !t
  %2 = qat.matmul %1, %w : (!t, !w) -> !t
  %3 = qat.matmul %2, %w : (!t, !w) -> !t
  return %3 : !t
}

// -----

func.func @columns_for_rows(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @below {{holds ops that do not work on the same rows}}
  %y = qat.kernel by_rows -> tensor<8x8xf32> {
    %0 = qat.reduce max %x {axes = array<i64: 1>} : (tensor<8x8xf32>) -> tensor<8xf32>
    %1 = qat.binary sub %x, %0 : (tensor<8x8xf32>, tensor<8xf32>) -> tensor<8x8xf32>
    qat.yield %1 : tensor<8x8xf32>
  }
  return %y : tensor<8x8xf32>
}

// -----

func.func @joins_nothing(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{cannot run together with the kernels after it}}
  %y = qat.kernel -> tensor<8xf32> {
    %0 = qat.unary neg %x : (tensor<8xf32>) -> tensor<8xf32>
    qat.yield %0 : tensor<8xf32>
  } {joins_next}
  return %y : tensor<8xf32>
}
