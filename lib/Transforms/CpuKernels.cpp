#include "qat/Transforms/CpuKernels.h"

#include "qat/Dialect/Graph.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

static bool hasGroups(NodeOp node, GraphAnalysis &analysis) {
  using enum NodeTrait;
  if (getRole(node) != OpRole::Layer || node.getNumResults() != 1 ||
      hasTrait(node, MatrixProduct | Depthwise | Transposed))
    return false;
  TensorType image = analysis.getType(node.getOperand(0));
  TensorType filter = analysis.getType(node.getOperand(1));
  if (!image.hasRank() || !filter.hasStaticShape() || filter.getRank() < 4 ||
      image.getRank() != filter.getRank())
    return false;
  int64_t channels =
      image.getDimSize(isChannelsFirst(node) ? 1 : image.getRank() - 1);
  return channels > filter.getShape().drop_back().back();
}

static bool lacksKernel(NodeOp node, bool isGrouped) {
  using enum NodeTrait;
  OpRole role = getRole(node);
  if (isChannelsFirst(node))
    return role == OpRole::Layer || role == OpRole::Average ||
           role == OpRole::Movement;
  auto dilations = node.lookup<ArrayAttr>("dilations");
  auto strides = node.lookup<ArrayAttr>("strides");
  return (isGrouped && hasTrait(node, Volumetric)) ||
         (dilations && !llvm::all_equal(dilations) &&
          hasTrait(node, Depthwise | Transposed | Volumetric)) ||
         (strides && strides.size() == 4 && strides[1] != strides[2] &&
          hasTrait(node, Depthwise));
}

/// Of the ops that only forward a tensor, the optimizer keeps this one.
static void preventFusion(NodeOp layer, NodeIndex &index) {
  Value result = layer.getResult(0);
  if (llvm::all_of(result.getUsers(),
                   [](Operation *user) { return isAnyOf(user, {"Snapshot"}); }))
    return;
  OpBuilder builder(layer.getContext());
  builder.setInsertionPointAfter(layer);
  Type dtype = getElementTypeOrSelf(result);
  NodeOp copy =
      index.createNode(builder, layer.getNodeName() + "/unfused", "Snapshot",
                       result, dtype, {{"T", TypeAttr::get(dtype)}});
  result.replaceAllUsesExcept(copy.getResult(0), copy);
}

/// For the ops that TensorFlow would not even place on a CPU.
static void moveChannelsLast(NodeOp node, NodeIndex &index) {
  OpBuilder builder(node);
  std::string name = node.getNodeName().str();
  Type dtype = getElementTypeOrSelf(node.getResult(0));
  auto transpose = [&](Value tensor, ArrayRef<int64_t> order) {
    NodeOp axes =
        index.createConst(builder, name + "/order", Tensor::fromInts(4, order));
    return index.createNode(builder, name + "/transposed", "Transpose",
                            {tensor, axes.getResult(0)}, dtype,
                            {{"T", TypeAttr::get(dtype)}});
  };
  NodeOp twin = index.createNode(
      builder, name + "/channels_last", node.getOpName(),
      transpose(node.getOperand(0), {0, 2, 3, 1}).getResult(0), dtype,
      {{"T", TypeAttr::get(dtype)}, {"block_size", node.lookup("block_size")}});
  index.replace(node, transpose(twin.getResult(0), {0, 3, 1, 2}));
}

void qat::adaptToCpuKernels(GraphOp graph) {
  GraphAnalysis analysis(graph);
  SmallVector<NodeOp> grouped, unplaceable;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    bool isGrouped = hasGroups(node, analysis);
    if (isGrouped)
      grouped.push_back(node);
    if (getRole(node) == OpRole::Movement &&
        node.lookup("data_format") ==
            StringAttr::get(node.getContext(), "NCHW") &&
        node.lookup("block_size") && node.getNumResults() == 1)
      unplaceable.push_back(node);
    else if (lacksKernel(node, isGrouped))
      node.assign("_XlaCompile", BoolAttr::get(graph.getContext(), true));
  }
  NodeIndex index(graph);
  for (NodeOp layer : grouped)
    preventFusion(layer, index);
  for (NodeOp node : unplaceable)
    moveChannelsLast(node, index);
}
