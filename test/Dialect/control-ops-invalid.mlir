// RUN: qat-opt %s --split-input-file --verify-diagnostics

func.func @axis(%x: tensor<4xf32>, %i: tensor<i32>, %u: tensor<f32>) {
  // expected-error @below {{has no axis 1}}
  %0 = qat.scatter %x[%i] with %u {axis = 1} : tensor<4xf32>, tensor<i32>, tensor<f32>
  return
}

// -----

func.func @updates(%x: tensor<4x2xf32>, %i: tensor<i32>, %u: tensor<3xf32>) {
  // expected-error @below {{cannot put 'tensor<3xf32>' into 'tensor<4x2xf32>'}}
  %0 = qat.scatter %x[%i] with %u {axis = 0} : tensor<4x2xf32>, tensor<i32>, tensor<3xf32>
  return
}

// -----

// expected-error @below {{'qat.state' must list constants with the types of the last arguments}}
func.func @state(%x: tensor<2xf32>) -> tensor<2xf32> attributes {qat.state = [dense<0.0> : tensor<3xf32>]} {
  return %x : tensor<2xf32>
}
