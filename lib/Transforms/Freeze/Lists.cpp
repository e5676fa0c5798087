// Follows the elements of tensor lists and tensor arrays at known positions.
// Only reads are rewritten, so a list that cannot be followed stays whole.

#include "Specializer.h"

using namespace mlir;
using namespace mlir::qat;

std::optional<SmallVector<int64_t>> Specializer::getPositions(Value tensor) {
  TensorType type = analysis.getType(tensor);
  if (!type.hasStaticShape() || type.getNumElements() > kMaxUnrolledSteps)
    return std::nullopt;
  Tensor known = analysis.getConstant(tensor);
  if (!known || llvm::any_of(known.toInts(), [](int64_t position) {
        return position < 0 || position > kMaxUnrolledSteps;
      }))
    return std::nullopt;
  return known.toInts();
}

std::optional<int64_t> Specializer::getPosition(Value tensor) {
  std::optional<SmallVector<int64_t>> positions = getPositions(tensor);
  if (!positions || positions->size() != 1)
    return std::nullopt;
  return positions->front();
}

std::optional<Specializer::List> Specializer::unpack(NodeOp user,
                                                     Value tensor) {
  TensorType type = analysis.getType(tensor);
  if (!type.hasRank() || type.getRank() == 0 || type.isDynamicDim(0) ||
      type.getDimSize(0) > kMaxUnrolledSteps)
    return std::nullopt;
  OpBuilder builder(user);
  int64_t count = type.getDimSize(0);
  Type dtype = getElementTypeOrSelf(tensor);
  NodeOp node = index.createNode(
      builder, user.getNodeName() + "/elements", "Unpack", tensor,
      SmallVector<Type>(count, dtype),
      {{"T", TypeAttr::get(dtype)}, {"num", builder.getI64IntegerAttr(count)}});
  return List(node.getResults());
}

/// Records the list that `node` returns, which is its last result.
void Specializer::writeList(NodeOp node) {
  std::optional<List> list;
  if (node.is("TensorListFromTensor")) {
    list = unpack(node, node.getOperand(0));
  } else if (isAnyOf(node, {"TensorListReserve", "TensorArrayV3"})) {
    if (std::optional<int64_t> size = getPosition(node.getOperands().back()))
      list.emplace(*size);
  } else if (isAnyOf(node, {"TensorListSetItem", "TensorArrayWriteV3",
                            "TensorArrayScatterV3"})) {
    bool isArray = !node.is("TensorListSetItem");
    std::shared_ptr<List> old = lists.lookup(node.getOperand(isArray ? 3 : 0));
    auto positions = old ? getPositions(node.getOperand(1)) : std::nullopt;
    if (!positions)
      return;
    std::optional<List> items = node.is("TensorArrayScatterV3")
                                    ? unpack(node, node.getOperand(2))
                                    : List{node.getOperand(2)};
    if (!items || items->size() != positions->size())
      return;
    list = *old;
    for (auto [position, item] : llvm::zip_equal(*positions, *items)) {
      list->resize(std::max<size_t>(list->size(), position + 1));
      (*list)[position] = item;
    }
  }
  if (!list)
    return;
  inliner.addGrowth(0, sizeof(Value) * list->size());
  lists[node.getResults().back()] = std::make_shared<List>(std::move(*list));
}

void Specializer::readList(NodeOp node) {
  bool isArray = node.getOpName().starts_with("TensorArray");
  std::shared_ptr<List> list =
      lists.lookup(isArray ? node.getOperands().back() : node.getOperand(0));
  if (!list || node.is("TensorListElementShape"))
    return;
  effects.addCauses(node, node.getOperands());
  Builder builder(node.getContext());
  if (isAnyOf(node, {"TensorListLength", "TensorArraySizeV3"}))
    return rewriteAsConst(
        node,
        Tensor::fromInts({}, int64_t(list->size())).toAttr(node.getContext()));

  std::optional<SmallVector<int64_t>> positions =
      node.is("TensorListStack")
          ? llvm::to_vector(llvm::seq<int64_t>(list->size()))
          : getPositions(node.getOperand(1));
  if (!positions || positions->empty())
    return;
  SmallVector<Value> items;
  for (size_t position : *positions)
    if (position >= list->size() || !items.emplace_back((*list)[position]))
      return;
  if (isAnyOf(node, {"TensorListGetItem", "TensorArrayReadV3"}))
    return rewriteAsIdentity(node, items.front());
  rewriteNode(node, "Pack", items,
              {{"N", builder.getI64IntegerAttr(items.size())},
               {"T", TypeAttr::get(getElementTypeOrSelf(node.getResult(0)))}});
}

void Specializer::followList(NodeOp node) {
  if (hasTrait(node, NodeTrait::Forwards)) {
    for (auto [operand, port] :
         llvm::zip(node.getOperands(), node.getResults()))
      if (std::shared_ptr<List> list = lists.lookup(operand))
        lists[port] = list;
  } else if (node.getNumResults() != 0 && inliner.hasRoom() &&
             hasTrait(node, NodeTrait::WritesList)) {
    writeList(node);
  } else if (node.getNumResults() == 1 &&
             hasTrait(node, NodeTrait::ReadsList)) {
    readList(node);
  }
}
