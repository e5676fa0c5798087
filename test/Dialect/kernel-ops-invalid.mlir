// RUN: qat-opt %s --split-input-file --verify-diagnostics

!t = tensor<2xf32>
func.func @rule_1(%x: !t) -> !t {
  // expected-error @below {{must yield, and give, the results of its last op}}
  %y = qat.kernel -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %x : !t
  }
  return %y : !t
}

// -----

func.func @rule_1_empty() {
  // expected-error @below {{must yield, and give, the results of its last op}}
  qat.kernel {
    qat.yield
  }
  return
}

// -----

!t = tensor<2x2xf32>
func.func @rule_2_anchors(%x: !t) -> !t {
  // expected-error @below {{has two anchors, 'qat.matmul' and 'qat.matmul'}}
  %y = qat.kernel -> !t {
    %0 = qat.matmul %x, %x : (!t, !t) -> !t
    %1 = qat.matmul %0, %x : (!t, !t) -> !t
    qat.yield %1 : !t
  }
  return %y : !t
}

// -----

!t = tensor<2xf32>
func.func @rule_2_unused(%x: !t) -> !t {
  // expected-error @below {{holds a 'qat.unary' that is not used}}
  %y = qat.kernel -> !t {
    %0 = qat.unary abs %x : (!t) -> !t
    %1 = qat.unary neg %x : (!t) -> !t
    qat.yield %1 : !t
  }
  return %y : !t
}

// -----

!t = tensor<2xf32>
func.func @rule_3(%x: !t) -> !t {
  // expected-error @below {{needs one buffer for each result}}
  %y = qat.kernel in [] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<?xf32>
func.func @rule_4_dynamic(%x: !t) -> !t {
  // expected-error @below {{needs a slot, not a fixed offset, for 'tensor<?xf32>'}}
  %y = qat.kernel in [#qat.buffer<arena 0>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

!t = tensor<2xf32>
func.func @rule_4_alignment(%x: !t) -> !t {
  // expected-error @below {{has the offset 8, which is not a multiple of 64 below 2^56}}
  %y = qat.kernel in [#qat.buffer<arena 8>] -> !t {
    %0 = qat.unary neg %x : (!t) -> !t
    qat.yield %0 : !t
  }
  return %y : !t
}

// -----

func.func @yields_an_operand(%x: tensor<8xf32>) {
  // expected-error @below {{must yield tensors that it computes, each once}}
  %y = qat.kernel by_rows -> tensor<8xf32> {
    %0 = qat.unary neg %x : (tensor<8xf32>) -> tensor<8xf32>
    qat.yield %x : tensor<8xf32>
  }
  return
}
