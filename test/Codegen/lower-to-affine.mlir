// RUN: qat-opt %s --split-input-file --qat-lower-to-affine="target=x86_64 cpu=haswell" | FileCheck %s
// RUN: qat-opt %s --split-input-file --qat-lower-to-affine="vectorize=false" \
// RUN:   | FileCheck %s --check-prefix=SCALAR --implicit-check-not=vector

// SCALAR: affine.for

// CHECK-LABEL: func private @quantize.quantize0
// CHECK: affine.for
// CHECK: vector.load {{.*}} vector<32xf32>
// CHECK: llvm.x86.avx.cvt.ps2dq.256
// CHECK: vector.store {{.*}} vector<32xi8>
!q = !quant.uniform<u8:f32, 0.5:3>
func.func @quantize(%x: tensor<1000xf32>) -> tensor<1000x!q> {
  %0 = qat.quantize %x : tensor<1000xf32> to tensor<1000x!q>
  return %0 : tensor<1000x!q>
}

// -----

// CHECK-LABEL: func private @dequantize.dequantize0
// CHECK: affine.for
// CHECK: vector.load {{.*}} vector<32xi8>
// CHECK: vector.store {{.*}} vector<32xf32>
!q = !quant.uniform<u8:f32, 0.5:3>
func.func @dequantize(%x: tensor<?x!q>) -> tensor<?xf32> {
  %0 = qat.dequantize %x : tensor<?x!q> to tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// The range arrives at run time. The data passes through one loop.

// CHECK-LABEL: func private @fake_quant.
// CHECK: affine.for
// CHECK: vector.load {{.*}} vector<32xf32>
// CHECK: math.floor {{.*}} vector<32xf32>
// CHECK: vector.store {{.*}} vector<32xf32>
func.func @fake_quant(%x: tensor<1000xf32>, %min: tensor<f32>, %max: tensor<f32>) -> tensor<1000xf32> {
  %0 = qat.fake_quant vars %x range(%min, %max : tensor<f32>, tensor<f32>) bits 8 : tensor<1000xf32> -> tensor<1000xf32>
  return %0 : tensor<1000xf32>
}

// -----

// The requantization joins the product, so nothing needs the arena.

// CHECK-LABEL: func private @matmul.matmul
// CHECK: affine.for {{.*}} iter_args({{.*}}) -> (vector<8xi32>,
// CHECK: llvm.x86.avx2.pmadd.wd
// CHECK: vector.store {{.*}}xi8>
// CHECK-NOT: func private
// CHECK: func @matmul({{.*}}arena_bytes = 0
!x = !quant.uniform<u8:f32, 0.5:3>
!w = !quant.uniform<i8:f32, 0.5>
func.func @matmul(%x: tensor<12x64x!x>) -> tensor<12x32x!x> {
  %w = qat.constant dense<100> : tensor<64x32xi8> as tensor<64x32x!w>
  %m = qat.constant dense<0.01> : tensor<f32>
  %0 = qat.matmul %x, %w : (tensor<12x64x!x>, tensor<64x32x!w>) -> tensor<12x32xi32>
  %1 = qat.requantize(%0) times(%m) plus %m within [0, 255] : (tensor<12x32xi32>), (tensor<f32>), tensor<f32> -> tensor<12x32x!x>
  return %1 : tensor<12x32x!x>
}

// -----

// Four-bit weights are stored two to a byte (3 * 3 * 8 * 16 / 2 bytes, and 256
// of padding), and take the 16-bit sums.

// CHECK: memref.global {{.*}} @conv.constant0 : memref<832xi8>
// CHECK-LABEL: func private @conv.conv2d
// CHECK: affine.for {{.*}} iter_args({{.*}}) -> (vector<16xi16>,
// CHECK: llvm.x86.avx2.pmadd.ub.sw
!x = !quant.uniform<u8:f32, 0.5:3>
!w = !quant.uniform<i8<-7:7>:f32, 0.5>
func.func @conv(%x: tensor<1x9x9x8x!x>) -> tensor<1x9x9x16xi32> {
  %w = qat.constant dense<7> : tensor<3x3x8x16xi8> as tensor<3x3x8x16x!w>
  %0 = qat.conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x9x9x8x!x>, tensor<3x3x8x16x!w>) -> tensor<1x9x9x16xi32>
  return %0 : tensor<1x9x9x16xi32>
}

// -----

// CHECK-LABEL: func private @depthwise.depthwise_conv2d
// CHECK: affine.for {{.*}} iter_args({{.*}}) -> (vector<8xi32>,
// CHECK: llvm.x86.avx2.pmadd.wd
!x = !quant.uniform<u8:f32, 0.5:3>
!w = !quant.uniform<i8:f32, 0.5>
func.func @depthwise(%x: tensor<1x9x9x32x!x>) -> tensor<1x9x9x32xi32> {
  %w = qat.constant dense<7> : tensor<3x3x32x1xi8> as tensor<3x3x32x1x!w>
  %0 = qat.depthwise_conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x9x9x32x!x>, tensor<3x3x32x1x!w>) -> tensor<1x9x9x32xi32>
  return %0 : tensor<1x9x9x32xi32>
}

// -----

// Samples are independent, so one is compiled and the batch is a loop. Of the
// three intermediate tensors of 256 bytes, two are live at a time.

// CHECK-LABEL: func private @batch.matmul
// CHECK: llvm.intr.fma({{.*}}) -> vector<8xf32>
// CHECK-LABEL: func private @batch.sample
// CHECK-LABEL: func @batch({{.*}}arena_bytes = 512
// CHECK: affine.for
// CHECK: call @batch.sample
!rows = tensor<?x64xf32>
func.func @batch(%x: !rows) -> !rows {
  %w = qat.constant dense<0.5> : tensor<64x64xf32>
  %0 = qat.matmul %x, %w : (!rows, tensor<64x64xf32>) -> !rows
  %1 = qat.matmul %0, %w : (!rows, tensor<64x64xf32>) -> !rows
  %2 = qat.matmul %1, %w : (!rows, tensor<64x64xf32>) -> !rows
  %3 = qat.matmul %2, %w : (!rows, tensor<64x64xf32>) -> !rows
  return %3 : !rows
}
