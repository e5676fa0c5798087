// Takes apart what Grappler and `optimize_for_inference` have fused, so that
// placement and folding see plain layers.

#include "Steps.h"

#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// Makes the parts of a fused node, each of which reads the one before.
class Chain {
public:
  Chain(NodeOp fused, NodeIndex &index)
      : fused(fused), index(index), last(fused.getOperand(0)) {}

  /// The part takes the attributes `keys` from the fused node.
  NodeOp append(StringRef opName, ValueRange others, ArrayRef<StringRef> keys) {
    OpBuilder builder(fused);
    SmallVector<Value> operands{last};
    llvm::append_range(operands, others);
    Type dtype = getElementTypeOrSelf(fused.getResult(0));
    const OpRow *row = lookupOp(opName);
    size_t ports = getOpOutputs(*row, nullptr, fused.getContext())->size();
    NodeOp part = index.createNode(
        builder, fused.getNodeName() + "/" + opName, opName, operands,
        SmallVector<Type>(ports, dtype), {{"T", TypeAttr::get(dtype)}});
    for (StringRef key : keys)
      part.assign(key, fused.lookup(key));
    last = part.getResult(0);
    return part;
  }

  void finish() { rewriteAsIdentity(fused, last); }

private:
  NodeOp fused;
  NodeIndex &index;
  Value last;
};
} // namespace

static void unfusePadding(NodeOp node, Chain &chain) {
  ValueRange operands = node.getOperands().drop_front();
  if (node.is("FusedResizeAndPadConv2D")) {
    chain.append("ResizeBilinear", operands.front(), {})
        .assign("align_corners", node.lookup("resize_align_corners"));
    operands = operands.drop_front();
  }
  chain.append("MirrorPad", operands[0], {"mode"});
  chain.append("Conv2D", operands[1], {"strides", "padding"});
}

/// How many further operands a fused step takes; nothing for an unknown one.
static std::optional<size_t> countOperands(Attribute step) {
  auto name = dyn_cast<StringAttr>(step);
  return llvm::StringSwitch<std::optional<size_t>>(name ? name.getValue() : "")
      .Cases({"BiasAdd", "Add"}, 1)
      .Case("FusedBatchNorm", 4)
      .Cases({"Relu", "Relu6", "Elu", "LeakyRelu", "Sigmoid", "Tanh"}, 0)
      .Default(std::nullopt);
}

static bool unfuseLayer(NodeOp node, Chain &chain) {
  auto steps = node.lookup<ArrayAttr>("fused_ops");
  if (!steps || !llvm::all_of(steps, countOperands))
    return false;
  size_t total = 2;
  for (Attribute step : steps)
    total += *countOperands(step);
  if (total != node.getNumOperands())
    return false;

  StringRef layer = node.getOpName().drop_front(StringRef("_Fused").size());
  if (layer == "MatMul")
    chain.append(layer, node.getOperand(1), {"transpose_a", "transpose_b"});
  else
    chain.append(layer, node.getOperand(1),
                 {"strides", "padding", "explicit_paddings", "dilations",
                  "data_format"});
  ValueRange rest = node.getOperands().drop_front(2);
  for (StringAttr step : steps.getAsRange<StringAttr>()) {
    size_t count = *countOperands(step);
    NodeOp part = chain.append(step, rest.take_front(count), {});
    rest = rest.drop_front(count);
    if (step == "BiasAdd" || step == "FusedBatchNorm")
      part.assign("data_format", node.lookup("data_format"));
    if (step == "LeakyRelu")
      part.assign("alpha", node.lookup("leakyrelu_alpha"));
    if (step == "FusedBatchNorm") {
      part.assign("epsilon", node.lookup("epsilon"));
      part.assign("is_training", BoolAttr::get(node.getContext(), false));
    }
  }
  return true;
}

bool qat::unfuse(NodeOp node, NodeIndex &index) {
  bool padded = node.is("FusedPadConv2D") || node.is("FusedResizeAndPadConv2D");
  bool layer = node.is("_FusedConv2D") || node.is("_FusedMatMul") ||
               node.is("_FusedDepthwiseConv2dNative");
  if (!(padded || layer) || node.getNumResults() != 1)
    return false;
  Chain chain(node, index);
  if (padded)
    unfusePadding(node, chain);
  else if (!unfuseLayer(node, chain))
    return false;
  chain.finish();
  return true;
}
