// The last tensor of a model has no consumer to read its quantizer, and users
// fetch it by its name. So its producer takes another name, and the old one
// goes to a node that passes on the quantized value.

#include "CompatibleSchemes.h"

#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// The operand of `node` that can carry its own result through it unchanged.
/// TensorFlow moves an edge only to a tensor of the same shape.
static std::optional<unsigned> findPassage(NodeOp node,
                                           const TrainingGraph &model) {
  using enum NodeTrait;
  if (node.getNumResults() != 1)
    return std::nullopt;
  if (llvm::is_contained({OpRole::Activation, OpRole::Bias}, getRole(node)) ||
      matchTrait(node.getResult(0), Forwards))
    return 0;
  if (!matchTrait(node.getResult(0), Adds | Subtracts | Multiplies | Divides))
    return std::nullopt;

  auto getDepth = [&](unsigned position) {
    return model.getDepth(node.getOperand(position).getDefiningOp());
  };
  SmallVector<unsigned, 2> positions{0};
  if (hasTrait(node, Adds | Multiplies))
    positions.insert(
        getDepth(1) > getDepth(0) ? positions.begin() : positions.end(), 1);
  GraphAnalysis analysis(model.graph);
  for (unsigned position : positions)
    if (succeeded(
            verifyCompatibleShape(analysis.getType(node.getOperand(position)),
                                  analysis.getType(node.getResult(0)))))
      return position;
  return std::nullopt;
}

/// A copy of `node` that returns its result, which it takes at `position`.
static NodeOp createNeutralCopy(NodeOp node, unsigned position,
                                OpBuilder &builder, NodeIndex &index) {
  SmallVector<Value> operands(node.getOperands());
  if (operands.size() == 2) {
    bool scales = hasTrait(node, NodeTrait::Multiplies | NodeTrait::Divides);
    Value &other = operands[1 - position];
    Type dtype = getElementTypeOrSelf(node.getResult(0));
    NodeOp neutral = index.createNode(builder, node.getNodeName() + "/neutral",
                                      scales ? "OnesLike" : "ZerosLike", other,
                                      dtype, {{"T", TypeAttr::get(dtype)}});
    neutral.setDeviceAttr(node.getDeviceAttr());
    other = neutral.getResult(0);
  }
  operands[position] = node.getResult(0);
  auto copy = cast<NodeOp>(builder.clone(*node));
  copy->setOperands(operands);
  copy.assign(kInferenceInputAttr, builder.getI64IntegerAttr(position));
  return copy;
}

static NodeOp createIdentity(NodeOp node, OpBuilder &builder,
                             NodeIndex &index) {
  auto dtypes = llvm::map_to_vector(node.getResults(), [&](Value result) {
    Type dtype = getElementTypeOrSelf(result);
    return isa<UnknownType>(dtype) ? builder.getF32Type() : dtype;
  });
  bool isSingle = dtypes.size() == 1;
  NodeOp identity = index.createNode(
      builder, node.getNodeName() + "/quantized",
      isSingle ? "Identity" : "IdentityN", node.getResults(), dtypes,
      {{"T", isSingle ? Attribute(TypeAttr::get(dtypes.front()))
                      : builder.getTypeArrayAttr(dtypes)}});
  identity.setDeviceAttr(node.getDeviceAttr());
  return identity;
}

LogicalResult qat::giveReaders(PlacementPlan &plan, const TrainingGraph &model,
                               bool inPlace) {
  std::optional<NodeIndex> index;
  DenseMap<Operation *, NodeOp> readers;
  for (PlannedQuantizer &quantizer : plan.quantizers) {
    auto node = quantizer.tensor.getDefiningOp<NodeOp>();
    // The name of an input is there to be fed.
    if (!quantizer.edges.empty() || quantizer.takesName || !node ||
        node.getNumOperands() == 0 || hasTrait(node, NodeTrait::HasDefault))
      continue;
    std::optional<unsigned> position =
        inPlace ? findPassage(node, model)
                : cast<OpResult>(quantizer.tensor).getResultNumber();
    if (!position)
      return emitError(node.getLoc(), "the model ends in this ")
             << node.getOpName()
             << ", which in a live graph would still give the float value; "
                "pass it through tf.identity before the rewrite";
    if (!index)
      index.emplace(model.graph);
    NodeOp &reader = readers[node];
    if (!reader) {
      std::string name = node.getNodeName().str();
      OpBuilder builder(node.getContext());
      builder.setInsertionPointAfter(node);
      reader = inPlace ? createNeutralCopy(node, *position, builder, *index)
                       : createIdentity(node, builder, *index);
      index->setName(node, name + kUnquantizedSuffix);
      index->setName(reader, name);
    }
    quantizer.edges.push_back(&reader->getOpOperand(*position));
  }
  return success();
}
