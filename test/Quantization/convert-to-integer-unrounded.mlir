// RUN: qat-opt %s --split-input-file --qat-convert-to-integer=integer-io --verify-diagnostics

// expected-error @below {{--integer-io needs a quantizer on input 'x:0', which was left unrounded; quantize with --activations=static}}
func.func @input(%x: tensor<2xf32> {qat.name = "x:0", qat.unrounded}) -> tensor<2xf32> {
  return %x : tensor<2xf32>
}

// -----

// expected-error @below {{--integer-io needs a quantizer on output 'y:0'}}
func.func @output(%x: tensor<2xf32>) -> (tensor<2xf32> {qat.name = "y:0", qat.unrounded}) {
  return %x : tensor<2xf32>
}
