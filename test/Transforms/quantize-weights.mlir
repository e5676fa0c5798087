// RUN: qat-opt %s --qat-quantize-weights=minimum-size=3 --verify-diagnostics | FileCheck %s
// RUN: qat-opt %s --qat-quantize-weights="minimum-size=3 dtype=quint8 mode=MIN_COMBINED" | FileCheck %s --check-prefix=UNSIGNED
// RUN: qat-opt %s --qat-quantize-weights="minimum-size=3 dtype=quint8" 2>&1 | FileCheck %s --check-prefix=NEGATIVE
// RUN: not qat-opt %s --qat-quantize-weights=dtype=qint32 2>&1 | FileCheck %s --check-prefix=DTYPE
// RUN: not qat-opt %s --qat-quantize-weights=mode=fast 2>&1 | FileCheck %s --check-prefix=MODE

// NEGATIVE: warning: left in float: an unsigned type in mode scaled has no negative values
// DTYPE: error: the dtype must be qint8, quint8, qint16 or quint16, not 'qint32'
// MODE: error: the mode must be scaled, min_combined or min_first, not 'fast'

!f = tensor<*xf32>

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !f

  // CHECK: %[[Q:.*]] = qat.node "w/quantized" "Const"() after ["x"] {dtype = !qat.qint8, {{.*}}dense<[-128, 0, 33, 127]>
  // CHECK: %[[MIN:.*]] = qat.node "w/min_range" {{.*}} dense<-6.400000e+01>
  // CHECK: %[[MAX:.*]] = qat.node "w/max_range" {{.*}} dense<6.350000e+01>
  // CHECK: %[[W:.*]] = qat.node "w" "Dequantize"(%[[Q]], %[[MIN]], %[[MAX]]) {{.*}} {T = !qat.qint8, mode = "SCALED"}
  // CHECK: "Mul"(%x, %[[W]])
  // UNSIGNED: "w/quantized" {{.*}}dense<[0, 128, 161, 255]>
  // UNSIGNED: {T = !qat.quint8, mode = "MIN_COMBINED"}
  %w = qat.node "w" "Const"() after ["x"] {dtype = f32, value = dense<[-64.0, 0.0, 16.25, 63.5]> : tensor<4xf32>} : () -> !f
  %y = qat.node "y" "Mul"(%x, %w) {T = f32} : (!f, !f) -> !f

  // CHECK-NOT: Dequantize
  %small = qat.node "small" "Const"() {dtype = f32, value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> !f
  %uniform = qat.node "uniform" "Const"() {dtype = f32, value = dense<1.0> : tensor<4xf32>} : () -> !f
  // expected-warning @+1 {{left in float: its range is not finite}}
  %mask = qat.node "mask" "Const"() {dtype = f32, value = dense<[0.0, 0xFF800000, 0.0]> : tensor<3xf32>} : () -> !f

  %variance = qat.node "variance" "Const"() {dtype = f32, value = dense<[0.001, 1.0, 9.0]> : tensor<3xf32>} : () -> !f
  %sum = qat.node "sum" "AddV2"(%variance, %uniform) {T = f32} : (!f, !f) -> !f
  %root = qat.node "root" "Rsqrt"(%sum) {T = f32} : (!f) -> !f
  %max = qat.node "max" "Const"() {dtype = f32, value = dense<[0.001, 1.0, 9.0]> : tensor<3xf32>} : () -> !f
  %z = qat.node "z" "FakeQuantWithMinMaxVarsPerChannel"(%x, %x, %max) : (!f, !f, !f) -> !f
}
