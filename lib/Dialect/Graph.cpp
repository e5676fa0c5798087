#include "qat/Dialect/Graph.h"

using namespace mlir;
using namespace mlir::qat;

FailureOr<GraphOp> qat::getOnlyGraph(ModuleOp module) {
  auto graphs = module.getOps<GraphOp>();
  if (!llvm::hasSingleElement(graphs))
    return emitError(module.getLoc(), "expected one qat.graph, found ")
           << llvm::range_size(graphs);
  return *graphs.begin();
}

Location qat::getNodeLoc(MLIRContext *context, const Twine &name) {
  return NameLoc::get(StringAttr::get(context, name));
}

StringRef qat::getNodeName(Operation *node) {
  return cast<NodeInterface>(node).getNodeNameAttr().getValue();
}

std::string qat::getTensorName(Value tensor) {
  auto result = cast<OpResult>(tensor);
  return (getNodeName(result.getOwner()) + ":" +
          Twine(result.getResultNumber()))
      .str();
}

std::pair<StringRef, unsigned> qat::parseTensorName(StringRef name) {
  auto [node, suffix] = name.rsplit(':');
  unsigned port = 0;
  if (suffix.getAsInteger(10, port))
    return {name, 0};
  return {node, port};
}

NodeOp qat::matchNode(Value tensor, StringRef opName) {
  auto node = tensor.getDefiningOp<NodeOp>();
  return node && node.is(opName) ? node : nullptr;
}

NodeIndex::NodeIndex(GraphOp graph) {
  for (Operation &node : *graph.getBody())
    nodes[getNodeName(&node)] = &node;
}

Value NodeIndex::lookupTensor(StringRef name) const {
  auto [nodeName, port] = parseTensorName(name);
  Operation *node = lookupNode(nodeName);
  return node && port < node->getNumResults() ? node->getResult(port) : Value();
}

std::string NodeIndex::getUniqueName(const Twine &base) {
  std::string stem = base.str();
  std::string name = stem;
  while (nodes.contains(name))
    name = stem + "_" + std::to_string(++lastSuffixes[stem]);
  return name;
}

void NodeIndex::forget(Operation *node) {
  StringAttr name = cast<NodeInterface>(node).getNodeNameAttr();
  if (name && lookupNode(name) == node)
    nodes.erase(name);
}

void NodeIndex::setName(Operation *node, const Twine &base) {
  forget(node);
  auto name = StringAttr::get(node->getContext(), getUniqueName(base));
  cast<NodeInterface>(node).setNodeNameAttr(name);
  node->setLoc(NameLoc::get(name));
  nodes[name] = node;
}

NodeOp NodeIndex::createNode(OpBuilder &builder, const Twine &name,
                             StringRef opName, ValueRange inputs,
                             ArrayRef<Type> resultDTypes,
                             ArrayRef<NamedAttribute> attrs) {
  StringAttr uniqueName = builder.getStringAttr(getUniqueName(name));
  auto types = llvm::map_to_vector(resultDTypes, [](Type dtype) -> Type {
    return UnrankedTensorType::get(dtype);
  });
  auto node =
      NodeOp::create(builder, NameLoc::get(uniqueName), types, inputs,
                     uniqueName, builder.getStringAttr(opName),
                     attrs.empty() ? nullptr : builder.getDictionaryAttr(attrs),
                     /*device=*/nullptr, /*after=*/nullptr, /*rest=*/nullptr);
  nodes[uniqueName] = node;
  return node;
}

NodeOp NodeIndex::createConst(OpBuilder &builder, const Twine &name,
                              const Tensor &value) {
  ElementsAttr elements = value.toAttr(builder.getContext());
  Type dtype = elements.getElementType();
  return createNode(builder, name, "Const", {}, dtype,
                    {{"dtype", TypeAttr::get(dtype)}, {"value", elements}});
}

void NodeIndex::replace(Operation *node, Operation *replacement) {
  auto from = cast<NodeInterface>(node);
  auto to = cast<NodeInterface>(replacement);
  StringAttr name = from.getNodeNameAttr();
  to.setDeviceAttr(from.getDeviceAttr());
  to.setAfterAttr(from.getAfterAttr());
  for (auto [old, fresh] :
       llvm::zip(node->getResults(), replacement->getResults()))
    old.replaceAllUsesWith(fresh);
  erase(node);
  setName(replacement, name.getValue());
}

void NodeIndex::erase(Operation *node) {
  forget(node);
  node->erase();
}
