// RUN: qat-opt %s --split-input-file --qat-widen-half-precision | FileCheck %s

// The input and the output keep their names and types.
// CHECK-LABEL: qat.graph
// CHECK: %[[X:.*]] = qat.node "x" "Placeholder"() {dtype = f16}
// CHECK: %[[WIDE:.*]] = qat.node "x/cast" "Cast"(%[[X]]) {DstT = f32, SrcT = f16}
// CHECK: "w" "Const"() {dtype = f32, value = dense<{{.*}}1.500000e+00{{.*}}> : tensor<2x1xf32>}
// CHECK: %[[PRODUCT:.*]] = qat.node "y/{{.*}}" "MatMul"(%[[WIDE]], %{{.*}}) {T = f32}
// CHECK: qat.node "y" "Cast"(%[[PRODUCT]]) {DstT = f16, SrcT = f32}
!t = tensor<*xf16>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f16} : () -> !t
  %w = qat.node "w" "Const"() {dtype = f16, value = dense<[[1.5], [2.0]]> : tensor<2x1xf16>} : () -> !t
  %y = qat.node "y" "MatMul"(%x, %w) {T = f16} : (!t, !t) -> !t
}

// -----

// Half precision with no layer in it is the model's own business.
// CHECK-LABEL: qat.graph
// CHECK-NOT: f32
!t = tensor<*xbf16>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = bf16} : () -> !t
  %y = qat.node "y" "Tanh"(%x) {T = bf16} : (!t) -> !t
}
