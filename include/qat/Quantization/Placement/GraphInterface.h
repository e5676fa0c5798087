// What placement needs of a graph, whichever framework its nodes come from.

#ifndef QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_H
#define QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_H

#include "qat/Dialect/Graph.h"

#include <functional>

namespace mlir::qat {

/// The loops, branches and state of a frozen graph.
struct Recurrence {
  /// The nodes in loops and on lists, and those that compute the next value of
  /// a state from its last.
  DenseSet<Operation *> recurrent;
  /// The nodes whose results depend on the inputs, whatever their operands do:
  /// a variable of a loop or of the state, or the end of a branch.
  DenseSet<Operation *> merging;
  /// The tensors within loops and branches, which have any number of values.
  DenseSet<Value> nested;
  DenseSet<Value> lists;
  /// What a step or a call hands to the next, and the predicates in loops.
  SmallVector<Value> fedBack;
  /// Those of the other branches.
  SmallVector<Value> predicates;
  bool hasState = false;
};

struct GraphOutline {
  SmallVector<Value> inputs, outputs;
  /// The nodes that the outputs need. Producers come before their users.
  SmallVector<Operation *> order;

  /// The nodes that compute gradients or apply them.
  DenseSet<Operation *> backward;
  /// The nodes that run in the frame of a loop, unless the graph is frozen.
  DenseSet<Operation *> inLoops;
  Recurrence recurrence;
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
