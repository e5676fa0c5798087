// RUN: qat-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x8xf32>, %levels: tensor<8x3x!quant.uniform<i8:f32, 1.0:3>>, %scales: tensor<2x3xf32>) {
  // expected-error @below {{is not a matrix of signed levels around zero}}
  // expected-error @below {{failed to infer returned types}}
  %0 = qat.block_matmul %x, %levels, %scales {block_size = 4 : i64} : (tensor<2x8xf32>, tensor<8x3x!quant.uniform<i8:f32, 1.0:3>>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %levels: tensor<8x3x!quant.uniform<i8<-7:7>:f32, 1.0>>, %scales: tensor<2x3xf32>) {
  // expected-error @below {{the block size must be from 1 to 8}}
  // expected-error @below {{failed to infer returned types}}
  %0 = qat.block_matmul %x, %levels, %scales {block_size = 0 : i64} : (tensor<2x8xf32>, tensor<8x3x!quant.uniform<i8<-7:7>:f32, 1.0>>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %levels: tensor<8x3x!quant.uniform<i8<-7:7>:f32, 1.0>>, %scales: tensor<2x3xf32>) {
  // expected-error @below {{expected scales of shape [3, 3]}}
  // expected-error @below {{failed to infer returned types}}
  %0 = qat.block_matmul %x, %levels, %scales {block_size = 3 : i64} : (tensor<2x8xf32>, tensor<8x3x!quant.uniform<i8<-7:7>:f32, 1.0>>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x7xf32>, %levels: tensor<8x3x!quant.uniform<i8<-7:7>:f32, 1.0>>, %scales: tensor<2x3xf32>) {
  // expected-error @below {{by 8 rows of weights}}
  // expected-error @below {{failed to infer returned types}}
  %0 = qat.block_matmul %x, %levels, %scales {block_size = 4 : i64} : (tensor<2x7xf32>, tensor<8x3x!quant.uniform<i8<-7:7>:f32, 1.0>>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8x!quant.uniform<u16:f32, 1.0>>, %levels: tensor<8x3x!quant.uniform<i16:f32, 1.0>>, %scales: tensor<2x3xf32>) {
  // expected-error @below {{the sum of a block may not fit 32 bits}}
  // expected-error @below {{failed to infer returned types}}
  %0 = qat.block_matmul %x, %levels, %scales {block_size = 4 : i64} : (tensor<2x8x!quant.uniform<u16:f32, 1.0>>, tensor<8x3x!quant.uniform<i16:f32, 1.0>>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}
