// qat-translate reads and writes large tensors exactly as upstream's parser and printer do.

// RUN: qat-opt %s -o %t.upstream.mlir
// RUN: qat-translate --import-graphdef %t.upstream.mlir -o %t.ours.mlir
// RUN: diff %t.upstream.mlir %t.ours.mlir
// RUN: FileCheck %s < %t.ours.mlir

// Any other layout of the section is left to upstream's parser.
// RUN: qat-translate --import-graphdef %s | diff %t.upstream.mlir -

// RUN: sed 's/9aBcDeF0/9aBcDeG0/I' %t.upstream.mlir | not qat-translate --import-graphdef 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: error: {{.*}}expected hex string blob

// CHECK: first: "0x04000000123456789ABCDEF0",
// CHECK-NEXT: second: "0x04000000FF00807F"
func.func @main() -> (tensor<2xi32>, tensor<1xf32>) {
  %0 = qat.constant dense_resource<first> : tensor<2xi32>
  %1 = qat.constant dense_resource<second> : tensor<1xf32>
  return %0, %1 : tensor<2xi32>, tensor<1xf32>
}

{-# dialect_resources: { builtin: { first: "0x04000000123456789abcdef0", second: "0x04000000ff00807f" } } #-}
