// RUN: qat-opt %s --split-input-file --verify-diagnostics --qat-expand-to-tf | FileCheck %s

// CHECK-LABEL: qat.node "constant" "Placeholder"
// CHECK-DAG: %[[MIN:.*]] = qat.node "q/min" "Const"
// CHECK-DAG: %[[MAX:.*]] = qat.node "q/max" "Const"
// CHECK: qat.node "q" "FakeQuantWithMinMaxVars"(%constant, %[[MIN]], %[[MAX]])
qat.graph version 1 {
  %x = qat.node "constant" "Placeholder"() : () -> tensor<*xf32>
  %q = qat.fake_quant "q" vars %x bits 4 {static_min = dense<0.0> : tensor<f32>, static_max = dense<6.0> : tensor<f32>}
      : tensor<*xf32> -> tensor<*xf32>
}

// -----

// Variables go where the weights are, and join the op that initializes those.
// CHECK-LABEL: qat.node "trained" "VariableV2"
// CHECK: qat.node "init" "NoOp"() after ["trained/Assign", "q/min/Assign", "q/max/Assign", "q/q/min/biased/Assign", "q/q/min/local_step/Assign", "q/q/max/biased/Assign", "q/q/max/local_step/Assign", "fake_quantization_step/Assign"]
// CHECK: qat.node "q/min" "VariableV2"() on "/job:ps"
// CHECK: qat.node "q/BatchMin" "Min"({{.*}}) on "/job:worker"
// CHECK: %[[MIN:.*]] = qat.node "q/AssignMinEma" "Assign"({{.*}}) after ["q/min/first_use/Merge"] on "/job:ps"
// CHECK: %[[MAX:.*]] = qat.node "q/AssignMaxEma" "Assign"
// CHECK: %[[Q:.*]] = qat.node "q/quantizer" "FakeQuantWithMinMaxVars"(%[[X:.*]], %[[MIN]], %[[MAX]])
// CHECK: %[[CHOSEN:.*]] = qat.node "q/delayed_quant/Merge" "Select"(%{{.*}}, %[[Q]], %[[X]])
// CHECK: qat.node "y" "Relu"(%[[CHOSEN]])
qat.graph version 1 {
  %w = qat.node "trained" "VariableV2"() on "/job:ps" {dtype = f32} : () -> tensor<*x!qat.ref<f32>>
  %one = qat.node "one" "Const"() {dtype = f32, value = dense<1.0> : tensor<f32>} : () -> tensor<*xf32>
  %assign = qat.node "trained/Assign" "Assign"(%w, %one) : (tensor<*x!qat.ref<f32>>, tensor<*xf32>) -> tensor<*x!qat.ref<f32>>
  qat.node "init" "NoOp"() after ["trained/Assign"] : () -> ()
  %x = qat.node "x" "Identity"(%w) : (tensor<*x!qat.ref<f32>>) -> tensor<*xf32>
  %min, %max = qat.observe "q/observe" debiased %x {delay = 3, device = "/job:worker"} : tensor<*xf32> -> tensor<f32>
  %q = qat.fake_quant "q/quantizer" vars %x range(%min, %max : tensor<f32>, tensor<f32>) bits 8 : tensor<*xf32> -> tensor<*xf32>
  %y = qat.node "y" "Relu"(%q) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

// With nothing to initialize them, variables see to it themselves.
// CHECK-LABEL: qat.node "read_only" "Placeholder"
// CHECK: qat.node "lo" "VarHandleOp"() {_qat_range_version = 1 : i64, dtype = f32, shape = #qat.shape<3>, shared_name = "lo"}
// CHECK: qat.node "lo/first_use/Merge" "Merge"
// CHECK: qat.node "q/ReadMin" "ReadVariableOp"(%lo) after ["lo/first_use/Merge"]
// CHECK-NOT: BatchMin
qat.graph version 1 {
  %x = qat.node "read_only" "Placeholder"() : () -> tensor<*xf32>
  %min, %max = qat.observe "q/observe" last %x {read_only, resource, axis = -1 : si64, channels = 3, min_variable = "lo"}
      : tensor<*xf32> -> tensor<3xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{the range is not calibrated}}
  %min, %max = qat.observe "observe" calibrate %x : tensor<*xf32> -> tensor<f32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{the variables of a range per channel need the number of channels}}
  %min, %max = qat.observe "observe" last %x {axis = 0 : si64} : tensor<*xf32> -> tensor<?xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  %min, %max = qat.observe "observe" last %x : tensor<*xf32> -> tensor<f32>
  // expected-error @+1 {{graph has a SaveV2 op, but no restore_all beside it}}
  qat.node "save/SaveV2" "SaveV2"() : () -> ()
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  %min, %max = qat.observe "observe" last %x : tensor<*xf32> -> tensor<f32>
  // expected-error @+1 {{SaveV2 lacks its keys or its dtypes}}
  qat.node "save/SaveV2" "SaveV2"() : () -> ()
  qat.node "save/restore_all" "NoOp"() : () -> ()
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  %min, %max = qat.observe "observe" last %x : tensor<*xf32> -> tensor<f32>
  // expected-error @+1 {{cannot extend a SaveV2 whose keys are not constant}}
  qat.node "save/SaveV2" "SaveV2"(%x, %x, %x) {dtypes = []} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> ()
  qat.node "save/restore_all" "NoOp"() : () -> ()
}
