// RUN: qat-opt %s --split-input-file --qat-lower-to-affine="target=x86_64 cpu=haswell" | FileCheck %s

// Only a quarter of the first layer is read, so the arena holds 4x4x16 floats.

// CHECK-LABEL: func @all_strided({{.*}}live_bytes = 1024
func.func @all_strided(%x: tensor<1x8x8x16xf32>, %w: tensor<3x3x16x16xf32>, %v: tensor<1x1x16x16xf32>) -> tensor<1x4x4x16xf32> {
  %0 = qat.conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x8x8x16xf32>, tensor<3x3x16x16xf32>) -> tensor<1x8x8x16xf32>
  %1 = qat.unary abs %0 : (tensor<1x8x8x16xf32>) -> tensor<1x8x8x16xf32>
  %2 = qat.conv2d %1, %v {strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>} : (tensor<1x8x8x16xf32>, tensor<1x1x16x16xf32>) -> tensor<1x4x4x16xf32>
  return %2 : tensor<1x4x4x16xf32>
}

// -----

// A window of several taps reads every pixel.

// CHECK-LABEL: func @all_read({{.*}}live_bytes = 4096
func.func @all_read(%x: tensor<1x8x8x16xf32>, %w: tensor<3x3x16x16xf32>) -> tensor<1x4x4x16xf32> {
  %0 = qat.conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x8x8x16xf32>, tensor<3x3x16x16xf32>) -> tensor<1x8x8x16xf32>
  %1 = qat.conv2d %0, %w {strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>} : (tensor<1x8x8x16xf32>, tensor<3x3x16x16xf32>) -> tensor<1x4x4x16xf32>
  return %1 : tensor<1x4x4x16xf32>
}
