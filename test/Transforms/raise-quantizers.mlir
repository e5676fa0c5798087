// RUN: qat-opt %s --qat-raise-quantizers | FileCheck %s
// RUN: qat-opt %s --qat-raise-quantizers=fused-multiply-add | FileCheck %s --check-prefix=FUSED
// RUN: qat-opt %s --qat-raise-quantizers --qat-raise-quantizers | FileCheck %s

!f = tensor<*xf32>
!i = tensor<*xi32>
!q = tensor<*x!qat.quint8>

qat.graph version 1 producer 21 outputs ["kept:0"] {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !f
  %n = qat.node "n" "Placeholder"() {dtype = i32} : () -> !i
  %lo = qat.node "lo" "Const"() {dtype = f32, value = dense<-1.0> : tensor<f32>} : () -> !f
  %hi = qat.node "hi" "Const"() {dtype = f32, value = dense<2.0> : tensor<f32>} : () -> !f

  // Constants that only a raised node read are gone, unless they are named.
  // CHECK: qat.node "hi"
  // CHECK-NEXT: qat.node "kept"
  // CHECK-NEXT: qat.fake_quant
  %unused = qat.node "unused" "Const"() {dtype = f32, value = dense<0.0> : tensor<f32>} : () -> !f
  %four = qat.node "four" "Const"() {dtype = i32, value = dense<4> : tensor<i32>} : () -> !i
  %kept = qat.node "kept" "Const"() {dtype = f32, value = dense<0.0> : tensor<f32>} : () -> !f

  // CHECK-SAME: "args" args %x bits 8 {after = ["lo"], device = "/cpu:0", static_max = dense<6.000000e+00> : tensor<f32>, static_min = dense<-6.000000e+00> : tensor<f32>}
  // FUSED: "args" args {{.*}} fused
  %0 = qat.node "args" "FakeQuantWithMinMaxArgs"(%x) after ["lo"] on "/cpu:0" : (!f) -> !f
  // CHECK: "vars" vars %0 range(%lo, %hi : {{.*}}) bits 4 {narrow_range}
  %1 = qat.node "vars" "FakeQuantWithMinMaxVars"(%0, %lo, %hi) {narrow_range = true, num_bits = 4} : (!f, !f, !f) -> !f
  // CHECK: "channels" per_channel %x range(%x, %x : {{.*}}) bits 8 {axis = -1 : si64}
  %2 = qat.node "channels" "FakeQuantWithMinMaxVarsPerChannel"(%x, %x, %x) : (!f, !f, !f) -> !f

  // CHECK: qat.fake_quant_grad "dargs" args %1, %x bits 8 {static_max = dense<1.000000e+00>
  %3 = qat.node "dargs" "FakeQuantWithMinMaxArgsGradient"(%1, %x) {max = 1.0 : f32} : (!f, !f) -> !f
  // CHECK: :3 = qat.fake_quant_grad "dvars" vars %1, %x range(%lo, %hi
  %4:3 = qat.node "dvars" "FakeQuantWithMinMaxVarsGradient"(%1, %x, %lo, %hi) : (!f, !f, !f, !f) -> (!f, !f, !f)

  // CHECK: "v1" qdq %x bits 8 {signed_input, static_max = dense<3.000000e+00>
  %5 = qat.node "v1" "QuantizeAndDequantize"(%x) {T = f32, input_max = 3.0 : f32, range_given = true} : (!f) -> !f
  // CHECK: "v2" qdq %x bits 8 half_up {axis = 1 : si64} :
  %6 = qat.node "v2" "QuantizeAndDequantizeV2"(%x, %unused, %kept) {T = f32, axis = 1, round_mode = "HALF_UP", signed_input = false} : (!f, !f, !f) -> !f
  // CHECK: "v3" qdq %x range(%lo, %hi : {{.*}}) bits 4 {signed_input, version = 3 : i32}
  %7 = qat.node "v3" "QuantizeAndDequantizeV3"(%x, %lo, %hi, %four) {T = f32} : (!f, !f, !f, !i) -> !f
  // CHECK: "fed" qdq %x range({{.*}}) bits (%n : tensor<*xi32>)
  %8 = qat.node "fed" "QuantizeAndDequantizeV3"(%x, %lo, %hi, %n) {T = f32} : (!f, !f, !f, !i) -> !f
  // CHECK: "v4" qdq %x bits 8 {signed_input, version = 4 : i32}
  %9 = qat.node "v4" "QuantizeAndDequantizeV4"(%x, %lo, %hi) {T = f32} : (!f, !f, !f) -> !f

  // CHECK: %[[Q:.*]], %[[MIN:.*]], %[[MAX:.*]] = qat.encode "q" scaled %x range(%lo, %hi : {{.*}}) as !qat.quint8 half_even {minimum_range = 0.000000e+00 : f32}
  %10:3 = qat.node "q" "QuantizeV2"(%x, %lo, %hi) {T = !qat.quint8, axis = -2, ensure_minimum_range = 0.0 : f32, mode = "SCALED", round_mode = "HALF_TO_EVEN"} : (!f, !f, !f) -> (!q, !f, !f)
  // CHECK: qat.decode "d" min_combined %[[Q]] range(%[[MIN]], %[[MAX]] : {{.*}}) as !qat.quint8 : {{.*}} -> tensor<*xbf16>
  // FUSED: "d" min_combined {{.*}} {fused}
  %11 = qat.node "d" "Dequantize"(%10#0, %10#1, %10#2) {T = !qat.quint8, dtype = bf16} : (!q, !f, !f) -> tensor<*xbf16>
}
