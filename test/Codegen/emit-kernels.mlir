// RUN: qat-opt %s --split-input-file --qat-emit-kernels --verify-diagnostics | FileCheck %s

// The IR decides: these two ops would fuse, and their tensor would lie at 0.

// CHECK: func private @as_written.unary0
// CHECK: func private @as_written.unary1
// CHECK: func @as_written({{.*}}arena_bytes = 896
// CHECK: %[[OFFSET:.*]] = arith.constant 640 : index
// CHECK: memref.view %arg4[%[[OFFSET]]]
!t = tensor<8x8xf32>
func.func @as_written(%x: !t) -> !t {
  %a = qat.kernel in [#qat.buffer<arena 640>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  %y = qat.kernel in [#qat.buffer<output 0>] -> !t {
    %0 = qat.unary neg %a : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @unplanned(%x: !t) -> !t {
  // expected-error @below {{has no buffers; run --qat-plan-memory first}}
  %y = qat.kernel -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @overlap(%x: !t) -> !t {
  // expected-note @below {{that is written here}}
  %a = qat.kernel in [#qat.buffer<arena 0>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  // expected-error @below {{which overlaps the live #qat.buffer<arena 0>}}
  %b = qat.kernel in [#qat.buffer<arena 192>] -> !t {
    %0 = qat.unary neg %a : (!t) -> !t
    qat.yield %0 : !t
  }
  %y = qat.kernel in [#qat.buffer<output 0>] -> !t {
    %0 = qat.unary neg %b : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @wrong_output(%x: !t) -> !t {
  // expected-error @below {{writes to output 1, but does not compute it}}
  %y = qat.kernel in [#qat.buffer<output 1>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @far_slot(%x: !t) -> !t {
  // expected-error @below {{writes to slot 9, but the function stores only 1 tensors}}
  %y = qat.kernel in [#qat.buffer<slot 9>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @view_for_a_layer(%x: !t) -> !t {
  // expected-error @below {{must be stored by a kernel, since 'qat.matmul' reads only dense tensors}}
  %a = qat.transpose %x {permutation = array<i64: 1, 0>} : (!t) -> !t
  %y = qat.kernel in [#qat.buffer<output 0>] -> !t {
    %0 = qat.matmul %a, %x : (!t, !t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @fused_before_a_layer(%x: !t) -> !t {
  %y = qat.kernel in [#qat.buffer<output 0>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    // expected-error @below {{needs its operands in memory}}
    %1 = qat.matmul %0, %x : (!t, !t) -> !t
    qat.yield %1 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @fused_after_a_copy(%x: !t) -> !t {
  // expected-error @below {{cannot apply these ops to the results of 'qat.transpose'}}
  %y = qat.kernel in [#qat.buffer<output 0>] -> !t {
    %0 = qat.transpose %x {permutation = array<i64: 1, 0>} : (!t) -> !t
    %1 = qat.unary neg %0 : (!t) -> !t
    qat.yield %1 : !t
  }
  return %y : !t
}

// -----

!t = tensor<8x8xf32>
func.func @reshape_in_a_kernel(%x: !t) -> !t {
  %y = qat.kernel in [#qat.buffer<output 0>] -> !t {
    // expected-error @below {{must stand outside the kernels}}
    %0 = qat.reshape %x : !t to !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!b = tensor<2x8x8xf32>
!t = tensor<8x8xf32>
func.func @scattered_operand(%x: !t, %b: !b) -> !b {
  // expected-error @below {{since it spans neither the rows nor the columns}}
  %y = qat.kernel in [#qat.buffer<output 0>] -> !b {
    %0 = qat.matmul %b, %x : (!b, !t) -> !b
    %1 = qat.binary add %0, %x : (!b, !t) -> !b
    qat.yield %1 : !b
  }
  return %y : !b
}
