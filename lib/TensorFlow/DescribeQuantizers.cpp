#include "qat/TensorFlow/DescribeQuantizers.h"

#include "qat/Dialect/Graph.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Numerics/Grid.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

/// One end of a quantizer's range; null unless it is constant.
static Tensor findRangeEnd(Operation *op, bool isMax, GraphAnalysis &analysis) {
  if (auto typed = dyn_cast<FakeQuantOp>(op))
    if (std::optional<MinMax> range = getConstantRange(typed))
      return isMax ? range->max : range->min;
  if (auto node = dyn_cast<NodeOp>(op)) {
    if (auto real = node.lookup<FloatAttr>(isMax ? "max" : "min"))
      return Tensor::fromFloats({}, float(real.getValueAsDouble()));
    auto isGiven = node.lookup<BoolAttr>("range_given");
    if (isGiven && !isGiven.getValue())
      return {};
  }
  if (op->getNumOperands() < 3)
    return {};
  return analysis.getConstant(op->getOperand(isMax ? 2 : 1));
}

/// The extreme of that end over all channels.
static json::Value findBound(Operation *op, bool isMax,
                             GraphAnalysis &analysis) {
  Tensor values = findRangeEnd(op, isMax, analysis);
  if (!values || values.size() == 0)
    return nullptr;
  double bound = values.getFloat(0);
  for (int64_t index = 1; index < values.size(); ++index)
    bound = isMax ? std::max(bound, values.getFloat(index))
                  : std::min(bound, values.getFloat(index));
  return std::isfinite(bound) ? json::Value(bound) : nullptr;
}

static int64_t getBitWidth(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  if (auto bits = dyn_cast_or_null<IntegerAttr>(node ? node.lookup("num_bits")
                                                     : op->getAttr("num_bits")))
    return int64_t(bits.getValue().getLimitedValue(INT32_MAX));
  auto stored = node ? node.lookup<TypeAttr>("T") : nullptr;
  Type level = stored ? getValueType(stored.getValue()) : nullptr;
  return level && level.isInteger() ? level.getIntOrFloatBitWidth() : 8;
}

static bool isNode(Operation *op, ArrayRef<StringRef> kinds) {
  auto node = dyn_cast_or_null<NodeOp>(op);
  return node &&
         llvm::any_of(kinds, [&](StringRef kind) { return node.is(kind); });
}

/// Whether the quantizer stands between a division and a product with one
/// tensor that is no constant.
static bool hasRunTimeScale(Operation *op, GraphAnalysis &analysis) {
  Operation *division = op->getOperand(0).getDefiningOp();
  if (!isNode(division, {"RealDiv", "Div"}) || division->getNumOperands() != 2)
    return false;
  Value scale = division->getOperand(1);
  return llvm::any_of(op->getUsers(),
                      [&](Operation *user) {
                        return isNode(user, {"Mul"}) &&
                               llvm::is_contained(user->getOperands(), scale);
                      }) &&
         !analysis.getConstant(scale);
}

/// Whether a gather reads `tensor`, perhaps after it has been rearranged.
static bool isLookedUp(Value tensor) {
  SetVector<Value> reached;
  reached.insert(tensor);
  for (size_t index = 0; index < reached.size(); ++index)
    for (OpOperand &use : reached[index].getUses()) {
      if (use.getOperandNumber() != 0)
        continue;
      if (isNode(use.getOwner(), {"Gather", "GatherV2"}))
        return true;
      if (isNode(use.getOwner(), {"Identity", "Reshape", "Slice", "Transpose"}))
        reached.insert_range(use.getOwner()->getResults());
    }
  return false;
}

/// The rows of `tensor`, if its columns are blocks that a reshape and a
/// transpose then put below one another.
static std::optional<int64_t> findBlockSize(Value tensor,
                                            GraphAnalysis &analysis) {
  auto follow = [](Value from, StringRef kind) -> Value {
    Operation *user = from && from.hasOneUse() ? *from.user_begin() : nullptr;
    return isNode(user, kind) && user->getNumOperands() == 2 &&
                   user->getNumResults() == 1
               ? user->getResult(0)
               : Value();
  };
  Value split = follow(tensor, "Reshape"), moved = follow(split, "Transpose");
  if (!moved)
    return std::nullopt;
  TensorType stored = analysis.getType(tensor),
             blocks = analysis.getType(split);
  Tensor order = analysis.getConstant(moved.getDefiningOp()->getOperand(1));
  if (!stored.hasStaticShape() || stored.getRank() != 2 ||
      !blocks.hasStaticShape() || blocks.getRank() != 3 ||
      blocks.getDimSize(0) != stored.getDimSize(0) || !order ||
      order.toInts() != SmallVector<int64_t>{1, 0, 2})
    return std::nullopt;
  return stored.getDimSize(0);
}

static json::Object describeQuantizer(Operation *op, GraphAnalysis &analysis) {
  json::Object entry{{"name", json::fixUTF8(getNodeName(op))},
                     {"op", json::fixUTF8(getOpDisplayName(op))},
                     {"bits", getBitWidth(op)},
                     {"min", findBound(op, false, analysis)},
                     {"max", findBound(op, true, analysis)}};
  if (op->getNumOperands() == 0 || op->getNumResults() == 0)
    return entry;
  if (hasRunTimeScale(op, analysis))
    entry["run_time_scale"] = true;
  Tensor ranges = findRangeEnd(op, /*isMax=*/true, analysis);
  if (!ranges || ranges.size() < 2)
    return entry;
  if (isLookedUp(op->getResult(0)))
    entry["table"] = true;
  if (std::optional<int64_t> size = findBlockSize(op->getResult(0), analysis))
    entry["block_size"] = *size;
  return entry;
}

json::Array qat::describeQuantizers(GraphOp graph) {
  GraphAnalysis analysis(graph);
  json::Array quantizers;
  for (Operation &op : *graph.getBody()) {
    auto node = dyn_cast<NodeOp>(op);
    if (node ? getRole(node) == OpRole::Quantizer : isQuantizer(&op))
      quantizers.push_back(describeQuantizer(&op, analysis));
  }
  return quantizers;
}
