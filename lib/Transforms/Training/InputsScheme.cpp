#include "CompatibleSchemes.h"
#include "qat/TensorFlow/TrainingNodes.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// What the op that produces a tensor says about its range.
struct RangeRule {
  bool isSigned = true;
  std::optional<std::pair<float, float>> bounds;

  RangeRule join(const RangeRule &other) const {
    RangeRule joined{isSigned || other.isSigned};
    if (bounds && other.bounds)
      joined.bounds = {std::min(bounds->first, other.bounds->first),
                       std::max(bounds->second, other.bounds->second)};
    return joined;
  }
};

class InputsPlanner {
public:
  InputsPlanner(const TrainingGraph &model, const InputsSchemeOptions &options)
      : model(model), options(options), index(model.graph) {}

  PlacementPlan plan();

private:
  RangeRule getRule(Value tensor) const {
    return rules.lookup(tensor.getDefiningOp());
  }
  RangeRule deriveRule(NodeOp node) const;
  std::string claimScope(Value tensor);
  PlannedQuantizer planQuantizer(Value tensor);
  void planLayer(NodeOp layer);

  const TrainingGraph &model;
  const InputsSchemeOptions &options;
  NodeIndex index;
  DenseMap<Operation *, RangeRule> rules;
  DenseMap<Value, size_t> positions;
  DenseSet<Operation *> claimed;
  PlacementPlan result;
};

} // namespace

RangeRule InputsPlanner::deriveRule(NodeOp node) const {
  StringRef op = node.getOpName();
  if (op == "Relu")
    return {false};
  if (op == "Relu6")
    return {false, {{0, 6}}};
  if (op == "Sigmoid")
    return {false, {{0, 1}}};
  if (op == "Tanh")
    return {true, {{-1, 1}}};
  if (node.getNumOperands() == 0 ||
      !llvm::is_contained({"Identity", "Reshape", "ConcatV2", "MaxPool",
                           "AvgPool", "MaxPool3D", "AvgPool3D"},
                          op))
    return {};
  RangeRule rule = getRule(node.getOperand(0));
  if (op == "ConcatV2")
    for (Value part : node.getInputs().drop_back())
      rule = rule.join(getRule(part));
  return rule;
}

/// The producer's name, unless another tensor or variable has that scope.
std::string InputsPlanner::claimScope(Value tensor) {
  Operation *producer = tensor.getDefiningOp();
  std::string scope = getNodeName(producer).str();
  if (!claimed.insert(producer).second)
    scope +=
        "/port_" + std::to_string(cast<OpResult>(tensor).getResultNumber());
  while (index.lookupNode(scope + "/Min/Variable") ||
         index.lookupNode(scope + "/Max/Variable"))
    scope += "/quant";
  return scope;
}

PlannedQuantizer InputsPlanner::planQuantizer(Value tensor) {
  std::string scope = claimScope(tensor);
  RangeRule rule = getRule(tensor);
  PlannedQuantizer quantizer{tensor};
  quantizer.formula = options.formula;
  quantizer.numBits =
      model.dependsOnData(tensor) ? options.activationBits : options.weightBits;
  if (options.formula == FakeQuantFormula::Qdq) {
    quantizer.name = scope + "/QuantizeAndDequantizeV2";
    quantizer.signedInput = rule.isSigned;
    // TensorFlow's kernel stops short of 63 bits, far beyond any float's reach.
    FakeQuantSpec spec{.formula = options.formula,
                       .signedInput = rule.isSigned};
    quantizer.numBits = std::min(quantizer.numBits, spec.getMostBits());
  } else {
    quantizer.name = scope + "/FakeQuantWithMinMaxVars";
  }
  if (rule.bounds)
    quantizer.range = FixedRange{rule.bounds->first, rule.bounds->second,
                                 scope + "/InputMin", scope + "/InputMax"};
  else
    quantizer.range = ObservedRange{.rule = UpdateRule::Average,
                                    .name = scope + "/observe",
                                    .readOnly = !options.training,
                                    .resource = options.resource,
                                    .minVariable = scope + "/Min/Variable",
                                    .maxVariable = scope + "/Max/Variable"};
  return quantizer;
}

void InputsPlanner::planLayer(NodeOp layer) {
  std::string obstacle = model.findObstacle(layer);
  if (!layer.is("MatMul") && !layer.is("Conv2D"))
    obstacle = "scheme 'inputs' covers only MatMul and Conv2D";
  for (OpOperand &edge : layer->getOpOperands()) {
    if (getProducingQuantizer(edge.get()))
      continue;
    if (!obstacle.empty())
      return result.floatOps.push_back({layer, obstacle});
    auto [position, isNew] =
        positions.try_emplace(edge.get(), result.quantizers.size());
    if (isNew)
      result.quantizers.push_back(planQuantizer(edge.get()));
    result.quantizers[position->second].edges.push_back(&edge);
  }
}

PlacementPlan InputsPlanner::plan() {
  for (Operation *op : model.order)
    if (auto node = dyn_cast<NodeOp>(op))
      rules[op] = deriveRule(node);
  GraphOp graph = model.graph;
  for (NodeOp node : graph.getOps<NodeOp>())
    if (isLayerOp(node.getOpName()) && !model.isBackward(node) &&
        !model.isSuperseded(node))
      planLayer(node);
  return std::move(result);
}

PlacementPlan qat::planInputsScheme(const TrainingGraph &model,
                                    const InputsSchemeOptions &options) {
  return InputsPlanner(model, options).plan();
}
