// RUN: qat-opt %s --split-input-file --qat-convert-to-func --verify-diagnostics

// expected-error @+1 {{cannot compile Spectrum ('s' and 1 more), Cepstrum ('m'); to start after them, use --input m:0}}
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<8>} : () -> tensor<*xf32>
  %s = qat.node "s" "Spectrum"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  %t = qat.node "t" "Spectrum"(%s) : (tensor<*xf32>) -> tensor<*xf32>
  %m = qat.node "m" "Cepstrum"(%t) : (tensor<*xf32>) -> tensor<*xf32>
  %y = qat.node "y" "Relu"(%m) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

// expected-error @+1 {{cannot compile Decode ('y'); to stop before them, use --output logits:0}}
qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<8>} : () -> tensor<*xf32>
  %logits = qat.node "logits" "Relu"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  %y = qat.node "y" "Decode"(%logits) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

// expected-error @+1 {{variables need their values, from --checkpoint; quantizers need qat-raise-quantizers first}}
qat.graph version 1 {
  %v = qat.node "v" "VariableV2"() : () -> tensor<*xf32>
  %q = qat.node "q" "FakeQuantWithMinMaxArgs"(%v) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  // expected-error @+1 {{the graph does not state the shape of input 'x:0'}}
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<>} : () -> tensor<*xf32>
  %y = qat.node "y" "Relu"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  // expected-error @+1 {{input 'x:0': the shape [1, 4294967296, 4294967296] is over the limit}}
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<?x4294967296x4294967296>} : () -> tensor<*xf32>
  %y = qat.node "y" "Relu"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{Conv2D: expected 2 inputs, but got 1}}
  %y = qat.node "y" "Conv2D"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{ConcatV2: expected at least 2 inputs, but got 1}}
  %y = qat.node "y" "ConcatV2"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{Conv2D: attribute 'strides' must be a list of integers}}
  %y = qat.node "y" "Conv2D"(%x, %x) {strides = "1", padding = "SAME"} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{Conv2D: attribute 'padding' is missing}}
  %y = qat.node "y" "Conv2D"(%x, %x) {strides = [1, 1, 1, 1]} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{MaxPool: 'strides' of [1, 0, 1, 1] is not supported}}
  %y = qat.node "y" "MaxPool"(%x) {ksize = [1, 2, 2, 1], strides = [1, 0, 1, 1], padding = "SAME"} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{MatMul: input 0 must have rank 2, but is tensor<1x4x4x2xf32>}}
  %y = qat.node "y" "MatMul"(%x, %x) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{MatMul: cannot multiply the matrices}}
  %y = qat.node "y" "MatMul"(%x, %x) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{Relu: computes float32, but declares int32}}
  %y = qat.node "y" "Relu"(%x) : (tensor<*xf32>) -> tensor<*xi32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  %shape = qat.node "shape" "Const"() {value = dense<[3, -1]> : tensor<2xi32>} : () -> tensor<*xi32>
  // expected-error @+1 {{Reshape: cannot reshape tensor<1x4x4x2xf32> to tensor<3x10xf32>}}
  %y = qat.node "y" "Reshape"(%x, %shape) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  %shape = qat.node "shape" "Const"() {value = dense<[-1, -1]> : tensor<2xi32>} : () -> tensor<*xi32>
  // expected-error @+1 {{Reshape: the shape [1, -1] has a negative size}}
  %y = qat.node "y" "Reshape"(%x, %shape) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  %counts = qat.node "counts" "Const"() {value = dense<2147483647> : tensor<4xi32>} : () -> tensor<*xi32>
  // expected-error @+1 {{is over the limit of 68719476736 elements}}
  %y = qat.node "y" "Tile"(%x, %counts) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %shape = qat.node "shape" "Const"() {value = dense<100000> : tensor<2xi32>} : () -> tensor<*xi32>
  %one = qat.node "one" "Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<*xf32>
  // expected-error @+1 {{Fill: a constant of type tensor<100000x100000xf32> is over the limit}}
  %y = qat.node "y" "Fill"(%shape, %one) : (tensor<*xi32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %start = qat.node "start" "Const"() {value = dense<0> : tensor<i32>} : () -> tensor<*xi32>
  %limit = qat.node "limit" "Const"() {value = dense<2000000000> : tensor<i32>} : () -> tensor<*xi32>
  %step = qat.node "step" "Const"() {value = dense<1> : tensor<i32>} : () -> tensor<*xi32>
  // expected-error @+1 {{Range: a table of 2000000000 elements}}
  %y = qat.node "y" "Range"(%start, %limit, %step) : (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  %axes = qat.node "axes" "Placeholder"() {shape = #qat.shape<1>} : () -> tensor<*xi32>
  // expected-error @+1 {{Sum: the axes (input 1) must be known at compile time}}
  %y = qat.node "y" "Sum"(%x, %axes) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  %axes = qat.node "axes" "Const"() {value = dense<4> : tensor<i32>} : () -> tensor<*xi32>
  // expected-error @+1 {{Sum: axis 4 is out of range for rank 4}}
  %y = qat.node "y" "Sum"(%x, %axes) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x4x4x2>} : () -> tensor<*xf32>
  %at = qat.node "at" "Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<*xi32>
  // expected-error @+1 {{Gather: an index is out of range}}
  %y = qat.node "y" "Gather"(%x, %at) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x2x4x?>} : () -> tensor<*xf32>
  // expected-error @+1 {{must have a static size; give the shapes of the inputs in full}}
  %y = qat.node "y" "LRN"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %n = qat.node "n" "Placeholder"() {shape = #qat.shape<2>} : () -> tensor<*xi32>
  %one = qat.node "one" "Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<*xf32>
  // expected-error @+1 {{a size depends on data, and has no bound; state one with --max-size N}}
  %y = qat.node "y" "Fill"(%n, %one) : (tensor<*xi32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Relu: attribute 'slope' is not supported}}
  %y = qat.node "y" "Relu"(%x) {_note = 1, slope = 2} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Relu: attribute 'T' must be a dtype}}
  %y = qat.node "y" "Relu"(%x) {T = 2} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Abs: attribute 'T' of complex64 is not supported}}
  %y = qat.node "y" "Abs"(%x) {T = complex<f32>} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Invert: attribute 'T' of float32 is not supported}}
  %y = qat.node "y" "Invert"(%x) {T = f32} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{SpaceToDepth: attribute 'data_format' of 'NCHW_VECT_C' is not supported}}
  %y = qat.node "y" "SpaceToDepth"(%x) {block_size = 2, data_format = "NCHW_VECT_C"} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{BiasAdd: attribute 'data_format' must be a string}}
  %y = qat.node "y" "BiasAdd"(%x, %x) {data_format = 1} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf16>
  // expected-error @+1 {{Cast: attribute 'Truncate' is not supported where the mantissa shrinks}}
  %y = qat.node "y" "Cast"(%x) {Truncate = true} : (tensor<*xf16>) -> tensor<*xbf16>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<1x1x1x4>} : () -> tensor<*xf32>
  // expected-error @+1 {{MaxPool: 'ksize' of [1, 1, 1, 2] must equal the strides}}
  %y = qat.node "y" "MaxPool"(%x) {ksize = [1, 1, 1, 2], strides = [1, 1, 1, 1], padding = "SAME"} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Bitcast: the last axis must hold 2 elements}}
  %y = qat.node "y" "Bitcast"(%x) : (tensor<*xf32>) -> tensor<*xf64>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Bitcast: cannot reinterpret booleans}}
  %y = qat.node "y" "Bitcast"(%x) : (tensor<*xf32>) -> tensor<*xi1>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x2>} : () -> tensor<*xf32>
  // expected-error @+1 {{Cross: the last axis of tensor<2x2xf32> must have size 3}}
  %y = qat.node "y" "Cross"(%x, %x) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<2x3>} : () -> tensor<*xf32>
  // expected-error @+1 {{Bucketize: the boundaries must be sorted}}
  %y = qat.node "y" "Bucketize"(%x) {boundaries = [1.0 : f32, 0.0 : f32]} : (tensor<*xf32>) -> tensor<*xi32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() {shape = #qat.shape<9000x1>} : () -> tensor<*xi32>
  // expected-error @+1 {{takes more than 67108864 comparisons}}
  %y = qat.node "y" "TensorScatterAdd"(%x, %x, %x) : (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
}
