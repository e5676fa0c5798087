// RUN: qat-opt %s --split-input-file --qat-lower-to-affine --verify-diagnostics
// RUN: echo "" | not qat-opt --qat-lower-to-affine=cpu=pentium9 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: echo "" | not qat-opt --qat-lower-to-affine=target=mips64 2>&1 | FileCheck %s --check-prefix=TARGET

// CPU: error: unknown CPU 'pentium9'
// TARGET: error: unsupported target 'mips64'

// expected-error @below {{there is no function on tensors to lower}}
module {}

// -----

// expected-error @below {{cannot compile a function that is called or has branches}}
func.func @branches(%x: tensor<2xf32>) -> tensor<2xf32> {
  cf.br ^next
^next:
  return %x : tensor<2xf32>
}

// -----

// expected-error @below {{cannot compile a value of type 'tensor<*xf32>'}}
func.func @unranked(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

// expected-error @below {{has more than 2^40 elements}}
func.func @huge(%x: tensor<2000000x2000000xf32>) -> tensor<2000000x2000000xf32> {
  return %x : tensor<2000000x2000000xf32>
}

// -----

!q = !quant.uniform<i8:f32:0, {0.5, 0.25}>
// expected-error @below {{only weights can be quantized per channel}}
func.func @per_channel(%x: tensor<2x!q>) -> tensor<2x!q> {
  return %x : tensor<2x!q>
}

// -----

func.func @foreign(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{cannot compile 'math.tan'}}
  %0 = math.tan %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @no_data() -> tensor<2xf32> {
  // expected-error @below {{the data of a constant is missing}}
  %0 = qat.constant dense_resource<absent> : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @open_channels(%x: tensor<1x2x2x?xf32>, %w: tensor<1x1x3x2xf32>) -> tensor<1x2x2x2xf32> {
  // expected-error @below {{a layer needs a static number of channels}}
  %0 = qat.conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x2x2x?xf32>, tensor<1x1x3x2xf32>) -> tensor<1x2x2x2xf32>
  return %0 : tensor<1x2x2x2xf32>
}

// -----

func.func @no_bound(%count: tensor<i32>) -> tensor<?xi32> {
  %0 = qat.to_size %count : tensor<i32>
  // expected-error @below {{axis 0 of 'tensor<?xi32>' has a size that depends on data, and no bound}}
  %1 = qat.iota %0 : tensor<?xi32>
  return %1 : tensor<?xi32>
}

// -----

!q = !quant.uniform<i8:f32, 0.5>
func.func @fed_weights(%x: tensor<1x1x1x1x!q>) -> tensor<1x1x1x1xi32> {
  // expected-error @below {{quantized weights must be constant}}
  %0 = qat.conv2d %x, %x {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (tensor<1x1x1x1x!q>, tensor<1x1x1x1x!q>) -> tensor<1x1x1x1xi32>
  return %0 : tensor<1x1x1x1xi32>
}

// -----

func.func @booleans(%x: tensor<2x2xi1>) -> tensor<2x2xi1> {
  // expected-error @below {{a layer cannot multiply booleans}}
  %0 = qat.matmul %x, %x : (tensor<2x2xi1>, tensor<2x2xi1>) -> tensor<2x2xi1>
  return %0 : tensor<2x2xi1>
}

// -----

!image = tensor<1x1x2x300000xf32>
func.func @long_patch(%x: !image, %w: tensor<1x2x300000x1xf32>) -> tensor<1x1x2x1xf32> {
  // expected-error @below {{each output sums 600000 products, whose operands exceed the limit}}
  %0 = qat.conv2d %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>} : (!image, tensor<1x2x300000x1xf32>) -> tensor<1x1x2x1xf32>
  return %0 : tensor<1x1x2x1xf32>
}

// -----

!levels = tensor<8x3x!quant.uniform<i8:f32, 1.0>>
func.func @main(%ids: tensor<2xi32>, %levels: !levels, %scales: tensor<1x3xf32>) -> tensor<2x8xf32> {
  // expected-error @below {{needs constant levels and scales}}
  %0 = qat.lookup %ids, %levels, %scales {block_size = 8 : i64} : (tensor<2xi32>, !levels, tensor<1x3xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}
