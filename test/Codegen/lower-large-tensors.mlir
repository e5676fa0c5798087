// RUN: qat-opt %s --qat-lower-to-affine="target=x86_64-linux-gnu cpu=haswell" --split-input-file | FileCheck %s

// CHECK-LABEL: func.func private @beyond_the_cache.
// CHECK: memref.prefetch
// CHECK: vector.store {{.*}} {alignment = 32 : i64, nontemporal = true}
// CHECK: llvm.x86.sse.sfence
func.func @beyond_the_cache(%x: tensor<8000000xi8>) -> tensor<8000000xf32> {
  %y = qat.cast %x : tensor<8000000xi8> to tensor<8000000xf32>
  return %y : tensor<8000000xf32>
}

// -----

// CHECK-LABEL: func.func private @within_the_cache.
// CHECK-NOT: {{prefetch|nontemporal|sfence}}
// CHECK: return
func.func @within_the_cache(%x: tensor<80000xi8>) -> tensor<80000xf32> {
  %y = qat.cast %x : tensor<80000xi8> to tensor<80000xf32>
  return %y : tensor<80000xf32>
}

// -----

// Both ends come from one pass, whose parts threads merge.
// CHECK-NOT: @range.reduce
// CHECK: memref.atomic_rmw minimumf
// CHECK: memref.atomic_rmw maximumf
// CHECK-NOT: @range.reduce
func.func @range(%x: tensor<1000000x3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %max = qat.reduce max %x {axes = array<i64: 0>} : (tensor<1000000x3xf32>) -> tensor<3xf32>
  %min = qat.reduce min %x {axes = array<i64: 0>} : (tensor<1000000x3xf32>) -> tensor<3xf32>
  return %min, %max : tensor<3xf32>, tensor<3xf32>
}
