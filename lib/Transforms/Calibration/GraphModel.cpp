#include "qat/Transforms/GraphModel.h"

#include "GraphSlice.h"

#include "qat/Dialect/Constants.h"
#include "qat/Quantization/Placement/Plan.h"
#include "qat/Quantization/Placement/Roles.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/Freeze.h"
#include "qat/Transforms/HalfPrecision.h"

using namespace mlir;
using namespace mlir::qat;

/// The scope, within that of a layer, of a bias that calibration has added.
constexpr StringLiteral kAddedBiasSuffix = "/bias_correction";

namespace {

struct GraphFacts : TensorFacts {
  explicit GraphFacts(GraphOp graph) : analysis(graph) {}

  TensorType getType(Value tensor) override { return analysis.getType(tensor); }
  bool isConstant(Value tensor) override { return analysis.isConstant(tensor); }
  Tensor getConstant(Value tensor) override {
    return analysis.getConstant(tensor);
  }

  GraphAnalysis analysis;
};

class GraphModel : public CalibrationModel {
public:
  explicit GraphModel(GraphOp graph) : CalibrationModel(graph), graph(graph) {}

  SmallVector<Value> getInputs() const override {
    return getGraphInputs(graph).value_or(SmallVector<Value>());
  }
  std::string getName(Value tensor) const override;
  TensorType getDeclaredType(Value input) const override;

  std::unique_ptr<TensorFacts> analyze(ArrayRef<Tensor> batch) const override;
  Obstacles findObstacles(ArrayRef<Tensor> batch) const override;
  Slice slice(ArrayRef<Value> inputs, ArrayRef<Value> outputs,
              const SliceEdits &edits) const override {
    return sliceGraph(graph, inputs, outputs, edits);
  }

  Tensor getStored(Value tensor) const override {
    return readConst(tensor).value_or(Tensor());
  }
  void setStored(Value tensor, const Tensor &value) override {
    tensor.getDefiningOp<NodeOp>().assign("value", value.toAttr(getContext()));
  }
  bool isSum(Operation *op) const override;
  bool takesBias(Operation *layer) const override {
    return getLayerWeights(cast<NodeOp>(layer)) || getPlacementRole(layer).rows;
  }
  Value getOwnBias(Operation *layer, ArrayRef<int64_t> channels) override;

  void markUnrounded(Value tensor) override {
    if (auto node = tensor.getDefiningOp<NodeOp>())
      node.assign(kUnroundedAttr, BoolAttr::get(getContext(), true));
  }

  void removeQuantizer(FakeQuantOp quantizer) override;
  LogicalResult foldConstants(MutableArrayRef<FakeQuantOp> quantizers) override;

private:
  std::unique_ptr<CalibrationModel> wrap(Operation *copy) const override {
    return getCalibrationModel(cast<GraphOp>(copy));
  }

  GraphOp graph;
};

} // namespace

std::unique_ptr<CalibrationModel> qat::getCalibrationModel(GraphOp graph) {
  return std::make_unique<GraphModel>(graph);
}

std::string GraphModel::getName(Value tensor) const {
  StringRef node = getNodeName(tensor.getDefiningOp());
  if (tensor.getDefiningOp()->getNumOperands() > 0)
    for (StringRef suffix :
         {kAddedBiasSuffix, kUnquantizedSuffix, kWidenedSuffix})
      node.consume_back(suffix);
  return (node + ":" + Twine(cast<OpResult>(tensor).getResultNumber())).str();
}

TensorType GraphModel::getDeclaredType(Value input) const {
  auto node = input.getDefiningOp<NodeOp>();
  TensorType type = node ? qat::getDeclaredType(node) : TensorType();
  return type ? type : cast<TensorType>(input.getType());
}

std::unique_ptr<TensorFacts> GraphModel::analyze(ArrayRef<Tensor> batch) const {
  auto facts = std::make_unique<GraphFacts>(graph);
  for (auto [input, data] : llvm::zip(getInputs(), batch))
    facts->analysis.assumeType(input, data.getTensorType(getContext()));
  return facts;
}

