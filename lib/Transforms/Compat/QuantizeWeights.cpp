// Stores a graph's float constants as codes behind a `Dequantize`.

#include "qat/Dialect/Constants.h"
#include "qat/Numerics/Quantizers.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Quantizers.h"

namespace mlir::qat {
#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

/// The operands of `op` whose small values matter as much as their large ones.
static ValueRange getSensitiveOperands(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  if (hasTrait(op, NodeTrait::TakesRoot))
    return op->getOperands();
  OpRole role = node ? getRole(node) : OpRole::Other;
  if (isQuantizer(op) || role == OpRole::Quantizer || role == OpRole::Norm)
    return op->getOperands().drop_front();
  return {};
}

/// The nodes that hold ranges and the statistics of normalizations.
static DenseSet<Operation *> findSensitiveNodes(GraphOp graph) {
  SmallVector<Value> pending;
  for (Operation &op : *graph.getBody())
    llvm::append_range(pending, getSensitiveOperands(&op));
  DenseSet<Operation *> found;
  while (!pending.empty()) {
    auto node = pending.pop_back_val().getDefiningOp<NodeOp>();
    if (node && found.insert(node).second &&
        llvm::is_contained({OpRole::Identity, OpRole::Sum}, getRole(node)))
      llvm::append_range(pending, node.getInputs());
  }
  return found;
}

/// Why `spec` cannot store `weights`, or nothing if it can.
static StringRef findObstacle(const CodeSpec &spec, const Tensor &weights,
                              const MinMax &range) {
  auto isFinite = [](float value) { return std::isfinite(value); };
  if (!llvm::all_of(weights.getValues<float>(), isFinite) ||
      !isFinite(float(range.max.getFloat(0) - range.min.getFloat(0))))
    return "its range is not finite";
  if (spec.mode == QuantizeMode::Scaled && !spec.isSigned() &&
      range.min.getFloat(0) < 0)
    return "an unsigned type in mode scaled has no negative values";
  return {};
}

static LogicalResult quantizeConstant(NodeOp node, const Tensor &weights,
                                      const CodeSpec &spec, NodeIndex &index) {
  MinMax range = measureRange(weights, std::nullopt);
  if (StringRef why = findObstacle(spec, weights, range); !why.empty()) {
    emitWarning(node.getLoc()) << "left in float: " << why;
    return success();
  }
  Encoded encoded = encode(spec, weights, range);

  OpBuilder builder(node);
  auto store = [&](StringRef suffix, const Tensor &value) {
    NodeOp part =
        index.createConst(builder, node.getNodeName() + "/" + suffix, value);
    // Inside a loop, a control edge is what puts a constant into the frame.
    part.setAfterAttr(node.getAfterAttr());
    part.setDeviceAttr(node.getDeviceAttr());
    return part;
  };
  NodeOp codes = store("quantized", encoded.codes);
  NodeOp min = store("min_range", encoded.range.min);
  NodeOp max = store("max_range", encoded.range.max);
  Type dtype = getCodeType(node.getContext(), spec.type);
  codes.assign("dtype", TypeAttr::get(dtype));
  codes.assign("value", EncodedAttr::get(
                            node.getContext(),
                            RankedTensorType::get(weights.getShape(), dtype),
                            /*packed=*/true, codes.lookup("value"), {}));
  codes.getResult(0).setType(UnrankedTensorType::get(dtype));

  auto decoder = DecodeOp::create(builder, node.getLoc(), codes.getResult(0),
                                  min.getResult(0), max.getResult(0), spec);
  index.replace(node, decoder);
  return spellQuantizerAsNode(decoder, index);
}

namespace {
struct QuantizeWeightsPass
    : qat::impl::QuantizeWeightsPassBase<QuantizeWeightsPass> {
  using Base::Base;

  FailureOr<CodeSpec> getSpec() {
    CodeSpec spec;
    spec.minimumRange = 0;
    Location loc = getOperation().getLoc();
    auto chosenMode = symbolizeQuantizeMode(StringRef(mode).lower());
    if (!chosenMode)
      return emitError(loc, "the mode must be scaled, min_combined or "
                            "min_first, not '")
             << mode << "'";
    spec.mode = *chosenMode;
    // 32-bit codes would save nothing, and TensorFlow wraps their top level.
    using enum ScalarType;
    for (ScalarType storage : {I8, U8, I16, U16}) {
      spec.type = storage;
      if (getDTypeName(getCodeType(&getContext(), storage)) == dtype)
        return spec;
    }
    return emitError(loc, "the dtype must be qint8, quint8, qint16 or "
                          "quint16, not '")
           << dtype << "'";
  }

  /// Null unless `node` is a constant that codes would make smaller.
  Tensor getWeights(NodeOp node) {
    if (!hasTrait(node, NodeTrait::Constant) || node.getNumResults() != 1)
      return {};
    ElementsAttr value = readElements(node.lookup("value"));
    if (!value || !value.getElementType().isF32() ||
        isa<SplatElementsAttr>(value) || value.empty() ||
        value.getNumElements() < minimumSize)
      return {};
    return Tensor::fromAttr(value).value_or(Tensor());
  }

  void runOnOperation() override {
    FailureOr<CodeSpec> spec = getSpec();
    FailureOr<GraphOp> graph = getOnlyGraph(getOperation());
    if (failed(spec) || failed(graph))
      return signalPassFailure();
    ResourceReleaser releaser(*graph);
    NodeIndex index(*graph);
    DenseSet<Operation *> sensitive = findSensitiveNodes(*graph);
    for (NodeOp node : llvm::make_early_inc_range(graph->getOps<NodeOp>())) {
      Tensor weights = getWeights(node);
      if (weights && (weights.getRank() > 1 || !sensitive.contains(node)) &&
          failed(quantizeConstant(node, weights, *spec, index)))
        return signalPassFailure();
    }
    releaser.release();
  }
};
} // namespace
