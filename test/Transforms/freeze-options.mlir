// RUN: qat-opt %s --qat-freeze="inputs=features=?x4 consts=flag=true,gain=0.5 outputs=merge" -o %t
// RUN: FileCheck %s < %t
// Freezing again changes nothing.
// RUN: qat-opt %t --qat-freeze | diff - %t

// CHECK: inputs ["features:0"] outputs ["merge:0"]
// CHECK-NEXT: %[[X:.*]] = qat.node "features" "Placeholder"() {dtype = f32, shape = #qat.shape<?x4>}
// CHECK-NEXT: %[[GAIN:.*]] = qat.node "gain" "Const"() {dtype = f32, value = dense<5.000000e-01>
// CHECK-NEXT: %[[Y:.*]] = qat.node "scaled" "Mul"(%[[X]], %[[GAIN]])
// CHECK-NEXT: qat.node "merge" "IdentityN"(%[[Y]], %[[Y]]) {T = [f32, f32]}
// CHECK-NEXT: }

// RUN: not qat-opt %s --qat-freeze="outputs=scalde" 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: output 'scalde' is not a tensor of the graph; did you mean 'scaled'?
// RUN: not qat-opt %s --qat-freeze="inputs=scaled:1" 2>&1 | FileCheck %s --check-prefix=PORT
// PORT: input 'scaled:1' is not a tensor of the graph: the node has 1 outputs
// RUN: not qat-opt %s --qat-freeze="inputs=raw=2x9" 2>&1 | FileCheck %s --check-prefix=SHAPE
// SHAPE: input 'raw' must have the shape ?x8, but was given 2x9
// RUN: not qat-opt %s --qat-freeze="inputs=raw=2by9" 2>&1 | FileCheck %s --check-prefix=SYNTAX
// SYNTAX: '2by9', given for 'raw', is not a shape
// RUN: not qat-opt %s --qat-freeze="inputs=other" 2>&1 | FileCheck %s --check-prefix=DTYPE
// DTYPE: does not state the dtype of input 'other'
// RUN: not qat-opt %s --qat-freeze="inputs=gain consts=gain:0=1" 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: 'gain:0' is given twice
// RUN: not qat-opt %s --qat-freeze="consts=flag=0.5" 2>&1 | FileCheck %s --check-prefix=VALUE
// VALUE: cannot bind 'flag:0' to '0.5', which is no bool
// RUN: not qat-opt %s --qat-freeze="consts=flag" 2>&1 | FileCheck %s --check-prefix=BINDING
// BINDING: 'flag' is not of the form NAME=VALUE
// RUN: not qat-opt %s --qat-freeze="consts=flag=false outputs=scaled" 2>&1 | FileCheck %s --check-prefix=DEAD
// DEAD: output 'scaled:0' lies in a branch that is not taken

qat.graph version 1 producer 27 {
  %raw = qat.node "raw" "Placeholder"() {dtype = f32, shape = #qat.shape<?x8>} : () -> tensor<*xf32>
  %other = qat.node "other" "Custom"(%raw) : (tensor<*xf32>) -> tensor<*x!qat.unknown>
  %features = qat.node "features" "Custom"(%raw) : (tensor<*xf32>) -> tensor<*xf32>
  %flag = qat.node "flag" "Placeholder"() {dtype = i1} : () -> tensor<*xi1>
  %gain = qat.node "gain" "Placeholder"() {dtype = f32} : () -> tensor<*xf32>
  %switch:2 = qat.node "switch" "Switch"(%features, %flag) : (tensor<*xf32>, tensor<*xi1>) -> (tensor<*xf32>, tensor<*xf32>)
  %scaled = qat.node "scaled" "Mul"(%switch#1, %gain) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %merge:2 = qat.node "merge" "Merge"(%switch#0, %scaled) : (tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<*xi32>)
}
