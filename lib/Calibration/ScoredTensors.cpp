#include "qat/Calibration/ScoredTensors.h"
#include "Decisions.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

SmallVector<Value> qat::getScoredTensors(const CalibrationModel &model,
                                         ArrayRef<Tensor> batch) {
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return {};
  Obstacles obstacles = model.findObstacles(batch);
  // Depth first, so that quantizers among the ops do not change the order.
  SmallVector<Value> scored, pending(llvm::reverse(flow->getOutputs()));
  for (Value decision : findDecisions(*flow, /*ofBranches=*/false))
    if (flow->isRecurrent(decision.getDefiningOp()))
      pending.insert(pending.begin(), decision);
  DenseSet<Value> seen;
  while (!pending.empty()) {
    Value tensor = pending.pop_back_val();
    Operation *op = tensor.getDefiningOp();
    if (!flow->isActivation(tensor) || !seen.insert(tensor).second)
      continue;
    if (getElementTypeOrSelf(tensor).isF32() && !flow->isList(tensor) &&
        !obstacles.contains(op))
      scored.push_back(tensor);
    else if (!flow->isInput(tensor))
      llvm::append_range(pending, llvm::reverse(op->getOperands()));
  }
  return scored;
}

/// The first tensor before `tensor` that no op of `kinds` makes of one other.
static Value skip(Value tensor, ArrayRef<Kind> kinds, const Dataflow &flow) {
  while (true) {
    tensor = flow.skipMovement(tensor);
    Operation *op = tensor.getDefiningOp();
    if (flow.isInput(tensor) || !llvm::is_contained(kinds, flow.getKind(op)))
      return tensor;
    SmallVector<Value, 2> operands = flow.getActivationOperands(op);
    if (operands.size() != 1)
      return tensor;
    tensor = operands.front();
  }
}

SmallVector<Value> qat::findJoinedParts(Value tensor, const Dataflow &flow) {
  SmallVector<Value> parts, pending = {tensor};
  DenseSet<Value> seen;
  while (!pending.empty()) {
    Value part = pending.pop_back_val();
    if (!seen.insert(part).second || !getElementTypeOrSelf(part).isF32())
      continue;
    Value source = skip(
        part, {Kind::Affine, Kind::Clamp, Kind::Pointwise, Kind::Quantizer},
        flow);
    Operation *op = source.getDefiningOp();
    if (!flow.isInput(source) && flow.getKind(op) == Kind::Join)
      llvm::append_range(pending,
                         llvm::reverse(flow.getActivationOperands(op)));
    else
      parts.push_back(part);
  }
  if (parts.size() < 2)
    parts.clear();
  return parts;
}

bool qat::comesStraightFromLayer(Value tensor, const Dataflow &flow) {
  SetVector<Value> sources;
  sources.insert(tensor);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = skip(sources[next], {Kind::Affine, Kind::Quantizer}, flow);
    Operation *op = source.getDefiningOp();
    if (flow.isInput(source))
      continue;
    if (flow.getKind(op) == Kind::Layer)
      return true;
    if (flow.isMasking(op))
      sources.insert_range(flow.getActivationOperands(op));
  }
  return false;
}
