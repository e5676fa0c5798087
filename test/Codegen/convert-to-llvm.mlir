// RUN: qat-opt %s --qat-lower-to-affine=target=wasm32-wasi --qat-emit-c-api --qat-lower-to-llvm | FileCheck %s -DSIZE=i32
// RUN: qat-opt %s --qat-lower-to-affine=target=riscv64 --qat-emit-c-api --qat-lower-to-llvm | FileCheck %s -DSIZE=i64
// RUN: echo "func.func private @f(index)" | qat-opt --qat-convert-to-llvm | FileCheck %s --check-prefix=PLAIN

// PLAIN: llvm.func @f(i64)

// CHECK: llvm.func {{.*}}@qat.model(%{{[a-z0-9]+}}: [[SIZE]],
// CHECK: llvm.func @model_workspace_size(%{{.*}}: !llvm.ptr) -> [[SIZE]]
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = qat.unary neg %x : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
