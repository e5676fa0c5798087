// RUN: qat-opt %s --split-input-file --qat-lower-to-affine="target=x86_64 cpu=cascadelake" | FileCheck %s

// With nothing to pad or widen, the image is read in place.

// CHECK-LABEL: func private @in_place.conv2d
// CHECK-NOT: memref.alloca
// CHECK: llvm.x86.avx512.vpdpbusd.512
!x = !quant.uniform<u8:f32, 0.5:3>
!w = !quant.uniform<i8:f32, 0.5>
func.func @in_place(%x: tensor<1x8x14x16x!x>) -> tensor<1x6x12x64xi32> {
  %w = qat.constant dense<100> : tensor<3x3x16x64xi8> as tensor<3x3x16x64x!w>
  %0 = qat.conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0, 0, 0>} : (tensor<1x8x14x16x!x>, tensor<3x3x16x64x!w>) -> tensor<1x6x12x64xi32>
  return %0 : tensor<1x6x12x64xi32>
}
