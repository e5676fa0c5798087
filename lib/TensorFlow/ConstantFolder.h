// Lazy evaluation of the typed ops that depend on constants alone.

#ifndef QAT_LIB_TENSORFLOW_CONSTANTFOLDER_H
#define QAT_LIB_TENSORFLOW_CONSTANTFOLDER_H

#include "qat/Dialect/TensorOps.h"

namespace mlir::qat {

/// Work is limited to a fixed allowance plus a multiple of the data that the
/// constants store, so that a small file cannot ask for much. Ops beyond the
/// limit do not count as constant, and are left to run time.
class ConstantFolder {
public:
  /// Call for each new op, in order. Computes nothing.
  void classify(Operation *op);

  bool isConstant(Value value) const { return constants.contains(value); }

  /// Null if `value` is not constant, or cannot be evaluated.
  Tensor getTensor(Value value);
  ElementsAttr getAttr(Value value);

  /// Extends the allowance for a constant that the file stores.
  void credit(ElementsAttr stored);
  /// Takes work on `elements` out of the allowance, if that much is left.
  bool spend(double elements);

private:
  Tensor evaluateOnKnownOperands(Operation *op);

  DenseSet<Value> constants;
  DenseMap<Value, Tensor> tensors;
  double allowance = 1 << 24;
};

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_CONSTANTFOLDER_H
