// TensorFlow checkpoints in the V2 bundle format.

#ifndef QAT_FORMATS_CHECKPOINT_H
#define QAT_FORMATS_CHECKPOINT_H

#include "qat/Dialect/GraphOps.h"

#include "llvm/Support/Error.h"

#include <memory>

namespace mlir::qat {

class Checkpoint {
public:
  /// Opens `prefix.index`. Shards are mapped when a tensor needs them.
  static llvm::Expected<Checkpoint> open(StringRef prefix);

  Checkpoint(Checkpoint &&) noexcept;
  Checkpoint &operator=(Checkpoint &&) noexcept;
  ~Checkpoint();

  bool contains(StringRef key) const;
  /// The keys of the tensors of numbers, sorted.
  SmallVector<StringRef> getKeys() const;
  /// Verifies the checksum, and joins the parts of a partitioned variable.
  llvm::Expected<Tensor> read(StringRef key);

private:
  struct State;
  explicit Checkpoint(std::unique_ptr<State> state);

  std::unique_ptr<State> state;
};

/// On a graph: the node that restores a checkpoint, as its MetaGraph names it.
inline constexpr StringLiteral kRestoreOpAttr = "qat.restore_op";
/// On a graph: the node that a SavedModel runs after that. Freezing runs it.
inline constexpr StringLiteral kInitOpAttr = "qat.init_op";
/// On a variable: why it has no value.
inline constexpr StringLiteral kNoValueAttr = "qat.no_value";

/// Variable nodes that agree in this name stand for one variable.
StringRef getStorageName(NodeOp variable);

/// Gives each variable node the value that the graph's restore op would assign
/// to it from the checkpoint at `prefix`, for `getVariableValue`. If the graph
/// names no such op, any of its Savers serves, and a variable that none of them
/// restores is looked up by its name. `loadModel` has done this already; a pass
/// with a `checkpoint` option calls it first.
LogicalResult attachCheckpoint(GraphOp graph, StringRef prefix);

} // namespace mlir::qat

#endif // QAT_FORMATS_CHECKPOINT_H
