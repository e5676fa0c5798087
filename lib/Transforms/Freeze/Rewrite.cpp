#include "Steps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

void qat::rewriteNode(NodeOp node, StringRef opName, ValueRange operands,
                      ArrayRef<NamedAttribute> attrs) {
  // The operands may be a view of the node's own.
  node->setOperands(llvm::to_vector(operands));
  node.setOpName(opName);
  node.setAttrsAttr(DictionaryAttr::get(node.getContext(), attrs));
  node.removeRestAttr();
}

void qat::rewriteAsIdentity(NodeOp node, ValueRange operands) {
  SmallVector<Attribute> dtypes;
  for (auto [result, operand] : llvm::zip_equal(node.getResults(), operands)) {
    Type dtype = getElementTypeOrSelf(operand);
    if (auto ref = dyn_cast<RefType>(dtype))
      dtype = ref.getValueType();
    if (isa<UnknownType>(dtype))
      dtype = getElementTypeOrSelf(result);
    result.setType(UnrankedTensorType::get(dtype));
    dtypes.push_back(TypeAttr::get(dtype));
  }
  if (dtypes.empty())
    rewriteNode(node, "NoOp", {}, {});
  else if (dtypes.size() == 1)
    rewriteNode(node, "Identity", operands, {{"T", dtypes.front()}});
  else
    rewriteNode(node, "IdentityN", operands,
                {{"T", ArrayAttr::get(node.getContext(), dtypes)}});
}

void qat::rewriteAsConst(NodeOp node, ElementsAttr value) {
  Type dtype = value.getElementType();
  node.getResult(0).setType(UnrankedTensorType::get(dtype));
  rewriteNode(node, "Const", {},
              {{"dtype", TypeAttr::get(dtype)}, {"value", value}});
}

NodeOp qat::createConst(NodeIndex &index, Operation *before, const Twine &name,
                        ElementsAttr value) {
  OpBuilder builder(before);
  NodeOp node =
      index.createNode(builder, name, "Const", {}, value.getElementType());
  rewriteAsConst(node, value);
  return node;
}
