// RUN: qat-opt %s --split-input-file --qat-expand-to-tf --qat-freeze | FileCheck %s

// The stored range stays; its updates, the delay and the run counter go. The
// output's name comes to give the quantized value.
// CHECK-LABEL: qat.graph {{.*}} outputs ["logits:0"]
// CHECK-NEXT: qat.node "x" "Placeholder"
// CHECK-NEXT: %[[FLOAT:.*]] = qat.node "logits/unquantized" "Relu"
// CHECK-NEXT: %[[MIN:.*]] = qat.node "q/min" "VariableV2"
// CHECK-NEXT: %[[MAX:.*]] = qat.node "q/max" "VariableV2"
// CHECK-NEXT: %[[Q:.*]] = qat.node "q/quantizer" "FakeQuantWithMinMaxVars"(%[[FLOAT]], %[[MIN]], %[[MAX]])
// CHECK-NEXT: qat.node "logits" "Identity"(%[[Q]])
// CHECK-NOT: qat.node
qat.graph version 1 outputs ["logits"] {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> tensor<*xf32>
  %y = qat.node "logits" "Relu"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  %min, %max = qat.observe "q/observe" debiased %y {delay = 3} : tensor<*xf32> -> tensor<f32>
  %q = qat.fake_quant "q/quantizer" vars %y range(%min, %max : tensor<f32>, tensor<f32>) bits 8 : tensor<*xf32> -> tensor<*xf32>
}

// -----

// A fold takes its moving statistics: the weights are 3 * 4 / sqrt(4), and the
// bias is 1 - 5 * 4 / sqrt(4).
// CHECK-LABEL: qat.graph {{.*}} outputs ["weights:0", "bias:0", "correction:0"]
// CHECK-NOT: Mean
// CHECK: "weights" "Const"{{.*}}dense<6.000000e+00>
// CHECK-NEXT: "bias" "Const"{{.*}}dense<-9.000000e+00>
// CHECK-NEXT: "correction" "Const"{{.*}}dense<1.000000e+00>
!f = tensor<*xf32>
qat.graph version 1 outputs ["weights", "bias", "correction"] {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !f
  %one = qat.node "one" "Const"() {dtype = f32, value = dense<1.0> : tensor<1xf32>} : () -> !f
  %three = qat.node "three" "Const"() {dtype = f32, value = dense<3.0> : tensor<1xf32>} : () -> !f
  %four = qat.node "four" "Const"() {dtype = f32, value = dense<4.0> : tensor<1xf32>} : () -> !f
  %five = qat.node "five" "Const"() {dtype = f32, value = dense<5.0> : tensor<1xf32>} : () -> !f
  %fold:4 = qat.fold_norm "fold" %three norm(%four, %one, %five, %four) batch(%x)
      {epsilon = 0.0 : f32, freeze_delay = 9} : (!f, !f, !f, !f, !f, !f) -> (!f, !f, !f, tensor<*xi1>)
  %weights = qat.node "weights" "Identity"(%fold#0) : (!f) -> !f
  %bias = qat.node "bias" "Identity"(%fold#2) : (!f) -> !f
  %correction = qat.node "correction" "Identity"(%fold#1) : (!f) -> !f
}
