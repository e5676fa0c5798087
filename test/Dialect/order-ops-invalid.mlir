// RUN: qat-opt %s --split-input-file --verify-diagnostics

func.func @scan(%x: tensor<?xf32>) {
  // expected-error @below {{must add or multiply numbers along one of their axes}}
  %0 = qat.scan sub %x {axis = 0} : tensor<?xf32>
  return
}

// -----

func.func @top_k(%x: tensor<2x3xf32>) {
  // expected-error @below {{cannot take 'tensor<2x4xi64>' from 'tensor<2x3xf32>'}}
  %0 = qat.top_k %x : (tensor<2x3xf32>) -> tensor<2x4xi64>
  return
}

// -----

!scores = tensor<1x2x5xf32>
func.func @boxes(%boxes: tensor<1x3x5x4xf32>, %scores: !scores, %n: tensor<i64>, %t: tensor<f32>) {
  // expected-error @below {{which do not fit scores of}}
  %0:2 = qat.suppress %boxes, %scores, %n, %t, %t : (tensor<1x3x5x4xf32>, !scores, tensor<i64>, tensor<f32>, tensor<f32>) -> (tensor<1x2x5xi64>, !scores)
  return
}

// -----

!scores = tensor<1x2x5xf32>
func.func @picks(%boxes: tensor<1x1x5x4xf32>, %scores: !scores, %n: tensor<i64>, %t: tensor<f32>) {
  // expected-error @below {{must give results in the shape of the scores}}
  %0:2 = qat.suppress %boxes, %scores, %n, %t, %t : (tensor<1x1x5x4xf32>, !scores, tensor<i64>, tensor<f32>, tensor<f32>) -> (tensor<1x2x3xi64>, !scores)
  return
}
