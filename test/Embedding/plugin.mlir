// UNSUPPORTED: sanitize
// RUN: mlir-opt %s --load-dialect-plugin=%build/lib/QatPlugin.so \
// RUN:   --load-pass-plugin=%build/lib/QatPlugin.so \
// RUN:   --pass-pipeline='builtin.module(qat-raise-quantizers,qat-convert-to-func)' \
// RUN:   | FileCheck %s

// CHECK: func.func @main(%[[X:.*]]: tensor<4xf32>
// CHECK: qat.fake_quant args %[[X]] bits 4
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32, shape = #qat.shape<4>} : () -> tensor<*xf32>
  %y = qat.node "y" "FakeQuantWithMinMaxArgs"(%x) {num_bits = 4} : (tensor<*xf32>) -> tensor<*xf32>
}
