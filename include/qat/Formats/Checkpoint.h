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

/// Gives each variable node the value that the checkpoint at `prefix` holds for
/// it, for `getVariableValue`. A variable's key is what the graph's own restore
/// ops say, or else its name. `loadModel` has done this already; a pass with a
/// `checkpoint` option calls it first.
LogicalResult attachCheckpoint(GraphOp graph, StringRef prefix);

} // namespace mlir::qat

#endif // QAT_FORMATS_CHECKPOINT_H
