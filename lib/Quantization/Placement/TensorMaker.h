// Creates simple ops on `float32` tensors, in a graph or in a function.

#ifndef QAT_LIB_QUANTIZATION_PLACEMENT_TENSORMAKER_H
#define QAT_LIB_QUANTIZATION_PLACEMENT_TENSORMAKER_H

#include "qat/Quantization/Placement/GraphInterface.h"

namespace mlir::qat {

/// The ops follow the producer of `origin`. In a graph they share its device,
/// and their names lie in `scope`.
class TensorMaker {
public:
  /// `index` is null in a function.
  TensorMaker(Value origin, std::string scope, NodeIndex *index);

  /// Takes a whole name.
  Value constant(const Tensor &value, const Twine &name);
  Value reshape(Value tensor, ArrayRef<int64_t> shape, StringRef name);
  Value transpose(Value tensor, ArrayRef<int64_t> order, StringRef name);
  /// The part of that shape at the origin.
  Value crop(Value tensor, ArrayRef<int64_t> shape, StringRef name);
  Value multiply(Value lhs, Value rhs, StringRef name);
  Value divide(Value lhs, Value rhs, StringRef name);
  /// The greatest magnitude along `axes`, which stay with size 1. It is never
  /// below `floor`.
  Value measure(Value tensor, ArrayRef<int64_t> axes, float floor,
                StringRef name);

  /// Gives a node that the caller has created its name and its device.
  void adopt(Operation *node, const Twine &name);
  std::string getScopedName(StringRef name) const {
    return scope + "/" + name.str();
  }
  bool isGraph() const { return index != nullptr; }

  ImplicitLocOpBuilder builder;

private:
  Value createNode(Primitive kind, ValueRange operands, StringRef name);
  Value createIntegers(ArrayRef<int64_t> values, const Twine &name);
  void inheritDevice(Operation *node) const;

  Value origin;
  std::string scope;
  NodeIndex *index;
};

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_PLACEMENT_TENSORMAKER_H
