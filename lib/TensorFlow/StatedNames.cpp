#include "qat/TensorFlow/StatedNames.h"

using namespace mlir;
using namespace mlir::qat;

/// The node and the port of each operand, in turn; null for a later node.
static ArrayAttr getRecord(Operation *node) {
  auto loc = dyn_cast<FusedLoc>(node->getLoc());
  return loc ? dyn_cast_or_null<ArrayAttr>(loc.getMetadata()) : nullptr;
}

bool qat::hasStatedNames(GraphOp graph) {
  return llvm::any_of(llvm::make_pointer_range(*graph.getBody()), getRecord);
}

void qat::recordStatedNames(GraphOp graph) {
  if (hasStatedNames(graph))
    return;
  Builder builder(graph);
  for (Operation &node : *graph.getBody()) {
    SmallVector<Attribute> record;
    for (Value operand : node.getOperands())
      record.append(
          {operand.getDefiningOp<NodeInterface>().getNodeNameAttr(),
           builder.getIndexAttr(cast<OpResult>(operand).getResultNumber())});
    node.setLoc(
        builder.getFusedLoc(node.getLoc(), builder.getArrayAttr(record)));
  }
}

std::optional<std::string> qat::getStatedName(OpOperand &edge) {
  ArrayAttr record = getRecord(edge.getOwner());
  if (!record ||
      record.size() != size_t(2) * edge.getOwner()->getNumOperands()) {
    if (getRecord(edge.get().getDefiningOp()))
      return getTensorName(edge.get());
    return std::nullopt;
  }
  ArrayRef<Attribute> entry =
      record.getValue().slice(size_t(2) * edge.getOperandNumber(), 2);
  auto node = dyn_cast<StringAttr>(entry[0]);
  auto port = dyn_cast<IntegerAttr>(entry[1]);
  if (!node || !port)
    return std::nullopt;
  return (node.getValue() + ":" + Twine(port.getValue().getLimitedValue()))
      .str();
}
