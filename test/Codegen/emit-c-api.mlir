// RUN: qat-opt %s --qat-lower-to-affine --qat-emit-c-api=prefix=net | FileCheck %s
// RUN: not qat-opt %s --qat-emit-c-api 2>&1 | FileCheck %s --check-prefix=UNLOWERED
// RUN: not qat-opt %s --qat-lower-to-affine --qat-emit-c-api=prefix=a-b 2>&1 | FileCheck %s --check-prefix=NAME
// RUN: not qat-opt %s --qat-lower-to-affine --qat-emit-c-api=prefix=sem 2>&1 | FileCheck %s --check-prefix=CLASH
// RUN: qat-opt %s --qat-lower-to-affine --qat-emit-c-api | not qat-opt --qat-emit-c-api 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TWICE

// CHECK-DAG: func.func private @qat.model(
// CHECK-DAG: func.func @net_create(
// CHECK-DAG: func.func @net_destroy(
// CHECK-DAG: func.func @net_workspace_size(
// CHECK-DAG: func.func @net_output_shape(
// CHECK-DAG: func.func @net_run(
// CHECK-DAG: func.func @net_error(
// CHECK-DAG: func.func @net_describe(

// UNLOWERED: error: expected one lowered function, found 0
// NAME: error: the prefix 'a-b' is not a C identifier
// CLASH: error: the prefix 'sem' clashes with the symbol 'sem_destroy'
// TWICE: error: expected what qat-lower-to-affine gives

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = qat.unary neg %x : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
