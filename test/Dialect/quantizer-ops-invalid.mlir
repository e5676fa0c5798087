// RUN: qat-opt %s --split-input-file --verify-diagnostics

// One case for each diagnostic of the quantizers, named after its rule.

func.func @fake_quant_rule_1_type(%a: tensor<4xf64>, %b: tensor<f32>) {
  // expected-error @+1 {{expects data of 'f32', got 'tensor<4xf64>'}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 : tensor<4xf64> -> tensor<4xf64>
  return
}

// -----

func.func @fake_quant_rule_1_shape(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects a result shaped like}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 : tensor<4xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @fake_quant_rule_2_twice(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{takes both ends of its range from one source}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 {static_min = dense<1.0> : tensor<f32>, static_max = dense<1.0> : tensor<f32>} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_2_half(%a: tensor<4xf32>) {
  // expected-error @+1 {{takes both ends of its range from one source}}
  %r = qat.fake_quant qdq %a bits 8 {static_min = dense<1.0> : tensor<f32>} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_2_args(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{args needs a static range}}
  %r = qat.fake_quant args %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_2_missing(%a: tensor<4xf32>) {
  // expected-error @+1 {{vars needs a range}}
  %r = qat.fake_quant vars %a bits 8 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_3_missing(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{per_channel needs an axis}}
  %r = qat.fake_quant per_channel %a range(%b, %b : tensor<4xf32>, tensor<4xf32>) bits 8 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_3_extra(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{vars has no axis}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<4xf32>, tensor<4xf32>) bits 8 {axis = 0 : si64} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_3_rank(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{has axis -2, which 'tensor<4xf32>' lacks}}
  %r = qat.fake_quant qdq %a range(%b, %b : tensor<4xf32>, tensor<4xf32>) bits 8 {axis = -2 : si64} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_4_scalar(%a: tensor<4xf32>, %b: tensor<1xf32>) {
  // expected-error @+1 {{expects a range of type 'tensor<f32>', got 'tensor<1xf32>'}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<1xf32>, tensor<1xf32>) bits 8 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_4_channels(%a: tensor<2x3xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{expects a range of type 'tensor<3xf32>'}}
  %r = qat.fake_quant per_channel %a range(%b, %b : tensor<4xf32>, tensor<4xf32>) bits 8 {axis = -1 : si64} : tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @fake_quant_rule_5(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects 2 to 16 bits, got 17}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<f32>, tensor<f32>) bits 17 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_5_signed(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects 1 to 61 bits, got 62}}
  %r = qat.fake_quant qdq %a range(%b, %b : tensor<f32>, tensor<f32>) bits 62 {signed_input} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_5_operand(%a: tensor<4xf32>, %b: tensor<f32>, %c: tensor<4xi32>) {
  // expected-error @+1 {{expects one scalar width}}
  %r = qat.fake_quant qdq %a range(%b, %b : tensor<f32>, tensor<f32>) bits (%c : tensor<4xi32>) : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_6(%a: tensor<4xf32>) {
  // expected-error @+1 {{expects min < max}}
  %r = qat.fake_quant args %a bits 8 {static_min = dense<1.0> : tensor<f32>, static_max = dense<1.0> : tensor<f32>} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_6_elided(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot read its range}}
  %r = qat.fake_quant args %a bits 8 {static_min = dense<1.0> : tensor<f32>, static_max = dense_resource<__elided__> : tensor<f32>} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_7_option(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{has an option that only qdq takes}}
  %r = qat.fake_quant vars %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 {signed_input} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_7_ties(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{rounds ties up or to even}}
  %r = qat.fake_quant qdq %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 half_away : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_7_version(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{has version 3 or 4, or none}}
  %r = qat.fake_quant qdq %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 {version = 5 : i32} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @fake_quant_rule_7_scalar(%a: tensor<f32>, %b: tensor<f32>) {
  // expected-error @+1 {{of version 3 takes no scalar}}
  %r = qat.fake_quant qdq %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 {version = 3 : i32} : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @gradient_rule_8_formula(%a: tensor<4xf32>) {
  // expected-error @+1 {{is not defined for qdq}}
  %r = qat.fake_quant_grad qdq %a, %a bits 8 : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gradient_rule_8_shape(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects a gradient shaped like}}
  %r:3 = qat.fake_quant_grad vars %b, %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 : tensor<f32>, tensor<4xf32> -> tensor<4xf32>, tensor<f32>, tensor<f32>
  return
}

// -----

func.func @gradient_rule_9(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects 3 results, got 1}}
  %r = qat.fake_quant_grad vars %a, %a range(%b, %b : tensor<f32>, tensor<f32>) bits 8 : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @encode_rule_1_dtype(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects a quantized dtype, got 'i8'}}
  %r:3 = qat.encode scaled %a range(%b, %b : tensor<f32>, tensor<f32>) as i8 : tensor<4xf32> -> tensor<4xi8>, tensor<f32>, tensor<f32>
  return
}

// -----

func.func @encode_rule_1_codes(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{expects codes of '!qat.quint8'}}
  %r:3 = qat.encode scaled %a range(%b, %b : tensor<f32>, tensor<f32>) as !qat.quint8 : tensor<4xf32> -> tensor<4xi8>, tensor<f32>, tensor<f32>
  return
}

// -----

func.func @encode_rule_2(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{expects a range of type 'tensor<f32>'}}
  %r:3 = qat.encode scaled %a range(%b, %b : tensor<4xf32>, tensor<4xf32>) as !qat.qint8 : tensor<4xf32> -> tensor<4xi8>, tensor<4xf32>, tensor<4xf32>
  return
}

// -----

func.func @encode_rule_3(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{min_first takes one range, got 4}}
  %r:3 = qat.encode min_first %a range(%b, %b : tensor<4xf32>, tensor<4xf32>) as !qat.qint8 {axis = 0 : si64} : tensor<4xf32> -> tensor<4xi8>, tensor<4xf32>, tensor<4xf32>
  return
}

// -----

func.func @encode_rule_4(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{cannot round half_even in mode min_combined}}
  %r:3 = qat.encode min_combined %a range(%b, %b : tensor<f32>, tensor<f32>) as !qat.qint8 half_even : tensor<4xf32> -> tensor<4xi8>, tensor<f32>, tensor<f32>
  return
}

// -----

func.func @decode_rule_4(%a: tensor<4xi8>, %b: tensor<f32>) {
  // expected-error @+1 {{cannot give 'bf16' in mode scaled}}
  %r = qat.decode scaled %a range(%b, %b : tensor<f32>, tensor<f32>) as !qat.qint8 : tensor<4xi8> -> tensor<4xbf16>
  return
}

// -----

func.func @min_max_rule_1(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{expects a range of type 'tensor<2xf32>'}}
  %r:2 = qat.min_max %a {axis = 0} : tensor<2x3xf32> -> tensor<3xf32>
  return
}

// -----

func.func @min_max_rule_1_axis(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot count its axis from the end}}
  %r:2 = qat.min_max %a {axis = -1} : tensor<2x3xf32> -> tensor<3xf32>
  return
}
