// RUN: split-file %s %t
// RUN: qat-opt %t/model.mlir --qat-insert-fake-quant -o %t/observed.mlir
// RUN: qat-opt %t/observed.mlir --qat-fold-min-max 2>&1 | FileCheck %s --check-prefix=WEIGHTS
// WEIGHTS: warning: the range of 'x' and of 3 more tensors needs statistics or a checkpoint
// WEIGHTS: qat.fake_quant "a/weights_quant" per_channel %w bits 8
// WEIGHTS-SAME: static_max = dense<[3.000000e+00, 1.000000e-10]>
// WEIGHTS-SAME: static_min = dense<[-3.000000e+00, -1.000000e-10]>

// Shards merge, ranges come to hold zero, and what is only concatenated takes
// the range of the whole.
// RUN: qat-opt %t/observed.mlir --qat-fold-min-max="stats=%t/one.json,%t/two.json" \
// RUN:   | FileCheck %s --check-prefix=STATS --implicit-check-not=qat.observe
// STATS: "x/act_quant" {{.*}}static_max = dense<4.0{{.*}} static_min = dense<0.0
// STATS: qat.fake_quant "a" {{.*}}static_max = dense<9.0{{.*}} static_min = dense<-2.0
// STATS: qat.fake_quant "tanh" {{.*}}static_max = dense<9.0{{.*}} static_min = dense<-2.0
// STATS: qat.fake_quant "y" {{.*}}static_max = dense<9.0{{.*}} static_min = dense<-2.0

// The histogram has 989 values in [0, 1), 10 in [1, 2) and one in [99, 100).
// RUN: qat-opt %t/observed.mlir --qat-fold-min-max="stats=%t/full.json method=minmax" | FileCheck %s -DMAX=9.95 --check-prefix=METHOD
// RUN: qat-opt %t/observed.mlir --qat-fold-min-max="stats=%t/full.json method=average" | FileCheck %s -DMAX=7.0 --check-prefix=METHOD
// RUN: qat-opt %t/observed.mlir --qat-fold-min-max="stats=%t/full.json method=percentile percentile=99.5" \
// RUN:   | FileCheck %s -DMAX=2.0 --check-prefix=METHOD
// METHOD: "x/act_quant" {{.*}}static_max = dense<[[MAX]]

// RUN: qat-opt %t/computed.mlir --qat-fold-min-max | FileCheck %s --check-prefix=COMPUTED
// COMPUTED-NOT: "Max"
// COMPUTED: static_max = dense<5.0{{.*}} static_min = dense<-1.0

// RUN: not qat-opt %t/observed.mlir --qat-fold-min-max=stats=%t/two.json 2>&1 | FileCheck %s --check-prefix=MISSING
// MISSING: error: found no range for 'a' in the statistics
// RUN: not qat-opt %t/observed.mlir --qat-fold-min-max=stats=%t/zeros.json 2>&1 | FileCheck %s --check-prefix=ZEROS
// ZEROS: error: the statistics of 'x' hold only zeros, so its range is not known
// RUN: not qat-opt %t/observed.mlir --qat-fold-min-max=stats=%t/reversed.json 2>&1 | FileCheck %s --check-prefix=REVERSED
// REVERSED: reversed.json: expected a finite range with min <= max at statistics.tensors.x
// RUN: not qat-opt %t/observed.mlir --qat-fold-min-max=stats=%t/future.json 2>&1 | FileCheck %s --check-prefix=FUTURE
// FUTURE: future.json: expected version 1
// RUN: not qat-opt %t/observed.mlir --qat-fold-min-max=method=best 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: unknown method 'best'
// RUN: not qat-opt %t/observed.mlir --qat-fold-min-max=percentile=101 2>&1 | FileCheck %s --check-prefix=PERCENTILE
// PERCENTILE: error: the percentile must be above 50 and at most 100
// RUN: sed 's/-3.000000e+00/0x7FC00000/' %t/observed.mlir | not qat-opt --qat-fold-min-max 2>&1 | FileCheck %s --check-prefix=NAN
// NAN: error: the weights hold NaN or infinity

//--- model.mlir
!t = tensor<*xf32>
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> !t
  %w = qat.node "w" "Const"() {value = dense<[[1.0, 0.0], [-3.0, 0.0]]> : tensor<2x2xf32>} : () -> !t
  %a = qat.node "a" "MatMul"(%x, %w) : (!t, !t) -> !t
  %tanh = qat.node "tanh" "Tanh"(%x) : (!t) -> !t
  %axis = qat.node "axis" "Const"() {value = dense<1> : tensor<i32>} : () -> tensor<*xi32>
  %y = qat.node "y" "ConcatV2"(%a, %tanh, %axis) : (!t, !t, tensor<*xi32>) -> !t
}
//--- computed.mlir
!t = tensor<*xf32>
qat.graph version 1 {
  %w = qat.node "w" "Const"() {value = dense<[-1.0, 5.0]> : tensor<2xf32>} : () -> !t
  %axis = qat.node "axis" "Const"() {value = dense<0> : tensor<i32>} : () -> tensor<*xi32>
  %min = qat.node "min" "Min"(%w, %axis) : (!t, tensor<*xi32>) -> !t
  %max = qat.node "max" "Max"(%w, %axis) : (!t, tensor<*xi32>) -> !t
  %q = qat.fake_quant "q" vars %w range(%min, %max : !t, !t) bits 8 : !t -> !t
}
//--- one.json
{"version": 1, "tensors": {"x": {"min": 1, "max": 2}, "y": {"min": -2, "max": 9}}}
//--- two.json
{"version": 1, "tensors": {"x:0": {"min": 3, "max": 4}}}
//--- full.json
{"version": 1, "samples": 10, "tensors": {
  "y": {"min": -2, "max": 9},
  "x": {"min": 0.1, "max": 99.5, "average_min": 0.2, "average_max": 7, "batches": 2, "non_finite": 0,
        "histogram": {"exponent": 0, "first": 0, "zeros": 0, "counts": [989, 10,
          0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
          0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
          0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]}}}}
//--- reversed.json
{"version": 1, "tensors": {"x": {"min": 2, "max": 1}}}
//--- future.json
{"version": 2, "tensors": {}}
//--- zeros.json
{"version": 1, "tensors": {"x": {"min": 0, "max": 0}}}
