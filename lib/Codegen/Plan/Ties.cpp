#include "Plan/Ties.h"

#include "Plan/Fusion.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

/// The operand whose memory `tensor` takes over, or null.
static OpOperand *getTiedOperand(Value tensor) {
  auto result = dyn_cast<OpResult>(tensor);
  if (!result)
    return nullptr;
  if (isa<scf::WhileOp>(result.getOwner()))
    return &result.getOwner()->getOpOperand(result.getResultNumber());
  auto kernel = dyn_cast<KernelOp>(result.getOwner());
  auto root = dyn_cast_or_null<DestinationStyleOpInterface>(
      kernel ? kernel.getRoot() : nullptr);
  return root ? root.getDpsInitOperand(result.getResultNumber()) : nullptr;
}

/// A tensor that needs no stretching is read in place of the result.
static bool mayPassThrough(Operation *op) {
  auto kernel = dyn_cast_or_null<KernelOp>(op);
  return kernel && isa<StretchOp>(kernel.getRoot());
}

/// The first tensor of its block in the memory of `tensor`.
static Value getOrigin(Value tensor) {
  Block *block = tensor.getParentBlock();
  for (tensor = skipReshapes(tensor);
       tensor.getParentBlock() == block && getTiedOperand(tensor);)
    tensor = skipReshapes(getTiedOperand(tensor)->get());
  return tensor;
}

/// The arguments of `block` whose memory its last operands are to take.
static ValueRange getTargets(Block &block) {
  auto function = dyn_cast<func::FuncOp>(block.getParentOp());
  return block.getArguments().take_back(function ? countStates(function)
                                                 : block.getNumArguments());
}

static bool isComputedIn(Value tensor, Block &block) {
  Operation *op = tensor.getDefiningOp();
  return op && op->getBlock() == &block &&
         (isa<KernelOp>(op) || isControl(op)) && !mayPassThrough(op);
}

/// Whether, but for `spared`, the memory of `owner` is last read before `op`.
static bool isFreeAt(Value owner, Operation *op, OpOperand *spared = nullptr) {
  // Joined kernels run at the same time.
  while (auto joined = dyn_cast_or_null<KernelOp>(op->getPrevNode())) {
    if (!joined.getJoinsNext())
      break;
    op = joined;
  }
  SetVector<Value> sharers;
  sharers.insert(owner);
  for (size_t visited = 0; visited < sharers.size(); ++visited)
    for (OpOperand &use : sharers[visited].getUses()) {
      Operation *user = use.getOwner();
      if (&use == spared || !readsElements(user))
        continue;
      if (!op->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(op) &&
          !isView(user))
        return false;
      if (isa<KernelOp>(user->getParentOp()))
        user = user->getParentOp();
      for (Value result : user->getResults())
        if (isView(user) || isa<tensor::ExtractOp>(user) ||
            mayPassThrough(user) || getTiedOperand(result) == &use)
          sharers.insert(result);
    }
  return true;
}

/// Is told of an operand that needs a copy before an op, and returns whether
/// the search goes on.
using CopyFn = function_ref<bool(OpOperand &, Operation *)>;

static bool findCopiesForTies(Block &block, CopyFn copy) {
  for (Operation &op : block)
    for (Value result : op.getResults()) {
      OpOperand *tied = getTiedOperand(result);
      if (!tied)
        continue;
      Value owner = skipReshapes(tied->get());
      bool isOwn = isComputedIn(owner, block) ||
                   llvm::is_contained(getTargets(block), owner);
      if (!(isOwn && isFreeAt(owner, &op, tied)) && !copy(*tied, &op))
        return false;
    }
  return true;
}

static bool findCopiesForResults(Block &block, CopyFn copy) {
  Operation *end = block.getTerminator();
  ValueRange targets = getTargets(block);
  MutableArrayRef<OpOperand> results = end->getOpOperands();
  size_t leading = results.size() - targets.size();
  bool isFunction = isa<func::ReturnOp>(end);
  DenseSet<Value> claimed;
  for (auto [position, result] : llvm::enumerate(results)) {
    Value origin = getOrigin(result.get());
    bool isInPlace =
        position >= leading && origin == targets[position - leading];
    // An output is copied at the very end, when the state may have moved on.
    bool isFine = isFunction && position < leading
                      ? !llvm::is_contained(targets, origin)
                      : isInPlace || (isComputedIn(origin, block) &&
                                      claimed.insert(origin).second);
    if (!isFine && !copy(result, end))
      return false;
  }
  for (auto [result, target] :
       llvm::zip_equal(results.drop_front(leading), targets))
    if (Value origin = getOrigin(result.get());
        origin != target && !isFreeAt(target, origin.getDefiningOp()) &&
        !copy(result, end))
      return false;
  return true;
}

static bool findCopies(func::FuncOp function, CopyFn copy) {
  return llvm::all_of(getBlocks(function.front()), [&](Block *block) {
    return findCopiesForTies(*block, copy) &&
           findCopiesForResults(*block, copy);
  });
}

void qat::insertCopies(func::FuncOp function) {
  findCopies(function, [](OpOperand &operand, Operation *before) {
    OpBuilder builder(before);
    Location loc = operand.get().getLoc();
    auto kernel = KernelOp::create(builder, loc, operand.get().getType(),
                                   ArrayAttr(), /*by_rows=*/false);
    builder.createBlock(&kernel.getBodyRegion());
    YieldOp::create(
        builder, loc,
        CopyOp::create(builder, loc, operand.get().getType(), operand.get())
            .getResult());
    operand.set(kernel.getResult(0));
    return true;
  });
}

LogicalResult qat::verifyTies(func::FuncOp function) {
  return success(findCopies(function, [](OpOperand &operand, Operation *) {
    operand.getOwner()->emitOpError("needs a copy of operand ")
        << operand.getOperandNumber() << "; run --qat-fuse first";
    return false;
  }));
}

llvm::EquivalenceClasses<Value> qat::findSharers(func::FuncOp function) {
  llvm::EquivalenceClasses<Value> sharers;
  auto join = [&](ValueRange some, ValueRange others) {
    size_t count = std::min(some.size(), others.size());
    for (auto [one, other] :
         llvm::zip(some.take_back(count), others.take_back(count)))
      sharers.unionSets(one, other);
  };
  for (Block *block : getBlocks(function.front())) {
    ValueRange yielded = block->getTerminator()->getOperands();
    join(yielded, getTargets(*block));
    if (block != &function.front())
      join(yielded, block->getParentOp()->getResults());
    for (Operation &op : *block)
      for (Value result : op.getResults())
        if (OpOperand *tied = getTiedOperand(result); tied || isView(&op))
          sharers.unionSets(result, tied ? tied->get() : op.getOperand(0));
  }
  return sharers;
}
