// RUN: qat-opt %s --split-input-file --verify-diagnostics

// One case for each diagnostic of the tensor and integer ops.

func.func @constant() {
  // expected-error @+1 {{cannot store 'tensor<2xf32>' as 'tensor<2xi32>'}}
  %r = qat.constant dense<1> : tensor<2xi32> as tensor<2xf32>
  return
}

// -----

func.func @sizes(%a: index) {
  // expected-error @+1 {{needs one operand for each element}}
  %r = qat.sizes [%a] : tensor<2xi32>
  return
}

// -----

func.func @unary_kind(%a: tensor<4xi32>) {
  // expected-error @+2 {{floor is not defined on 'i32'}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.unary floor %a : (tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @binary_kind(%a: tensor<4xf32>) {
  // expected-error @+2 {{logical_and is not defined on 'f32'}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.binary logical_and %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pointwise_quantized(%a: tensor<4x!quant.uniform<i8:f32, 0.5>>) {
  // expected-error @+2 {{expected numbers}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.binary add %a, %a : (tensor<4x!quant.uniform<i8:f32, 0.5>>, tensor<4x!quant.uniform<i8:f32, 0.5>>) -> tensor<4x!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

func.func @pointwise_types(%a: tensor<4xf32>, %b: tensor<4xi32>) {
  // expected-error @+2 {{element types 'f32' and 'i32' differ}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.binary add %a, %b : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @pointwise_shapes(%a: tensor<4xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+2 {{does not broadcast with}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.fma %a, %b, %a : (tensor<4xf32>, tensor<2x3xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reshape_count(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot reshape}}
  %r = qat.reshape %a : tensor<4xf32> to tensor<5xf32>
  return
}

// -----

func.func @reshape_sizes(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs one operand for each dynamic size}}
  %r = qat.reshape %a : tensor<4xf32> to tensor<?xf32>
  return
}

// -----

func.func @reshape_type(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot change the element type}}
  %r = qat.reshape %a : tensor<4xf32> to tensor<4xi32>
  return
}

// -----

func.func @broadcast(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot broadcast}}
  %r = qat.broadcast %a : tensor<4xf32> to tensor<4x1xf32>
  return
}

// -----

func.func @transpose(%a: tensor<2x3xf32>) {
  // expected-error @+2 {{is not a permutation}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.transpose %a {permutation = array<i64: 1, 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @slice_rank(%a: tensor<2x3xf32>) {
  // expected-error @+2 {{a slice needs one entry per axis}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.slice %a {begin = array<i64: 0>, sizes = array<i64: 1>, strides = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @slice_bounds(%a: tensor<4xf32>) {
  // expected-error @+2 {{the slice does not lie within axis 0}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.slice %a {begin = array<i64: 1>, sizes = array<i64: 3>, strides = array<i64: -1>} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @concat_axis(%a: tensor<4xf32>) {
  // expected-error @+2 {{no input has axis 1}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.concat %a {axis = 1} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @concat_shapes(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // expected-error @+2 {{cannot join}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.concat %a, %b {axis = 0} : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @pad_rank(%a: tensor<2x3xf32>, %b: tensor<f32>) {
  // expected-error @+2 {{padding needs one entry per axis}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.pad %a, %b {low = array<i64: 0>, high = array<i64: 0>, interior = array<i64: 0>} : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @pad_type(%a: tensor<4xi32>, %b: tensor<f32>) {
  // expected-error @+2 {{cannot pad}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.pad %a, %b {low = array<i64: 0>, high = array<i64: 0>, interior = array<i64: 0>} : (tensor<4xi32>, tensor<f32>) -> tensor<4xi32>
  return
}

// -----

