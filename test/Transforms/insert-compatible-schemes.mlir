// RUN: qat-opt %s --qat-insert-fake-quant="scheme=inputs num-bits=63" | FileCheck %s --check-prefix=INPUTS
// RUN: qat-opt %s --qat-insert-fake-quant="scheme=layers freeze-bn-delay=7" 2>%t.log | FileCheck %s --check-prefix=LAYERS
// RUN: FileCheck %s --check-prefix=REPORT < %t.log
// RUN: qat-opt %s --qat-fold-batch-norm=mode=train --qat-insert-fake-quant=scheme=layers > %t.steps
// RUN: qat-opt %s --qat-insert-fake-quant=scheme=layers | diff - %t.steps
// RUN: qat-opt %t.steps --qat-insert-fake-quant=scheme=layers | diff - %t.steps

// INPUTS: qat.observe "x/observe" average %x {max_variable = "x/Max/Variable", min_variable = "x/Min/Variable"}
// INPUTS: qat.fake_quant "x/QuantizeAndDequantizeV2" qdq {{.*}} bits 61 {signed_input}
// INPUTS: qat.node "a/Relu6/InputMax" "Const"() {{.*}}dense<6.000000e+00>
// INPUTS: qat.fake_quant "a/Relu6/QuantizeAndDequantizeV2" qdq {{.*}} bits 62 :

// LAYERS: %[[FOLDED:.*]], %[[CORRECTION:.*]], %[[BIAS:.*]], %{{.*}} = qat.fold_norm "a/BatchNorm_Fold" {{.*}} batch({{.*}}) {{.*}}freeze_delay = 7
// LAYERS: qat.observe "a/weights_quant/observe" last %[[FOLDED]]
// LAYERS: %[[W:.*]] = qat.fake_quant "a/weights_quant/FakeQuantWithMinMaxVars" {{.*}} {narrow_range}
// LAYERS: %[[Y:.*]] = qat.node "a/Conv2D_Fold" "Conv2D"(%x, %[[W]])
// LAYERS: %[[SCALED:.*]] = qat.node "a/post_conv_mul" "Mul"(%[[Y]], %[[CORRECTION]])
// LAYERS: qat.node "a/add_fold" "Add"(%[[SCALED]], %[[BIAS]])
// LAYERS: qat.observe "a/act_quant/observe" debiased {{.*}}initial_min = 0.000000e+00

// REPORT: remark: batch norm is not folded: no variables average its batch statistics
// REPORT: remark: batch norm is not folded: it does not directly follow a layer
// REPORT: remark: stays in float: scheme 'layers' covers

!f = tensor<*xf32>
!ref = tensor<*x!qat.ref<f32>>

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !f
  %v = qat.node "w" "VariableV2"() {dtype = f32} : () -> !ref
  %w = qat.node "w/read" "Identity"(%v) : (!ref) -> !f
  %p = qat.node "p" "Const"() {dtype = f32, value = dense<1.0> : tensor<2xf32>} : () -> !f
  %mean = qat.node "mean" "VariableV2"() {dtype = f32} : () -> !ref
  %variance = qat.node "variance" "VariableV2"() {dtype = f32} : () -> !ref

  %a = qat.node "a/Conv2D" "Conv2D"(%x, %w) {T = f32} : (!f, !f) -> !f
  %n:3 = qat.node "a/norm" "FusedBatchNorm"(%a, %p, %p, %p, %p) : (!f, !f, !f, !f, !f) -> (!f, !f, !f)
  %0 = qat.node "a/update_mean" "Assign"(%mean, %n#1) : (!ref, !f) -> !ref
  %1 = qat.node "a/update_variance" "Assign"(%variance, %n#2) : (!ref, !f) -> !ref
  %y = qat.node "a/Relu6" "Relu6"(%n#0) : (!f) -> !f

  %b = qat.node "b/Conv2D" "Conv2D"(%y, %p) {T = f32} : (!f, !f) -> !f
  %m:3 = qat.node "b/norm" "FusedBatchNorm"(%b, %p, %p, %p, %p) : (!f, !f, !f, !f, !f) -> (!f, !f, !f)
  %k:3 = qat.node "c/norm" "FusedBatchNorm"(%m#0, %p, %p, %p, %p) : (!f, !f, !f, !f, !f) -> (!f, !f, !f)
  %z = qat.node "z" "Relu"(%k#0) : (!f) -> !f
}
