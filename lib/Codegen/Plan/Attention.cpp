#include "Plan/Attention.h"

#include "Plan/Fusion.h"
#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

/// Threads share out whole matrices, so there must be several.
static constexpr int64_t kLeastMatrices = 4;

/// The shape of the result, if the kernel multiplies a stack of activations by
/// another as high; or else nothing.
static ArrayRef<int64_t> getStackShape(KernelOp kernel) {
  Operation *op = kernel.getAnchor();
  if (kernel.getByRows() || !multipliesActivations(op))
    return {};
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  auto isWholeStack = [&](Value tensor) {
    ArrayRef<int64_t> own = getShape(tensor);
    return llvm::all_of(own, [](int64_t size) { return size > 0; }) &&
           own.drop_back(2) == shape.drop_back(2);
  };
  if (!llvm::all_of(op->getOperands(), isWholeStack) ||
      llvm::product_of(shape.drop_back(2)) < kLeastMatrices)
    return {};
  return shape;
}

bool qat::isAttention(KernelOp first, KernelOp rows, KernelOp last) {
  ArrayRef<int64_t> scores = getStackShape(first), result = getStackShape(last);
  if (first->getBlock() != last->getBlock() || scores.empty() ||
      result.empty() || !rows.getByRows() ||
      scores.drop_back() != result.drop_back() ||
      getShape(rows.getAnchor()->getOperand(0)) != scores ||
      !llvm::all_of(first->getUsers(),
                    [&](Operation *user) { return rows->isAncestor(user); }))
    return false;
  Value weights = last.getAnchor()->getOperand(0);
  if (weights.getDefiningOp() != rows || !weights.hasOneUse() ||
      getShape(weights) != scores)
    return false;
  // Any other result is complete only afterwards, but for the rows at hand.
  for (OpOperand &use : rows->getUses()) {
    Operation *user = last->getBlock()->findAncestorOpInBlock(*use.getOwner());
    ArrayRef<int64_t> shape = getShape(use.get());
    bool isOwnRow = user == last && use.getOwner()->hasTrait<Pointwise>() &&
                    !shape.empty() && shape.drop_back() == result.drop_back();
    if (use.get() != weights && !isOwnRow && !last->isBeforeInBlock(user))
      return false;
  }
  return true;
}

void qat::joinAttention(Block &body) {
  for (KernelOp first : llvm::to_vector(body.getOps<KernelOp>())) {
    if (first->use_empty() || getStackShape(first).empty())
      continue;
    // No kernel is joined twice.
    auto before = dyn_cast_or_null<KernelOp>(first->getPrevNode());
    auto rows = first->user_begin()->getParentOfType<KernelOp>();
    if (!rows || rows.getJoinsNext() || (before && before.getJoinsNext()))
      continue;
    for (Operation *user : rows->getUsers()) {
      auto last = user->getParentOfType<KernelOp>();
      if (!last || !isAttention(first, rows, last))
        continue;
      for (KernelOp kernel : {first, rows}) {
        kernel->moveBefore(last);
        kernel.setJoinsNext(true);
      }
      break;
    }
  }
}
