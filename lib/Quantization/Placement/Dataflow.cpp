#include "qat/Quantization/Placement/Dataflow.h"

#include "qat/Quantization/Placement/GraphInterface.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

#include "qat/Quantization/Placement/GraphInterface.cpp.inc"

StringRef qat::getDisplayName(Operation *op) {
  if (isa<GraphInterface>(op->getParentOp()))
    return getNodeName(op);
  if (auto named = op->getLoc()->findInstanceOf<NameLoc>())
    return named.getName();
  return op->getName().getStringRef();
}

/// Makes `role` that of an op which passes on its operand `position`.
static void makeMovement(PlacementRole &role, unsigned position) {
  role = {.kind = Kind::Movement, .data = {position}, .hints = role.hints};
}

/// Whether the regions of `op` may read activations that are not operands.
static bool readsFromAbove(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  return llvm::any_of(
      captured, [](Value value) { return isa<TensorType>(value.getType()); });
}

LogicalResult Dataflow::findBoundary(Block &body) {
  auto graph = dyn_cast<GraphInterface>(body.getParentOp());
  if (!graph) {
    inputs.insert_range(body.getArguments());
    llvm::append_range(ops,
                       llvm::make_pointer_range(body.without_terminator()));
    llvm::append_range(outputs, body.getTerminator()->getOperands());
    return success();
  }
  FailureOr<GraphOutline> outline = graph.getOutline();
  if (failed(outline))
    return failure();
  inputs.insert_range(outline->inputs);
  outputs = std::move(outline->outputs);
  ops = std::move(outline->order);
  backward = std::move(outline->backward);
  inLoops = std::move(outline->inLoops);
  recurrence = std::move(outline->recurrence);
  superseded = std::move(outline->superseded);
  inferenceOperands = std::move(outline->inferenceOperands);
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
  flow.markAfterLayers();
  flow.markIndices();
  return flow;
}

/// Makes a movement of an op that masks an activation at random, and of the op
/// before it that makes up for the loss.
bool Dataflow::markDropout(Operation *op) {
  SmallVector<Value, 2> kept = getActivationOperands(op);
  auto isMask = [&](Value v) { return noise.contains(v) && !isActivation(v); };
  if (!getRole(op).hints.appliesMask || kept.size() != 1 ||
      llvm::none_of(op->getOperands(), isMask))
    return false;
  auto position = llvm::find(op->getOperands(), kept.front());
  makeMovement(roles[op], unsigned(position.getIndex()));
  Operation *scale = kept.front().getDefiningOp();
  if (getRole(scale).hints.scales && isActivation(scale->getOperand(0)))
    makeMovement(roles[scale], 0);
  return true;
}

void Dataflow::markRuntimeScale(Operation *op) {
  const PlacementRole &role = getRole(op);
  if (!role.hints.scales || role.divisor || op->getNumOperands() != 2)
    return;
  Operation *quantizer = op->getOperand(0).getDefiningOp();
  Value scale = op->getOperand(1);
  if (getKind(quantizer) != Kind::Quantizer || !isActivation(scale))
    return;
  Operation *division = quantizer->getOperand(0).getDefiningOp();
  if (getRole(division).divisor != 1U || division->getOperand(1) != scale)
    return;
  scaled.insert(quantizer);
  makeMovement(roles[op], 0);
  makeMovement(roles[division], 0);
  // The steps that find the scale only measure the tensor.
  constexpr int kMostSteps = 4;
  SmallVector<Operation *> steps;
  for (Operation *step = scale.getDefiningOp();
       contains(step) && step->getNumOperands() > 0 &&
       steps.size() < kMostSteps;
       step = step->getOperand(0).getDefiningOp()) {
    steps.push_back(step);
    if (step->getOperand(0) != division->getOperand(0))
      continue;
    for (Operation *found : steps) {
      roles[found] = {Kind::Parameter};
      activations.erase(found->getResult(0));
    }
    return;
  }
}

void Dataflow::markAfterLayers() {
  for (Operation *op : ops)
    if (getKind(op) == Kind::Layer || recurrence.merging.contains(op) ||
        llvm::any_of(op->getOperands(),
                     [&](Value v) { return followsLayer(v); }))
      for (Value result : op->getResults())
        if (isActivation(result) && !isInput(result))
          afterLayers.insert(result);
}

void Dataflow::markIndices() {
  DenseSet<Value> carriers;
  for (Operation *op : llvm::reverse(ops)) {
    auto carries = [&](Value result) {
      auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(result));
      return carriers.contains(result) || (getKind(op) == Kind::Pointwise &&
                                           integer && integer.getWidth() > 1);
    };
    if (getKind(op) == Kind::Quantizer ||
        llvm::none_of(op->getResults(), carries))
      continue;
    for (unsigned position : getRole(op).data) {
      Value operand = op->getOperand(position);
      if (isActivation(operand) && !followsLayer(operand)) {
        carriers.insert(operand);
        indexEdges.insert(&op->getOpOperand(position));
      }
    }
  }
}

bool Dataflow::isLookup(Operation *op) const {
  return getRole(op).hints.looksUp && !isActivation(op->getOperand(0)) &&
         isActivation(op->getOperand(1));
}

/// Masks add -10,000 or less, or subtract a million or more. A bias can be that
/// large just to cancel large sums.
static bool isHugeConstant(Value tensor, bool isBias) {
  constexpr int64_t kMostMaskElements = 1 << 24;
  Operation *producer = tensor.getDefiningOp();
  ElementsAttr attr =
      producer ? getPlacementRole(producer).hints.constant : ElementsAttr();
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
  const RoleHints &hints = role.hints;
  bool brings = (role.kind == Kind::Affine && !role.divisor && !hints.isNorm) ||
                hints.substitutes;
  bool isMasked = llvm::any_of(op->getOperands(), [&](Value operand) {
    return masked.contains(operand) ||
           (brings && isHugeConstant(skipMovement(operand), hints.isBias));
  });
  bool picks = hints.picksExtreme;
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
  if (superseded.contains(op) || (training && role.hints.reducesBatch))
    role.kind = Kind::Parameter;
  // A delay, or a fold's correction, is gone at inference.
  if (auto kept = inferenceOperands.find(op); kept != inferenceOperands.end())
    makeMovement(role, kept->second);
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
  markRuntimeScale(op);
  if (kind == Kind::Parameter || kind == Kind::Shape)
    return;

  bool noisy = kind == Kind::Random ||
               (kind != Kind::Layer && !(training && markDropout(op)) &&
                llvm::any_of(op->getOperands(),
                             [&](Value v) { return noise.contains(v); }));
  bool source = kind == Kind::Input || kind == Kind::Random ||
                op->getNumOperands() == 0 || readsFromAbove(op) ||
                recurrence.merging.contains(op);
  bool active = source || llvm::any_of(op->getOperands(), isActive);
  for (OpResult result : op->getResults()) {
    bool isMask = noisy && (roles[op].hints.floors ||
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
    const RoleHints &hints = getRole(user).hints;
    bool feedsVariance = hints.squares && !user->use_empty() &&
                         llvm::all_of(user->getUsers(), measures);
    if (!measures(user) && !feedsVariance && !hints.logs)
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

bool Dataflow::isCache(Value tensor) const {
  for (Operation *source;
       isRecurrent(source = skipMovement(tensor).getDefiningOp());
       tensor = source->getOperand(0)) {
    if (getRecurrence().merging.contains(source))
      return !isNested(source->getResult(0));
    if (getKind(source) != PlacementRole::Kind::Opaque ||
        source->getNumOperands() == 0)
      break;
  }
  return false;
}
