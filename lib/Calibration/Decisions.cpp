#include "Decisions.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

static bool holdsFloats(Value tensor, const Dataflow &flow) {
  return isa<FloatType>(getElementTypeOrSelf(tensor)) && !flow.isList(tensor);
}

SmallVector<Value> qat::findDecisions(const Dataflow &flow, bool ofBranches) {
  SetVector<Value> reached(llvm::from_range, flow.getRecurrence().fedBack);
  if (ofBranches)
    reached.insert_range(flow.getRecurrence().predicates);
  SmallVector<Value> decisions;
  for (size_t visited = 0; visited < reached.size(); ++visited) {
    Value tensor = reached[visited];
    if (holdsFloats(tensor, flow) || !flow.isActivation(tensor) ||
        flow.isInput(tensor))
      continue;
    Operation *op = tensor.getDefiningOp();
    bool readsFloats = llvm::any_of(op->getOperands(), [&](Value operand) {
      return holdsFloats(operand, flow) && flow.isActivation(operand);
    });
    if (readsFloats && !flow.isList(tensor))
      decisions.push_back(tensor);
    else
      reached.insert_range(op->getOperands());
  }
  return decisions;
}
