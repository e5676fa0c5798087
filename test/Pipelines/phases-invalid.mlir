// RUN: qat-opt %s --split-input-file --verify-diagnostics

module attributes {qat.phase = "function"} {
  // expected-error @below {{'qat.graph' cannot stand in the phase 'function', which holds typed ops}}
  qat.graph version 1 {
  }
}

// -----

#range = dense<4.0> : tensor<f32>
#zero = dense<0.0> : tensor<f32>
!t = tensor<2x2xf32>
module attributes {qat.phase = "integer"} {
  func.func @main(%x: !t) -> !t {
    %0 = qat.fake_quant vars %x bits 8 {static_min = #zero, static_max = #range} : !t -> !t
    %1 = qat.matmul %0, %0 {qat.stays_float = "its weights are not a quantized constant"} : (!t, !t) -> !t
    // expected-error @below {{'qat.matmul' cannot stand in the phase 'integer', which has absorbed the quantizers}}
    %2 = qat.matmul %0, %0 : (!t, !t) -> !t
    return %2 : !t
  }
}

// -----

module attributes {qat.phase = "kernels"} {
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    // expected-error @below {{computes outside a kernel}}
    %0 = qat.unary neg %x : (tensor<4xf32>) -> tensor<4xf32>
    return %0 : tensor<4xf32>
  }
}

// -----

module attributes {qat.phase = "loops"} {
  // expected-error @below {{'func.func' cannot stand in the phase 'loops', which has no tensors}}
  func.func private @main(tensor<4xf32>)
}

// -----

module attributes {qat.phase = "llvm"} {
  // expected-error @below {{'func.func' cannot stand in the phase 'llvm', which holds only the LLVM dialect}}
  func.func private @main()
}
