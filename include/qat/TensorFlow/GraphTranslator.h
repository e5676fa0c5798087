// Builds the typed ops of a graph's nodes, for the analysis and for the gate.

#ifndef QAT_TENSORFLOW_GRAPHTRANSLATOR_H
#define QAT_TENSORFLOW_GRAPHTRANSLATOR_H

#include "qat/Dialect/GraphOps.h"

#include "llvm/Support/Error.h"

#include <memory>

namespace mlir::qat {

class NodeBuilder;

/// Maps tensors of the graph to typed values of a block, and emits no
/// diagnostics.
class GraphTranslator {
public:
  /// `block` is the entry block of a function.
  explicit GraphTranslator(Block *block);
  ~GraphTranslator();

  /// Whether `node` is a quantizer or has a build function in the op table.
  static bool canTranslate(Operation *node);

  /// Makes `tensor` a new argument of the block.
  llvm::Error addArgument(Value tensor, RankedTensorType type);

  /// Appends the typed ops of a node whose operands have values. Ports that
  /// have a value already keep it.
  llvm::Error translate(Operation *node);

  /// The typed value of a tensor of the graph, or null.
  Value lookup(Value tensor) const;
  /// The type of that value, or null. A complex tensor has a type but no value.
  RankedTensorType getType(Value tensor) const;
  /// Gives `tensor` the value of `source`, unless it has one or `source` none.
  void alias(Value tensor, Value source);
  void forget(Value tensor);

  NodeBuilder &getBuilder() { return *builder; }

  // These take typed values; see `GraphAnalysis` for what counts as constant.
  bool isConstant(Value value) const;
  Tensor getConstant(Value value);
  ElementsAttr getConstantAttr(Value value);

private:
  void buildNode(NodeOp node);
  void buildQuantizer(Operation *quantizer);

  std::unique_ptr<NodeBuilder> builder;
};

/// Says what is wrong if the op table allows `node` no such number of operands.
llvm::Error checkOperandCount(NodeOp node);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_GRAPHTRANSLATOR_H