func.func @pad_amount(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+2 {{padding must be within}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.pad %a, %b {low = array<i64: -1>, high = array<i64: 0>, interior = array<i64: 0>} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @gather(%a: tensor<4xf32>, %b: tensor<4xi32>) {
  // expected-error @+2 {{cannot gather along axis 1}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.gather %a, %b {axis = 1} : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_axes(%a: tensor<2x3xf32>) {
  // expected-error @+2 {{are not ascending axes}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.reduce sum %a {axes = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

func.func @reduce_kind(%a: tensor<4x!quant.uniform<i8:f32, 0.5>>) {
  // expected-error @+2 {{mean is not defined on}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.reduce mean %a {axes = array<i64: 0>} : (tensor<4x!quant.uniform<i8:f32, 0.5>>) -> tensor<f32>
  return
}

// -----

func.func @arg_reduce_kind(%a: tensor<4xf32>) {
  // expected-error @+2 {{only min and max have an index}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.arg_reduce sum %a {axis = 0} : (tensor<4xf32>) -> tensor<i64>
  return
}

// -----

func.func @arg_reduce_axis(%a: tensor<0xf32>) {
  // expected-error @+2 {{cannot search axis 0}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.arg_reduce max %a {axis = 0} : (tensor<0xf32>) -> tensor<i64>
  return
}

// -----

func.func @conv_channels(%a: tensor<1x4x4x3xf32>, %b: tensor<1x1x2x3xf32>) {
  // expected-error @+2 {{cannot convolve}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.conv2d %a, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x4x4x3xf32>, tensor<1x1x2x3xf32>) -> tensor<1x4x4x3xf32>
  return
}

// -----

func.func @depthwise_channels(%a: tensor<1x4x4x3xf32>, %b: tensor<1x1x1x3xf32>) {
  // expected-error @+2 {{cannot convolve}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.depthwise_conv2d %a, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x4x4x3xf32>, tensor<1x1x1x3xf32>) -> tensor<1x4x4x3xf32>
  return
}

// -----

func.func @conv_strides(%a: tensor<1x4x4x3xf32>, %b: tensor<1x1x3x3xf32>) {
  // expected-error @+2 {{a window needs two positive}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.conv2d %a, %b {strides = array<i64: 0, 1>, dilations = array<i64: 1, 1>} : (tensor<1x4x4x3xf32>, tensor<1x1x3x3xf32>) -> tensor<1x4x4x3xf32>
  return
}

// -----

func.func @conv_padding(%a: tensor<1x4x4x3xf32>, %b: tensor<1x1x3x3xf32>) {
  // expected-error @+2 {{padding needs four non-negative sizes}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.conv2d %a, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>} : (tensor<1x4x4x3xf32>, tensor<1x1x3x3xf32>) -> tensor<1x4x4x3xf32>
  return
}

// -----

func.func @conv_reach(%a: tensor<1x4x4x3xf32>, %b: tensor<6x1x3x3xf32>) {
  // expected-error @+2 {{a window of 6 does not fit an image side of 4}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.conv2d %a, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0, 0, 0>} : (tensor<1x4x4x3xf32>, tensor<6x1x3x3xf32>) -> tensor<1x4x4x3xf32>
  return
}

// -----

func.func @matmul_shapes(%a: tensor<2x3xf32>) {
  // expected-error @+2 {{cannot multiply the matrices}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.matmul %a, %a : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @matmul_types(%a: tensor<2x3xf32>, %b: tensor<3x3x!quant.uniform<i8:f32, 0.5>>) {
  // expected-error @+2 {{cannot multiply 'f32' by}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.matmul %a, %b : (tensor<2x3xf32>, tensor<3x3x!quant.uniform<i8:f32, 0.5>>) -> tensor<2x3xf32>
  return
}

// -----

func.func @pool(%a: tensor<1x4x4x3xi32>) {
  // expected-error @+2 {{cannot pool}}
  // expected-error @+1 {{failed to infer returned types}}
  %r = qat.pool2d average %a {extent = array<i64: 1, 1>, strides = array<i64: 1, 1>} : (tensor<1x4x4x3xi32>) -> tensor<1x4x4x3xi32>
  return
}

// -----

func.func @requantize_rule_1_inputs(%a: tensor<f32>) {
  // expected-error @+1 {{needs one multiplier for each}}
  %r = "qat.requantize"(%a) {lowest = 0 : si32, highest = 1 : si32} : (tensor<f32>) -> tensor<4x!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

func.func @requantize_rule_1_shapes(%a: tensor<5xi32>, %b: tensor<f32>) {
  // expected-error @+1 {{operands do not broadcast to}}
  %r = qat.requantize (%a) times (%b) plus %b within [0, 1] : (tensor<5xi32>), (tensor<f32>), tensor<f32> -> tensor<4x!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

func.func @requantize_rule_2(%a: tensor<4xi32>, %b: tensor<f32>) {
  // expected-error @+1 {{bounds must be ordered and within [-128, 127]}}
  %r = qat.requantize (%a) times (%b) plus %b within [0, 128] : (tensor<4xi32>), (tensor<f32>), tensor<f32> -> tensor<4x!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

func.func @quantize_rule_1(%a: tensor<f32>) {
  // expected-error @+1 {{needs ties_up with the formula vars}}
  %r = qat.quantize vars %a : tensor<f32> to tensor<!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

func.func @quantize_rule_2(%a: tensor<f32>) {
  // expected-error @+1 {{needs a positive and finite inverse}}
  %r = qat.quantize %a {inverse = 0.0 : f32} : tensor<f32> to tensor<!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

func.func @bitcast_width(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot change the width of the elements}}
  %r = qat.bitcast %a : tensor<4xf32> to tensor<4xi16>
  return
}