Obstacles GraphModel::findObstacles(ArrayRef<Tensor> batch) const {
  std::unique_ptr<TensorFacts> fed = analyze(batch), declared = analyze({});
  std::optional<ControlFlow> flow = ControlFlow::ofStructured(graph);
  // A node that fails only on the shapes of the samples is no obstacle: the
  // samples are wrong, and running them will say how.
  auto getSources = [&](Operation *node) -> ValueRange {
    const Structure *whole = flow ? flow->getStructure(node) : nullptr;
    return whole ? ValueRange(whole->captured.getArrayRef())
                 : node->getOperands();
  };
  auto isRefused = [&](Operation *node) {
    auto isUnknown = [&](Value tensor) {
      return !fed->getType(tensor).hasRank() &&
             !declared->getType(tensor).hasRank();
    };
    return !batch.empty() && node->getNumResults() > 0 &&
           !(flow &&
             (flow->isList(node->getResult(0)) || flow->getOutermost(node) ||
              closesLoop(node) || flow->isNested(node->getResult(0)))) &&
           isUnknown(node->getResult(0)) &&
           llvm::all_of(getSources(node), [&](Value operand) {
             return (flow && flow->isList(operand)) ||
                    fed->getType(operand).hasRank();
           });
  };
  Obstacles obstacles;
  for (Operation *node :
       sortTopologically(graph).value_or(SmallVector<Operation *>())) {
    // A quantizer that still has its observer is bypassed.
    if (isa<ObserveOp>(node))
      continue;
    Operation *cause = nullptr;
    for (Value operand : node->getOperands())
      cause = cause ? cause : obstacles.lookup(operand.getDefiningOp());
    // What follows a choice by data cannot be compared, element by element.
    if (cause || !isConvertible(node) || isRefused(node) ||
        hasTrait(node, NodeTrait::PicksByData))
      obstacles[node] = cause ? cause : node;
  }
  // A structure runs whole or not at all, and its cause may come back to it.
  for (size_t visited = 0; flow && visited < obstacles.size(); ++visited) {
    auto [node, cause] = obstacles.begin()[visited];
    SmallVector<Operation *> stopped(node->getUsers());
    for (const Structure *whole :
         {flow->getOutermost(node), flow->getStructure(node)})
      if (whole && (whole->results.front() == node ||
                    !obstacles.contains(whole->results.front()))) {
        llvm::append_range(stopped, whole->nodes);
        llvm::append_range(stopped, whole->results);
      }
    for (Operation *other : stopped)
      if (!isa<ObserveOp>(other))
        obstacles.try_emplace(other, cause);
  }
  return obstacles;
}

bool GraphModel::isSum(Operation *op) const {
  auto node = dyn_cast<NodeOp>(op);
  return node &&
         (getRole(node) == OpRole::Bias || getRole(node) == OpRole::Sum);
}

static NodeOp findOwnBias(NodeOp layer, ArrayRef<int64_t> channels) {
  Value result = layer->getResult(0);
  auto user =
      result.hasOneUse() ? dyn_cast<NodeOp>(*result.user_begin()) : NodeOp();
  if (!user ||
      !(getRole(user) == OpRole::Bias || hasTrait(user, NodeTrait::Adds)) ||
      isChannelsFirst(user) != isChannelsFirst(layer))
    return nullptr;
  NodeOp bias =
      matchNode(user->getOperand(user->getOperand(0) == result), "Const");
  if (!bias || !bias->hasOneUse())
    return nullptr;
  RankedTensorType type = getTensorType(bias.lookup("value"));
  return type && type.getNumElements() == llvm::product_of(channels) &&
                 type.getShape().take_back(channels.size()) == channels
             ? bias
             : nullptr;
}

Value GraphModel::getOwnBias(Operation *op, ArrayRef<int64_t> channels) {
  auto layer = cast<NodeOp>(op);
  if (NodeOp bias = findOwnBias(layer, channels))
    return bias.getResult(0);
  NodeIndex index(graph);
  OpBuilder builder(getContext());
  builder.setInsertionPointAfter(layer);
  std::string name = (layer.getNodeName() + kAddedBiasSuffix).str();
  NodeOp bias = index.createConst(builder, name + "/bias",
                                  Tensor(ScalarType::F32, channels));
  Type dtype = builder.getF32Type();
  NodeOp sum = index.createNode(builder, name,
                                channels.size() == 1 ? "BiasAdd" : "AddV2",
                                {layer->getResult(0), bias->getResult(0)},
                                dtype, {{"T", TypeAttr::get(dtype)}});
  if (isChannelsFirst(layer))
    sum.assign("data_format", builder.getStringAttr("NCHW"));
  layer->getResult(0).replaceAllUsesExcept(sum->getResult(0), sum);
  return bias.getResult(0);
}

void GraphModel::removeQuantizer(FakeQuantOp quantizer) {
  NodeIndex index(graph);
  Operation *producer = quantizer.getInput().getDefiningOp();
  Operation *observer = quantizer.getMin().getDefiningOp();
  std::string name = getNodeName(quantizer).str();
  quantizer.getResult().replaceAllUsesWith(quantizer.getInput());
  index.erase(quantizer);
  index.erase(observer);
  if (getNodeName(producer) == name + kUnquantizedSuffix.str())
    index.setName(producer, name);
}

LogicalResult
GraphModel::foldConstants(MutableArrayRef<FakeQuantOp> quantizers) {
  auto names = llvm::map_to_vector(
      quantizers, [](FakeQuantOp op) { return getNodeName(op).str(); });
  if (failed(freezeGraph(graph, {.unrolling = Unrolling::Never})))
    return failure();
  NodeIndex index(graph);
  for (auto [quantizer, name] : llvm::zip_equal(quantizers, names))
    quantizer = dyn_cast_or_null<FakeQuantOp>(index.lookupNode(name));
  return success();
}
