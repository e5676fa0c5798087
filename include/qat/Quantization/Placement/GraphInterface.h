// What placement needs of a graph, whichever framework its nodes come from.

#ifndef QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_H
#define QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_H

#include "qat/Dialect/Graph.h"

#include <functional>

namespace mlir::qat {

struct GraphOutline {
  SmallVector<Value> inputs, outputs;
  /// The nodes that the outputs need. Producers come before their users.
  SmallVector<Operation *> order;

  /// The nodes that compute gradients or apply them.
  DenseSet<Operation *> backward;
  /// The nodes that run in the frame of a loop.
  DenseSet<Operation *> inLoops;
  /// Float layers that remain beside their folded copies, for their statistics.
  DenseSet<Operation *> superseded;
  /// For a node that only training needs, such as a delay: the position of the
  /// operand that stands for it at inference.
  DenseMap<Operation *, unsigned> inferenceOperands;
};

/// The result is unranked if the rank is unknown.
using TypeInference = std::function<TensorType(Value)>;

/// The ops that placement puts around its quantizers.
enum class Primitive : uint8_t {
  /// The second operand is the new shape.
  ToShape,
  /// The second operand is the new order of the axes.
  ToOrder,
  /// The further operands are the start and the sizes.
  Window,
  /// Reduces the axes in the second operand to size 1.
  Greatest,
  Magnitude,
  Greater,
  Product,
  Quotient
};

} // namespace mlir::qat

#include "qat/Quantization/Placement/GraphInterface.h.inc"

#endif // QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_H
