// RUN: qat-opt %s --split-input-file --verify-diagnostics

func.func @scale(%n: index) {
  // expected-error @below {{needs a positive factor, and trunc, ceil or round_even}}
  %0 = qat.scale_size trunc %n {factor = -2.0 : f32}
  return
}

// -----

func.func @iota(%n: index) {
  // expected-error @below {{must have a dynamic size}}
  %0 = qat.iota %n : tensor<3xi32>
  return
}

// -----

func.func @slice_axis(%x: tensor<?xf32>, %n: index) {
  // expected-error @below {{has no axis 1}}
  %0 = qat.dynamic_slice %x[%n] {axis = 1, step = 1 : si64} : tensor<?xf32> to tensor<2xf32>
  return
}

// -----

func.func @slice_type(%x: tensor<?x3xf32>, %n: index) {
  // expected-error @below {{cannot make 'tensor<2x2xf32>' of 'tensor<?x3xf32>'}}
  %0 = qat.dynamic_slice %x[%n] {axis = 0, step = 1 : si64} : tensor<?x3xf32> to tensor<2x2xf32>
  return
}

// -----

func.func @slice_count(%x: tensor<?xf32>, %n: index) {
  // expected-error @below {{needs a count if, and only if, its type has none}}
  %0 = qat.dynamic_slice %x[%n] {axis = 0, step = 1 : si64} : tensor<?xf32> to tensor<?xf32>
  return
}

// -----

func.func @slice_step(%x: tensor<?xf32>, %n: index) {
  // expected-error @below {{needs a step of 32 bits that is not zero}}
  %0 = qat.dynamic_slice %x[%n] {axis = 0, step = 0 : si64} : tensor<?xf32> to tensor<2xf32>
  return
}

// -----

func.func @pad(%x: tensor<2xf32>, %zero: tensor<f32>, %n: index) {
  // expected-error @below {{needs a dynamic size on its axis, and a value of its element type}}
  %0 = qat.dynamic_pad %x[%n, %n] with %zero {axis = 0} : tensor<2xf32>, tensor<f32> to tensor<4xf32>
  return
}

// -----

func.func @stretch_sizes(%x: tensor<?xf32>) {
  // expected-error @below {{needs one operand for each dynamic size}}
  %0 = qat.stretch %x {axes = array<i64: 0>} : tensor<?xf32> to tensor<?xf32>
  return
}

// -----

func.func @stretch_axes(%x: tensor<2xf32>) {
  // expected-error @below {{needs an axis}}
  %0 = qat.stretch %x {axes = array<i64>} : tensor<2xf32> to tensor<2xf32>
  return
}

// -----

// expected-error @below {{must be a size}}
module attributes {qat.max_size = -1} {
}
