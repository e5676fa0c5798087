// RUN: qat-opt %s --split-input-file --verify-diagnostics | qat-opt --split-input-file | FileCheck %s

// CHECK-LABEL: func @valid
// CHECK: qat.observe "q/observe" debiased %{{.*}} {delay = 100 : i64, symmetric}
// CHECK: qat.observe calibrate %{{.*}} {axis = -1 : si64, channels = 4 : i64}
// CHECK: qat.fold_norm %{{.*}} norm({{.*}}) batch(%{{.*}}) {epsilon = 1.000000e-03 : f32, freeze_delay = 5 : i64}
func.func @valid(%x: tensor<4xf32>) {
  %0:2 = qat.observe "q/observe" debiased %x {delay = 100, symmetric} : tensor<4xf32> -> tensor<f32>
  %1:2 = qat.observe calibrate %x {axis = -1 : si64, channels = 4} : tensor<4xf32> -> tensor<4xf32>
  %2:4 = qat.fold_norm %x norm(%x, %x, %x, %x) batch(%x) {epsilon = 1.0e-3 : f32, freeze_delay = 5}
      : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
      -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<i1>)
  return
}

// -----

func.func @observe_rule_1(%x: tensor<i32>) {
  // expected-error @+1 {{expected a float input, got 'i32'}}
  %0:2 = qat.observe last %x : tensor<i32> -> tensor<f32>
  return
}

// -----

func.func @observe_rule_2(%x: tensor<f32>) {
  // expected-error @+1 {{expected a decay between 0 and 1}}
  %0:2 = qat.observe last %x {decay = 1.0} : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @observe_rule_3(%x: tensor<f32>) {
  // expected-error @+1 {{initial minimum above its initial maximum}}
  %0:2 = qat.observe last %x {initial_min = 7.0 : f32} : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @observe_rule_4(%x: tensor<f32>) {
  // expected-error @+1 {{expected a positive delay, got 0}}
  %0:2 = qat.observe last %x {delay = 0} : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @observe_rule_5(%x: tensor<f32>) {
  // expected-error @+1 {{expected a positive number of channels, with an axis}}
  %0:2 = qat.observe last %x {channels = 3} : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @observe_rule_6(%x: tensor<f32>) {
  // expected-error @+1 {{keeps both bounds in the variable "v"}}
  %0:2 = qat.observe last %x {min_variable = "v", max_variable = "v"} : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @fold_norm_rule_1(%x: tensor<f32>) {
  // expected-error @+1 {{has a negative epsilon}}
  %0:4 = qat.fold_norm %x norm(%x, %x, %x, %x) {epsilon = -1.0 : f32}
      : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>)
      -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<i1>)
  return
}

// -----

func.func @fold_norm_rule_2(%x: tensor<f32>) {
  // expected-error @+1 {{expected a weight axis of -1 or -2, got 0}}
  %0:4 = qat.fold_norm %x norm(%x, %x, %x, %x) {epsilon = 0.0 : f32, weight_axis = 0 : si64}
      : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>)
      -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<i1>)
  return
}

// -----

func.func @fold_norm_rule_3(%x: tensor<f32>) {
  // expected-error @+1 {{expected a freeze delay of at least 0, with a batch}}
  %0:4 = qat.fold_norm %x norm(%x, %x, %x, %x) {epsilon = 0.0 : f32, freeze_delay = 1}
      : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>)
      -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<i1>)
  return
}
