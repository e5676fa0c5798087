// Erasing what an edit has made useless. A node that nothing uses would count
// as an output of its graph.

#ifndef QAT_LIB_TRANSFORMS_LEFTOVERS_H
#define QAT_LIB_TRANSFORMS_LEFTOVERS_H

#include "qat/Dialect/Graph.h"
#include "qat/Dialect/TrainingOps.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qat {

class Leftovers {
public:
  /// `body` is the block of a graph or of a function.
  explicit Leftovers(Block &body) {
    auto graph = dyn_cast<GraphOp>(body.getParentOp());
    if (!graph)
      return;
    auto pin = [&](ArrayAttr names) {
      if (names)
        for (StringRef name : names.getAsValueRange<StringAttr>())
          pinned.insert(parseTensorName(name).first);
    };
    pin(graph.getInputsAttr());
    pin(graph.getOutputsAttr());
    for (auto node : graph.getOps<NodeInterface>())
      pin(node.getAfterAttr());
  }

  /// Whether a control edge or the graph's boundary refers to the node.
  bool isPinned(Operation *op) const {
    return isa<GraphOp>(op->getParentOp()) && pinned.contains(getNodeName(op));
  }

  /// Notes that `tensor`, which may be null, is about to lose a use.
  void add(Value tensor) {
    if (tensor && tensor.getDefiningOp())
      candidates.insert(tensor.getDefiningOp());
  }

  /// Erases the noted ops that are now unused, and what only they used.
  void erase() {
    while (!candidates.empty()) {
      Operation *op = candidates.pop_back_val();
      if (!op->use_empty() || isPinned(op) ||
          !(isa<NodeInterface>(op) || isPure(op)))
        continue;
      for (Value operand : op->getOperands())
        add(operand);
      op->erase();
    }
  }

private:
  llvm::StringSet<> pinned;
  SetVector<Operation *> candidates;
};

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_LEFTOVERS_H
