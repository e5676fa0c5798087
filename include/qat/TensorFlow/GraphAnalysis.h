// The shapes and constant values of a graph's tensors.

#ifndef QAT_TENSORFLOW_GRAPHANALYSIS_H
#define QAT_TENSORFLOW_GRAPHANALYSIS_H

#include "qat/Dialect/GraphOps.h"

#include <memory>

namespace mlir::qat {

/// Answers by building the typed ops of the nodes in a scratch block, on demand
/// and once per node, so nodes may be added between questions. It reports
/// nothing: what follows an unknown or broken node is unknown.
class GraphAnalysis {
public:
  explicit GraphAnalysis(GraphOp graph);
  ~GraphAnalysis();

  /// Treats `tensor` as an input of `type`. Call it before asking about
  /// anything that depends on the tensor.
  void assumeType(Value tensor, RankedTensorType type);

  /// Unranked if the rank is unknown. The element type is that of the values,
  /// as `getValueType` gives it.
  TensorType getType(Value tensor);

  /// Whether `getConstant` has an answer. Computes no data.
  bool isConstant(Value tensor);

  /// Null unless the tensor follows from constants and static shapes alone.
  /// Variables, placeholders and the results of quantizers are never constant,
  /// nor is what would take far more memory than the constants it comes from.
  Tensor getConstant(Value tensor);

  /// `getConstant` as an attribute; it neither copies data nor expands a splat.
  ElementsAttr getConstantAttr(Value tensor);

  /// Call before erasing or changing a node. What is known about its users
  /// stays.
  void forget(Operation *node);

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

/// The type that a placeholder, a variable or a variable's reader declares;
/// unranked if it declares no shape, and null for any other node.
TensorType getDeclaredType(NodeOp node);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_GRAPHANALYSIS_H
