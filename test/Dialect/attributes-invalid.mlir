// RUN: qat-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{'qat.phase' must be on a module, and be graph, function, integer}}
module attributes {qat.phase = "done"} {}

// -----

// expected-error @below {{'qat.settings' must be a dictionary of strings}}
module attributes {qat.settings = {cpu = 1}} {}

// -----

// expected-error @below {{'qat.batch_type' must be the type of its function, with a dynamic first axis}}
func.func @wider(%x: tensor<1x2xf32>) -> tensor<1x2xf32>
    attributes {qat.batch_type = (tensor<?x3xf32>) -> tensor<?x2xf32>} {
  return %x : tensor<1x2xf32>
}

// -----

// expected-error @below {{'qat.entry_point' must be a dictionary on a function}}
func.func private @flag() attributes {qat.entry_point}

// -----

// expected-error @below {{'qat.entry_point' needs 'inputs' as a list of [name, tensor type]}}
func.func private @port() attributes {qat.entry_point = {inputs = [["x", f32]]}}

// -----

// expected-error @below {{'qat.entry_point' needs 'messages' as a list of strings}}
func.func private @missing() attributes {qat.entry_point = {inputs = [], outputs = []}}

// -----

// expected-error @below {{'qat.entry_point' describes a function of 7 arguments, not 0}}
func.func private @arguments() attributes {qat.entry_point = {
  inputs = [["x", tensor<2xf32>]], outputs = [], messages = [], triple = "", cpu = "", features = "",
  own_arena_bytes = 0, arena_bytes = 0, live_bytes = 0}}
