// Functions of upstream ops get quantizers, and then run with upstream's tools alone.

// DEFINE: %{run} = mlir-opt --linalg-fuse-elementwise-ops \
// DEFINE:     --one-shot-bufferize="bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map" \
// DEFINE:     --memref-expand --convert-linalg-to-loops --convert-vector-to-scf --expand-strided-metadata --lower-affine \
// DEFINE:     --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts \
// DEFINE:   | mlir-runner --entry-point-result=void --shared-libs=%llvm_libs/libmlir_c_runner_utils.so

// RUN: split-file %s %t
// RUN: qat-opt %t/layer.mlir --qat-insert-fake-quant=num-bits=4 \
// RUN:     --qat-fold-min-max="stats=%t/stats.json method=minmax" --qat-lower-quantizers \
// RUN:   | %{run} | FileCheck %s --check-prefix=LAYER
// RUN: qat-opt %t/ops.mlir --qat-lower-quantizers | %{run} | FileCheck %s
// RUN: qat-opt %t/ops.mlir --qat-lower-quantizers | FileCheck %s --check-prefix=IR --implicit-check-not=qat.
// IR: cf.assert %{{.*}}, "the range must have min <= max"
// RUN: not qat-opt %t/layer.mlir --qat-insert-fake-quant --qat-lower-quantizers 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OBSERVER
// OBSERVER: error: 'qat.observe' op is no quantizer

//--- layer.mlir
// The input becomes [1, 3, 15], and the columns of the weights [7, -3, 1] and
// [0.5, 3.5, -1]. Their product [13, -4] is rounded to steps of 2.
// LAYER: ( 14, -4 )
func.func @layer(%x: tensor<1x3xf32>) -> tensor<1x2xf32> {
  %w = arith.constant dense<[[7.0, 0.5], [-2.6, 3.5], [1.0, -1.2]]> : tensor<3x2xf32>
  %zero = arith.constant dense<0.0> : tensor<1x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<1x3xf32>, tensor<3x2xf32>)
                     outs(%zero : tensor<1x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}

func.func @main() {
  %x = arith.constant dense<[[1.4, 2.5, 20.0]]> : tensor<1x3xf32>
  %y = call @layer(%x) : (tensor<1x3xf32>) -> tensor<1x2xf32>
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %row = vector.transfer_read %y[%first, %first], %zero : tensor<1x2xf32>, vector<2xf32>
  vector.print %row : vector<2xf32>
  return
}

//--- stats.json
{"version": 1, "tensors": {"arg0/act_quant": {"min": 0, "max": 15}, "linalg.matmul/act_quant": {"min": -16, "max": 14}}}
//--- ops.mlir
!data = tensor<?x?xf32>
!range = tensor<?xf32>

func.func @show(%values: !range) {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %pair = vector.transfer_read %values[%first], %zero : !range, vector<2xf32>
  vector.print %pair : vector<2xf32>
  return
}

func.func @show_first_row(%x: !data) {
  %values = tensor.collapse_shape %x [[0, 1]] : !data into !range
  call @show(%values) : (!range) -> ()
  return
}

func.func @ops(%x: !data, %min: !range, %max: !range, %bits: tensor<i32>) {
  // Rows have steps of 1 and 2.
  // CHECK: ( 3, 255 )
  %q:3 = qat.encode min_combined %x range(%min, %max : !range, !range) as !qat.quint8 {axis = 0 : si64}
      : !data -> tensor<?x?xui8>, !range, !range
  %y = qat.decode min_combined %q#0 range(%q#1, %q#2 : !range, !range) as !qat.quint8 {axis = 0 : si64, fused}
      : tensor<?x?xui8> -> !data
  call @show_first_row(%y) : (!data) -> ()

  // Three steps reach the measured maximum, 300.
  // CHECK-NEXT: ( 0, 300 )
  %z = qat.fake_quant qdq %x bits (%bits : tensor<i32>) : !data -> !data
  call @show_first_row(%z) : (!data) -> ()

  // CHECK-NEXT: ( 2.5, 0 )
  // CHECK-NEXT: ( 0, -1 )
  // CHECK-NEXT: ( 300, 0 )
  %g:3 = qat.fake_quant_grad per_channel %x, %x range(%min, %max : !range, !range) bits 8 {axis = 0 : si64}
      : !data, !data -> !data, !range, !range
  call @show_first_row(%g#0) : (!data) -> ()
  call @show(%g#1) : (!range) -> ()
  call @show(%g#2) : (!range) -> ()
  return
}

func.func @main() {
  %values = arith.constant dense<[[2.5, 300.0], [-1.0, 8.0]]> : tensor<2x2xf32>
  %x = tensor.cast %values : tensor<2x2xf32> to !data
  %zeros = arith.constant dense<0.0> : tensor<2xf32>
  %min = tensor.cast %zeros : tensor<2xf32> to !range
  %tops = arith.constant dense<[255.0, 510.0]> : tensor<2xf32>
  %max = tensor.cast %tops : tensor<2xf32> to !range
  %bits = arith.constant dense<2> : tensor<i32>
  call @ops(%x, %min, %max, %bits) : (!data, !range, !range, tensor<i32>) -> ()
  return
}
