// RUN: qat-opt %s --qat-insert-fake-quant | FileCheck %s

// A node with too few operands is no part of the model, which ends before it.
// CHECK: qat.node "layer/unquantized" "MatMul"
// CHECK: %[[Q:.*]] = qat.fake_quant "layer"
// CHECK-NEXT: qat.node "broken" "Mul"(%[[Q]])
// CHECK-NOT: qat.fake_quant
!f = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !f
  %w = qat.node "w" "VariableV2"() {dtype = f32} : () -> tensor<*x!qat.ref<f32>>
  %y = qat.node "layer" "MatMul"(%x, %w) {T = f32} : (!f, tensor<*x!qat.ref<f32>>) -> !f
  %z = qat.node "broken" "Mul"(%y) {T = f32} : (!f) -> !f
}
