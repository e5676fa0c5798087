// RUN: qat-opt %s --qat-lower-to-affine --qat-emit-c-api=prefix=old --qat-lower-to-llvm -o %t
// RUN: qat-opt %t --qat-rename-api=prefix=new | FileCheck %s --implicit-check-not=@old_
// RUN: not qat-opt %t --qat-rename-api=prefix=sem 2>&1 | FileCheck %s --check-prefix=CLASH
// RUN: not qat-opt %t --qat-rename-api=prefix=a-b 2>&1 | FileCheck %s --check-prefix=NAME
// RUN: not qat-opt %s --qat-rename-api 2>&1 | FileCheck %s --check-prefix=EARLY

// CHECK: llvm.func @new_run
// CLASH: the prefix 'sem' clashes with the symbol 'sem_destroy'
// NAME: the prefix 'a-b' is not a C identifier
// EARLY: the code has no C API
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = qat.unary neg %x : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
