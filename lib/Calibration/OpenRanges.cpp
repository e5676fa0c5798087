#include "OpenRanges.h"

#include "qat/Quantization/Placement/Dataflow.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

/// Of `axes`, or of all if none is listed.
static bool hasOpenAxis(TensorType type, ArrayRef<int64_t> axes = {}) {
  if (!type || !type.hasRank())
    return false;
  if (axes.empty())
    return !type.hasStaticShape();
  return llvm::any_of(axes, [&](int64_t axis) {
    axis += axis < 0 ? type.getRank() : 0;
    return axis >= 0 && axis < type.getRank() && type.isDynamicDim(axis);
  });
}

/// The first operand of `op`, if that is summed along an open axis.
static Value findOpenSum(Operation *op, const Dataflow &flow,
                         TensorFacts &facts) {
  const PlacementRole &role = flow.getRole(op);
  bool isProduct =
      role.isMatrixProduct() && flow.getActivationOperands(op).size() == 2;
  if (isProduct ? role.summed[0].empty() : !role.hints.accumulates)
    return {};
  Value terms = op->getOperand(isProduct ? role.data[0] : 0);
  ArrayRef<int64_t> axes =
      isProduct ? ArrayRef(role.summed[0]) : *role.hints.accumulates;
  return hasOpenAxis(facts.getType(terms), axes) ? terms : Value();
}

/// Whether the results of `op` grow along with any of `growing`.
static bool passesOn(Operation *op, const PlacementRole &role,
                     const DenseSet<Value> &growing) {
  if (role.hints.isBounded || role.kind == Kind::Shape)
    return false;
  // Their other operands only say which elements to take.
  bool moves = role.hints.looksUp || role.kind == Kind::Movement ||
               role.kind == Kind::Join || role.kind == Kind::Average;
  return llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
    return growing.contains(operand.get()) &&
           !getElementTypeOrSelf(operand.get()).isInteger(1) &&
           (!moves ||
            llvm::is_contained(role.data, operand.getOperandNumber()));
  });
}

DenseSet<Value> qat::findOpenRanges(const CalibrationModel &model) {
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return {};
  std::unique_ptr<TensorFacts> facts = model.analyze();
  DenseSet<Value> found, growing;
  for (Operation *op : flow->getOps()) {
    const PlacementRole &role = flow->getRole(op);
    bool grows =
        passesOn(op, role, growing) ||
        (role.hints.counts && hasOpenAxis(facts->getType(op->getResult(0))));
    if (Value terms = findOpenSum(op, *flow, *facts)) {
      // The terms may be weights that share one total.
      terms = flow->skipMovement(terms);
      found.insert(terms);
      found.insert(op->getResult(0));
      const PlacementRole &source = flow->getRole(terms.getDefiningOp());
      bool isAttention = role.kind == Kind::Layer &&
                         source.kind == Kind::Opaque && source.hints.isBounded;
      grows |= !isAttention;
      if (isAttention)
        for (Operation *next : flow->getEpilogue(op))
          found.insert(next->getResult(0));
    }
    if (grows)
      growing.insert_range(op->getResults());
  }
  found.insert_range(growing);
  return {llvm::from_range, llvm::make_filter_range(found, [&](Value tensor) {
            return flow->isActivation(tensor);
          })};
}
