#include "OpenSums.h"

#include "qat/Quantization/Placement/Dataflow.h"

using namespace mlir;
using namespace mlir::qat;

static bool sumsOpenAxis(Operation *op, const Dataflow &flow,
                         TensorFacts &facts) {
  const PlacementRole &role = flow.getRole(op);
  if (!role.isMatrixProduct() || flow.getActivationOperands(op).size() != 2)
    return false;
  TensorType type = facts.getType(op->getOperand(role.data[0]));
  return type && type.hasRank() &&
         llvm::any_of(role.summed[0], [&](int64_t axis) {
           return type.isDynamicDim(axis < 0 ? axis + type.getRank() : axis);
         });
}

DenseSet<Value> qat::findOpenSums(const CalibrationModel &model) {
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return {};
  std::unique_ptr<TensorFacts> facts = model.analyze();
  DenseSet<Value> tensors;
  for (Operation *op : flow->getOps()) {
    if (!sumsOpenAxis(op, *flow, *facts))
      continue;
    tensors.insert(
        flow->skipMovement(op->getOperand(flow->getRole(op).data[0])));
    tensors.insert(op->getResult(0));
    for (Operation *next : flow->getEpilogue(op))
      tensors.insert(next->getResult(0));
  }
  return tensors;
}
