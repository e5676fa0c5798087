// RUN: qat-opt %s --qat-raise-quantizers --split-input-file --verify-diagnostics

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{FakeQuantWithMinMaxVars takes 3 inputs, got 1}}
  %y = qat.node "y" "FakeQuantWithMinMaxVars"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{has the wrong kind of value for 'num_bits'}}
  %y = qat.node "y" "FakeQuantWithMinMaxArgs"(%x) {num_bits = "8"} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{expects 2 to 16 bits, got 1}}
  %y = qat.node "y" "FakeQuantWithMinMaxArgs"(%x) {num_bits = 1} : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{expects min < max}}
  %y = qat.node "y" "FakeQuantWithMinMaxArgsGradient"(%x, %x) {min = 6.0 : f32} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{has no output 1}}
  %y:2 = qat.node "y" "FakeQuantWithMinMaxArgs"(%x) : (tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>)
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{was removed in graph version 22}}
  %y = qat.node "y" "QuantizeAndDequantize"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{needs an axis of -1 or more, got -2}}
  %y = qat.node "y" "QuantizeAndDequantizeV2"(%x, %x, %x) {axis = -2} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{cannot take range_given with an axis}}
  %y = qat.node "y" "QuantizeAndDequantizeV4"(%x, %x, %x) {axis = 0, range_given = true} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{takes float32 or float64, got float16}}
  %y = qat.node "y" "QuantizeAndDequantizeV2"(%x, %x, %x) {T = f16} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{has no mode 'BEST'}}
  %y = qat.node "y" "Dequantize"(%x, %x, %x) {T = !qat.qint8, mode = "BEST"} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 producer 22 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{needs a quantized dtype for 'T'}}
  %y = qat.node "y" "QuantizeV2"(%x, %x, %x) {T = i8} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
}
