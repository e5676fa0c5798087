// RUN: qat-opt %s -o %t.mlir
// RUN: FileCheck %s < %t.mlir

// A file that starts with an alias is still told from a GraphDef in text.
// RUN: qat compile %t.mlir -o %t.o

// CHECK-DAG: !q = !quant.uniform<u8:f32, 5.000000e-01:3>
// CHECK-DAG: !q_axis = !quant.uniform<i8:f32:1, {5.000000e-01,2.500000e-01}>
// CHECK-DAG: #values = dense<{{\[}}[1, 2], [3, 4], [5, 6], [7, 8], [9, 10]]>
// CHECK: func @layer(%arg0: tensor<1x5x!q>)
// CHECK-NEXT: qat.constant #values {{.*}} tensor<5x2x!q_axis>
// CHECK-NEXT: qat.constant dense<[1, 2]>
!in = !quant.uniform<u8:f32, 0.5:3>
!weights = !quant.uniform<i8:f32:1, {0.5, 0.25}>
func.func @layer(%x: tensor<1x5x!in>) -> tensor<1x2xi32> {
  %w = "qat.constant"() {value = dense<[[1, 2], [3, 4], [5, 6], [7, 8], [9, 10]]> : tensor<5x2xi8>} : () -> tensor<5x2x!weights>
  %b = qat.constant dense<[1, 2]> : tensor<2xi32>
  %0 = qat.matmul %x, %w : (tensor<1x5x!in>, tensor<5x2x!weights>) -> tensor<1x2xi32>
  %1 = qat.binary add %0, %b : (tensor<1x2xi32>, tensor<2xi32>) -> tensor<1x2xi32>
  return %1 : tensor<1x2xi32>
}
