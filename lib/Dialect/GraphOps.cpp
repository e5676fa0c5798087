#include "qat/Dialect/GraphOps.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/GraphOps.cpp.inc"

void QatDialect::registerGraphOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/GraphOps.cpp.inc"
      >();
}

void GraphOp::build(OpBuilder &builder, OperationState &state) {
  state.getOrAddProperties<Properties>().version =
      builder.getI32IntegerAttr(kCurrentVersion);
  state.addRegion()->emplaceBlock();
}

LogicalResult GraphOp::verifyRegions() {
  // Rule 1.
  if (getVersion() < 1 || getVersion() > kCurrentVersion)
    return emitOpError("has version ")
           << getVersion() << ", but this release reads up to "
           << kCurrentVersion;

  DenseSet<Attribute> names;
  for (Operation &op : *getBody()) {
    // Rule 2.
    auto node = dyn_cast<NodeInterface>(op);
    if (!node || !node.getNodeNameAttr())
      return op.emitOpError("must be a named node to stand in a graph");
    // Rule 3.
    if (!names.insert(node.getNodeNameAttr()).second)
      return op.emitError("two nodes are named ") << node.getNodeNameAttr();
  }

  // Rule 4.
  for (auto node : getOps<NodeInterface>())
    if (ArrayAttr after = node.getAfterAttr())
      for (Attribute name : after)
        if (!names.contains(name))
          return node.emitError("control input ")
                 << name << " is not a node of the graph";
  return success();
}

void NodeOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  if (getNumResults() == 0)
    return;
  StringRef name = getNodeName();
  setName(getResult(0), name.substr(name.rfind('/') + 1).take_front(32));
}

void NodeOp::assign(StringRef key, Attribute value) {
  NamedAttrList attrs(getAttrsAttr());
  if (value)
    attrs.set(key, value);
  else
    attrs.erase(key);
  setAttrsAttr(attrs.empty() ? nullptr : attrs.getDictionary(getContext()));
}
