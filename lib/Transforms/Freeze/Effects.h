// A variable that has become a constant loses its updates. That is right only
// if the outputs do not read the variable, or if the update is a part of
// training. Any other variable must become state.

#ifndef QAT_LIB_TRANSFORMS_FREEZE_EFFECTS_H
#define QAT_LIB_TRANSFORMS_FREEZE_EFFECTS_H

#include "qat/Dialect/Graph.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qat {

class Effects {
public:
  /// `constant` has taken the place of `variable`.
  void addConstant(NodeOp constant, NodeOp variable);
  /// `writer` changes `state`, a variable or a container, when the model runs.
  void addUpdate(NodeOp state, NodeOp writer);
  /// What `node` gives was settled by the values that `causes` have now.
  void addCauses(Operation *node, ValueRange causes);
  /// Call before the users of `port` come to read its operand instead.
  void bypass(Value port);

  /// The variable of which `tensor` is the value, perhaps in another shape or
  /// dtype or under a limit; otherwise null.
  NodeOp findVariable(Value tensor) const;

  /// Adds to `lasting` the storage name of each variable with an update on
  /// which `outputs` depend, in this call or in the next, and reports any other
  /// such update. `needed` are the nodes that stay. Under `requireFrozen`, a
  /// variable that has no value is left for the caller to report.
  LogicalResult check(GraphOp graph, ArrayRef<Value> outputs,
                      ArrayRef<Operation *> needed, bool requireFrozen,
                      llvm::StringSet<> &lasting) const;

  /// The constants made, with their variables.
  const auto &getConstants() const { return constants; }

private:
  struct Update {
    NodeOp state, writer;
  };

  llvm::StringSet<> findTrainingState(GraphOp graph) const;
  DenseSet<Operation *> findSources(ArrayRef<Value> outputs,
                                    const llvm::StringSet<> &trained) const;

  llvm::MapVector<Operation *, NodeOp> constants;
  SmallVector<Update> updates;
  DenseMap<Operation *, SmallVector<Value, 1>> causes;
};

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_FREEZE_EFFECTS_H
