// RUN: qat-opt %s --split-input-file --qat-freeze --verify-diagnostics

qat.graph version 1 outputs ["a"] {
  %a = qat.node "a" "Neg"(%b) : (tensor<*xf32>) -> tensor<*xf32>
  // expected-error @+1 {{input 'a' closes a cycle that is not a while loop}}
  %b = qat.node "b" "Neg"(%a) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 outputs ["a"] {
  // expected-error @+1 {{input 'a' closes a cycle that is not a while loop}}
  %a = qat.node "a" "Placeholder"() after ["a"] : () -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{Switch: expected 2 inputs, but got 1}}
  %y:2 = qat.node "y" "Switch"(%x) : (tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>)
  %z = qat.node "z" "Neg"(%y#0) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %p = qat.node "p" "Const"() {value = dense<true> : tensor<i1>} : () -> tensor<*xi1>
  // expected-error @+1 {{If: the taken branch is not a function}}
  %y = qat.node "y" "If"(%p) {then_branch = 1} : (tensor<*xi1>) -> tensor<*xf32>
}

// -----

qat.graph version 1 {
  %x = qat.node "x" "Placeholder"() : () -> tensor<*xf32>
  // expected-error @+1 {{While: needs the functions 'cond' and 'body'}}
  %y = qat.node "y" "While"(%x) : (tensor<*xf32>) -> tensor<*xf32>
}

// -----

// expected-error @+1 {{the graph has no outputs}}
qat.graph version 1 {
  qat.node "init" "NoOp"() : () -> ()
}
