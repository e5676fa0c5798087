// Runs the op that a SavedModel has for after its restore.

#include "Specializer.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"

using namespace mlir;
using namespace mlir::qat;

static SetVector<Operation *> findAncestors(Operation *root,
                                            const NodeIndex &index) {
  SetVector<Operation *> nodes;
  nodes.insert(root);
  for (size_t visited = 0; visited < nodes.size(); ++visited) {
    auto node = cast<NodeInterface>(nodes[visited]);
    for (Value operand : node->getOperands())
      nodes.insert(operand.getDefiningOp());
    if (ArrayAttr after = node.getAfterAttr())
      for (StringRef name : after.getAsValueRange<StringAttr>())
        nodes.insert(index.lookupNode(name));
  }
  return nodes;
}

/// The model shares nodes with its init op, and reads other values in them.
static OwningOpRef<GraphOp> copyNodes(GraphOp graph,
                                      ArrayRef<Operation *> nodes) {
  OwningOpRef<GraphOp> copy = graph.cloneWithoutRegions();
  Block &body = copy->getBodyRegion().emplaceBlock();
  IRMapping mapping;
  for (Operation *node : nodes) {
    body.push_back(node->clone());
    mapping.map(node->getResults(), body.back().getResults());
  }
  for (Operation &node : body)
    for (OpOperand &operand : node.getOpOperands())
      operand.set(mapping.lookup(operand.get()));
  return copy;
}

static void assign(NodeOp variable, Specializer::Assignment assignment) {
  if (assignment.value)
    return setVariableValue(
        variable,
        assignment.value.getDefiningOp<NodeOp>().lookup<ElementsAttr>("value"));
  setVariableValue(variable, nullptr);
  variable->setDiscardableAttr(
      kNoValueAttr,
      StringAttr::get(variable.getContext(),
                      "the model's init op sets it in '" +
                          assignment.writer.getNodeName() +
                          "', to what cannot be computed from constants"));
}

LogicalResult qat::runInitOp(GraphOp graph, const NodeIndex &index) {
  auto name = graph->getAttrOfType<StringAttr>(kInitOpAttr);
  if (!name)
    return success();
  Operation *root = index.lookupNode(parseTensorName(name).first);
  if (!root)
    return emitError(graph.getLoc(), "the model's init op '")
           << name.getValue() << "' is not a node of the graph";
  SetVector<Operation *> nodes = findAncestors(root, index);
  if (llvm::none_of(nodes, [](Operation *node) {
        return hasTrait(node, NodeTrait::Variable);
      }))
    return success();

  OwningOpRef<GraphOp> copy = copyNodes(graph, nodes.getArrayRef());
  FailureOr<FunctionLibrary> library = FunctionLibrary::read(*copy);
  if (failed(library))
    return failure();
  NodeIndex copyIndex(*copy);
  Inliner inliner(*copy, copyIndex, std::move(*library));
  Effects effects;
  Specializer specializer(*copy, copyIndex, inliner, effects, /*unrolls=*/true);
  if (failed(inliner.inlineCalls(
          llvm::to_vector(llvm::make_pointer_range(*copy->getBody())))) ||
      failed(specializer.perform(copyIndex.lookupNode(getNodeName(root)))))
    return failure();
  for (NodeOp node : make_filter_range(graph.getOps<NodeOp>(), isVariable))
    if (auto found = specializer.assignments.find(getStorageName(node));
        found != specializer.assignments.end())
      assign(node, found->second);
  return success();
}
