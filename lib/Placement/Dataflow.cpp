#include "qat/Placement/Dataflow.h"
#include "qat/Analysis/OpTable.h"

#include "qat/Analysis/GraphOrder.h"
#include "qat/Analysis/TrainingNodes.h"
#include "qat/Dialect/Constants.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

StringRef qat::getDisplayName(Operation *op) {
  if (isa<GraphOp>(op->getParentOp()))
    return getNodeName(op);
  if (auto named = op->getLoc()->findInstanceOf<NameLoc>())
    return named.getName();
  return op->getName().getStringRef();
}

/// Whether `op` reduces the batch, as moments, losses and observers do.
static bool reducesBatch(Operation *op) {
  if (!isAnyOf(op, {"Mean", "Sum", "Min", "Max"}) || op->getNumOperands() != 2)
    return false;
  // Computed axes are what TensorFlow emits for "all of them".
  FailureOr<Tensor> axes = readConst(op->getOperand(1));
  return failed(axes) ? bool(matchNode(op->getOperand(1), "Range"))
                      : llvm::is_contained(axes->toInts(), 0);
}

/// Whether the regions of `op` may read activations that are not operands.
static bool readsFromAbove(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  return llvm::any_of(
      captured, [](Value value) { return isa<TensorType>(value.getType()); });
}

LogicalResult Dataflow::findBoundary(Block &body) {
  auto graph = dyn_cast<GraphOp>(body.getParentOp());
  if (!graph) {
    inputs.insert_range(body.getArguments());
    llvm::append_range(ops,
                       llvm::make_pointer_range(body.without_terminator()));
    llvm::append_range(outputs, body.getTerminator()->getOperands());
    return success();
  }
  FailureOr<SmallVector<Value>> fed = getGraphInputs(graph);
  if (failed(fed))
    return failure();
  FailureOr<SmallVector<Value>> fetched = getGraphOutputs(graph);
  if (failed(fetched))
    return failure();
  FailureOr<SmallVector<Operation *>> sorted =
      graph.getOutputs() ? sortNeededNodes(graph, *fetched, *fed)
                         : sortTopologically(graph);
  if (failed(sorted))
    return failure();
  inputs.insert_range(*fed);
  outputs = std::move(*fetched);
  ops = std::move(*sorted);
  backward = findBackwardNodes(graph);
  superseded = findSupersededLayers(graph);
  inLoops = findLoopNodes(graph);
  llvm::erase_if(ops, [&](Operation *op) { return isBackward(op); });
  return success();
}

FailureOr<Dataflow> Dataflow::analyze(Block &body, bool training) {
  Dataflow flow;
  if (failed(flow.findBoundary(body)))
    return failure();
  flow.activations.insert_range(flow.inputs);
  flow.outputSet.insert_range(flow.outputs);
  for (Operation *op : flow.ops)
    flow.visit(op, training);
  return flow;
}

/// Makes a movement of an op that masks an activation at random, and of the op
/// before it that makes up for the loss.
bool Dataflow::markDropout(Operation *op) {
  SmallVector<Value, 2> kept = getActivationOperands(op);
  auto isMask = [&](Value v) { return noise.contains(v) && !isActivation(v); };
  if (!isAnyOf(op, {"Mul", "Select", "SelectV2"}) || kept.size() != 1 ||
      llvm::none_of(op->getOperands(), isMask))
    return false;
  auto position = llvm::find(op->getOperands(), kept.front());
  roles[op] = {Kind::Movement, {unsigned(position.getIndex())}};
  Operation *scale = kept.front().getDefiningOp();
  if (contains(scale) && isAnyOf(scale, {"Mul", "RealDiv", "Div"}) &&
      isActivation(scale->getOperand(0)))
    roles[scale] = {Kind::Movement, {0}};
  return true;
}

/// Masks add -10,000 or less, or subtract a million or more. A bias can be that
/// large just to cancel large sums.
static bool isHugeConstant(Value tensor, bool isBias) {
  constexpr int64_t kMostMaskElements = 1 << 24;
  ElementsAttr attr;
  if (NodeOp node = matchNode(tensor, "Const"))
    attr = node.lookup<ElementsAttr>("value");
  else
    matchPattern(tensor, m_Constant(&attr));
  if (!attr || !attr.getElementType().isF32() ||
      attr.getNumElements() > kMostMaskElements)
    return false;
  FailureOr<Tensor> data = Tensor::fromAttr(attr);
  float lowest = isBias ? -1e8F : -1e4F, highest = isBias ? 1e8F : 1e6F;
  return succeeded(data) &&
         llvm::any_of(data->getValues<float>(), [&](float value) {
           return value <= lowest || value >= highest;
         });
}

void Dataflow::markMasking(Operation *op, PlacementRole &role) {
  auto node = dyn_cast<NodeOp>(op);
  OpRole meaning = node ? qat::getRole(node) : OpRole::Other;
  bool brings =
      (role.kind == Kind::Affine && !role.divisor && meaning != OpRole::Norm) ||
      isAnyOf(op, {"Select", "SelectV2", "PadV2", "Fill"});
  bool isMasked = llvm::any_of(op->getOperands(), [&](Value operand) {
    return masked.contains(operand) ||
           (brings &&
            isHugeConstant(skipMovement(operand), meaning == OpRole::Bias));
  });
  bool picks = isAnyOf(op, {"Max", "Min", "MaxPool", "MaxPoolV2", "MaxPool3D"});
  bool carries =
      role.kind == Kind::Movement || role.kind == Kind::Affine || brings;
  if (!isMasked || !carries)
    return;
  if (!picks)
    masked.insert_range(op->getResults());
  if (picks || role.kind != Kind::Movement) {
    role.kind = Kind::Opaque;
    masking.insert(op);
  }
}

