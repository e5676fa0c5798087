#include "Plan/Schedule.h"

#include "Emit/Pointwise.h"

#include "qat/Dialect/ControlOps.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qat;

Schedule::Schedule(func::FuncOp function, const Sweeps &sweeps) {
  for (Block *block : getBlocks(function.front())) {
    steps.try_emplace(block);
    for (Operation &op : llvm::make_early_inc_range(*block)) {
      if (auto kernel = dyn_cast<KernelOp>(op))
        open(kernel, sweeps.lookup(kernel));
      else if (isControl(&op))
        steps[block].push_back({&op, &op});
      else if (qat::isView(&op))
        views.insert(op.getResult(0));
    }
  }
}

void Schedule::open(KernelOp kernel, const Sweep &sweep) {
  Step step = {kernel.getRoot(), kernel.getAnchor()};
  SmallVector<Value, 0> stored(kernel.getStored());
  if (kernel.getByRows()) {
    for (Operation &op : kernel.getBody()->without_terminator())
      step.rowOps.push_back(&op);
    step.stored = stored;
  }
  step.joinsNext = kernel.getJoinsNext() || sweep.resultRing;
  step.sweep = sweep;
  steps[kernel->getBlock()].push_back(step);
  for (Operation &op :
       llvm::make_early_inc_range(kernel.getBody()->without_terminator())) {
    if (&op != step.root && &op != step.anchor && !kernel.getByRows())
      inlined.insert(op.getResult(0));
    op.moveBefore(kernel);
  }
  kernel->replaceAllUsesWith(stored);
  kernel.erase();
}

SmallVector<Value> Schedule::getLeaves(Value tensor, bool asRoot) const {
  SetVector<Value> reached;
  reached.insert(tensor);
  SmallVector<Value> leaves;
  for (size_t index = 0; index < reached.size(); ++index) {
    Value next = reached[index];
    if (inlined.contains(next) || (asRoot && index == 0))
      reached.insert_range(next.getDefiningOp()->getOperands());
    else if (!matchSplat(next))
      leaves.push_back(next);
  }
  return leaves;
}

Value Schedule::getOwner(Value tensor) const {
  while (Value source = isView(tensor) ? tensor.getDefiningOp()->getOperand(0)
                                       : getCarriedSource(tensor))
    tensor = source;
  return tensor;
}
