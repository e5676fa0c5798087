// From any graph to the inference graph of chosen outputs.

#ifndef QAT_TRANSFORMS_FREEZE_H
#define QAT_TRANSFORMS_FREEZE_H

#include "qat/Dialect/GraphOps.h"
#include "qat/TensorFlow/InputSpec.h"

namespace mlir::qat {

/// Which loops of known length become one copy of their body for each step.
/// Those that read no input always do.
enum class Unrolling : uint8_t {
  Never,
  /// All, if the graph cannot become a function with its loops in it.
  WhereNeeded,
  Always
};

struct FreezeConfig {
  /// Placeholders that the outputs need follow these as further inputs.
  SmallVector<InputSpec> inputs;
  /// Empty for the graph's own; see `getGraphOutputs`.
  SmallVector<std::string> outputs;
  /// Tensor names and the scalars to bind them to: numbers, `true` or `false`.
  SmallVector<std::pair<std::string, std::string>> consts;
  /// Variables take the values that `attachCheckpoint` gave them. This makes
  /// one that has none, or cannot be replaced, an error.
  bool requireFrozen = false;
  Unrolling unrolling = Unrolling::WhereNeeded;
};

/// Does what `qat-freeze` does, and records the inputs and outputs in the
/// graph. After a failure, which is reported, the graph is of no further use.
LogicalResult freezeGraph(GraphOp graph, const FreezeConfig &config);

/// Gives each part of a joined input its own product, where one part is an
/// element of a list. The sum of these takes the name of the product.
void splitRecurrentProducts(GraphOp graph);

/// Replaces every call of a library function by its body, and changes nothing
/// else. A call's name stays, on an `Identity` or `IdentityN` of its results.
LogicalResult inlineCalls(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_FREEZE_H