void Dataflow::visit(Operation *op, bool training) {
  auto isActive = [&](Value operand) { return isActivation(operand); };
  PlacementRole role = getPlacementRole(op);
  if (superseded.contains(op) || (training && reducesBatch(op)))
    role.kind = Kind::Parameter;
  // A delay, or a fold's correction, is gone at inference.
  if (auto node = dyn_cast<NodeOp>(op))
    if (Value kept = getInferenceValue(node))
      if (auto edge = llvm::find(op->getOperands(), kept);
          edge != op->operand_end())
        role = {Kind::Movement, {unsigned(edge.getIndex())}};
  if (role.divisor && isActivation(op->getOperand(*role.divisor)))
    role.kind = Kind::Steep;
  // A lookup in a constant table gives values that no quantizer has seen.
  if (role.kind == Kind::Movement &&
      llvm::any_of(op->getOperands(), isActive) &&
      llvm::none_of(role.data,
                    [&](unsigned i) { return isActive(op->getOperand(i)); }))
    role.kind = Kind::Opaque;
  markMasking(op, role);
  Kind kind = role.kind;
  roles[op] = std::move(role);
  if (kind == Kind::Parameter || kind == Kind::Shape)
    return;

  bool noisy = kind == Kind::Random ||
               (kind != Kind::Layer && !(training && markDropout(op)) &&
                llvm::any_of(op->getOperands(),
                             [&](Value v) { return noise.contains(v); }));
  bool source = kind == Kind::Input || kind == Kind::Random ||
                op->getNumOperands() == 0 || readsFromAbove(op);
  bool active = source || llvm::any_of(op->getOperands(), isActive);
  for (OpResult result : op->getResults()) {
    bool isMask = noisy && (isAnyOf(op, {"Floor"}) ||
                            getElementTypeOrSelf(result).isInteger(1));
    if (noisy)
      noise.insert(result);
    if (roles[op].portwise ? isActivation(getMovedOperand(result))
                           : active && !isMask)
      activations.insert(result);
    if (kind == Kind::Input)
      inputs.insert(result);
  }
}

const PlacementRole &Dataflow::getRole(Operation *op) const {
  static const PlacementRole opaque;
  auto found = roles.find(op);
  return found == roles.end() ? opaque : found->second;
}

SmallVector<Value, 2> Dataflow::getActivationOperands(Operation *op) const {
  SmallVector<Value, 2> operands;
  for (unsigned position : getRole(op).data)
    if (isActivation(op->getOperand(position)))
      operands.push_back(op->getOperand(position));
  return operands;
}

Value Dataflow::getMovedOperand(OpResult result) const {
  Operation *op = result.getOwner();
  const PlacementRole &role = getRole(op);
  if (role.portwise && result.getResultNumber() < op->getNumOperands())
    return op->getOperand(result.getResultNumber());
  return role.data.empty() ? Value() : op->getOperand(role.data.front());
}

Value Dataflow::skipMovement(Value tensor) const {
  while (!isInput(tensor) &&
         getKind(tensor.getDefiningOp()) == Kind::Movement) {
    Value source = getMovedOperand(cast<OpResult>(tensor));
    if (!source)
      break;
    tensor = source;
  }
  return tensor;
}

SmallVector<OpOperand *, 2> Dataflow::getFlowingUses(Value tensor) const {
  auto measures = [&](Operation *op) {
    Kind kind = getKind(op);
    return !contains(op) || op->getNumResults() == 0 || kind == Kind::Shape ||
           kind == Kind::Parameter;
  };
  SmallVector<OpOperand *, 2> uses;
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    bool feedsVariance = isAnyOf(user, {"Square", "SquaredDifference"}) &&
                         !user->use_empty() &&
                         llvm::all_of(user->getUsers(), measures);
    auto node = dyn_cast<NodeOp>(user);
    bool isSummary = node && node.getOpName().ends_with("Summary");
    if (!measures(user) && !feedsVariance && !isSummary)
      uses.push_back(&use);
  }
  return uses;
}

Operation *Dataflow::getOnlyUser(Value tensor) const {
  SmallVector<OpOperand *, 2> uses = getFlowingUses(tensor);
  return uses.size() == 1 && !isOutput(tensor) ? uses.front()->getOwner()
                                               : nullptr;
}

SmallVector<Operation *> Dataflow::getEpilogue(Operation *layer) const {
  SmallVector<Operation *> chain;
  size_t length = 0;
  bool clamped = false;
  Operation *op = layer;
  while (op->getNumResults() > 0 && (op = getOnlyUser(op->getResult(0)))) {
    Kind kind = getKind(op);
    bool continues = kind == Kind::Clamp ||
                     (kind == Kind::Affine && !clamped) ||
                     (kind == Kind::Movement && op->getNumResults() == 1);
    if (!continues || getActivationOperands(op).size() != 1)
      break;
    clamped |= kind == Kind::Clamp;
    chain.push_back(op);
    if (kind != Kind::Movement)
      length = chain.size();
  }
  chain.truncate(length);
  return chain;
}
