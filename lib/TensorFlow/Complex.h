// Complex tensors, which typed ops hold as a real and an imaginary tensor.

#ifndef QAT_LIB_TENSORFLOW_COMPLEX_H
#define QAT_LIB_TENSORFLOW_COMPLEX_H

#include "NodeBuilder.h"

namespace mlir::qat {

struct Complex {
  /// An operand of the node. A real one has no imaginary part.
  static Complex read(NodeBuilder &b, unsigned index);

  /// Applies `function` to each part.
  Complex map(function_ref<Value(Value)> function) const {
    return {re.with(function(re)), im.with(im.value ? function(im) : Value())};
  }
  /// The product by `multiply`, which is linear in both of its operands.
  Complex times(Complex other,
                function_ref<Value(Value, Value)> multiply) const;
  Complex operator*(Complex other) const;
  void yield(NodeBuilder &b) const;

  /// A null `im` stands for zeros.
  Term re, im;
};

/// Builds a node of any op that reads or gives complex numbers.
void buildComplexNode(NodeBuilder &b);

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_COMPLEX_H
