#include "Plan/Rows.h"

#include "Emit/Pointwise.h"
#include "Plan/Fusion.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace mlir::qat;

/// Shorter rows waste most of a vector, and longer ones leave the near caches.
static constexpr int64_t kShortestRow = 8;
static constexpr int64_t kLongestRow = 1 << 14;

std::optional<int64_t> RowOps::getReducedLength(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  if (!reduce || !reduce.getInput().getType().getElementType().isF32())
    return std::nullopt;
  ArrayRef<int64_t> shape = getShape(reduce.getInput());
  if (!llvm::equal(reduce.getAxes(), ArrayRef{std::ssize(shape) - 1}) ||
      shape.back() < kShortestRow || shape.back() > kLongestRow)
    return std::nullopt;
  return shape.back();
}

bool RowOps::tryAdd(Operation *op) {
  if (!canEmitPointwise(op) && !isa<ReshapeOp, ReduceOp>(op))
    return false;
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  bool hasRows = !shape.empty() && shape.back() == length;
  bool isOneValue = false;
  if (isa<ReduceOp>(op)) {
    isOneValue = true;
    if (getReducedLength(op) != length || isSingle(op->getOperand(0)))
      return false;
  } else if (isa<ReshapeOp>(op)) {
    ArrayRef<int64_t> from = getShape(op->getOperand(0));
    isOneValue = isSingle(op->getOperand(0));
    if (!isOneValue && from.take_back() != shape.take_back())
      return false;
  } else {
    isOneValue = llvm::any_of(op->getOperands(), [&](Value operand) {
      return isSingle(operand) && getShape(operand) == shape;
    });
    auto fits = [&](Value operand) {
      ArrayRef<int64_t> own = getShape(operand);
      if (!computes(operand))
        return true;
      if (isSingle(operand) == isOneValue)
        return own == shape;
      return !isOneValue && !own.empty() && own.back() == 1 &&
             own.drop_back() == shape.drop_back();
    };
    if (!llvm::all_of(op->getOperands(), fits))
      return false;
  }
  if (!isOneValue && !hasRows)
    return false;
  single[op] = isOneValue;
  return true;
}

std::optional<RowOps> RowOps::match(ArrayRef<Operation *> ops) {
  const auto *first = llvm::find_if(ops, llvm::IsaPred<ReduceOp>);
  std::optional<int64_t> length =
      first == ops.end() ? std::nullopt : getReducedLength(*first);
  if (!length)
    return std::nullopt;
  RowOps rows(*length);
  // Ops that never meet might not have as many rows.
  llvm::EquivalenceClasses<Operation *> connected;
  for (Operation *op : ops) {
    if (!rows.tryAdd(op))
      return std::nullopt;
    connected.insert(op);
    for (Value operand : op->getOperands())
      if (rows.computes(operand))
        connected.unionSets(op, operand.getDefiningOp());
  }
  if (connected.getNumClasses() != 1)
    return std::nullopt;
  return rows;
}

static bool isQuantized(Value tensor) {
  return isa<quant::QuantizedType>(getElementTypeOrSelf(tensor));
}

namespace {
/// Grows one kernel around a reduction.
class RowGrouping {
public:
  RowGrouping(Operation *seed, int64_t length)
      : body(*seed->getBlock()), rows(length), members{seed} {
    rows.tryAdd(seed);
  }

  /// False if nothing would return to the rows.
  bool addUsers();
  void addProducers();
  ArrayRef<Operation *> getMembers() const { return members; }
  void createKernel();

private:
  bool isUsedOutside(Operation *op) const {
    return op->use_empty() ||
           llvm::any_of(op->getUsers(),
                        [&](Operation *user) { return !rows.contains(user); });
  }

  Block &body;
  RowOps rows;
  /// In the order of the block.
  SmallVector<Operation *> members;
  /// Ops that depend on the kernel, and cannot join it.
  DenseSet<Operation *> dependent;
};
} // namespace

bool RowGrouping::addUsers() {
  Operation *seed = members.front();
  DenseSet<Operation *> pending;
  auto addPending = [&](Operation *op) {
    for (Operation *user : op->getUsers())
      pending.insert(body.findAncestorOpInBlock(*user));
  };
  addPending(seed);
  // Half of the room is left to the producers.
  for (Operation *op = seed->getNextNode();
       !pending.empty() && rows.size() < kMostFusedOps / 2;
       op = op->getNextNode()) {
    bool usesMember = pending.erase(op), isBlocked = false;
    op->walk([&](Operation *inner) {
      // Functions of levels are left to the kernels that make tables of them.
      for (Value operand : inner->getOperands())
        isBlocked |= dependent.contains(operand.getDefiningOp()) ||
                     (rows.computes(operand) && isQuantized(operand));
    });
    if (usesMember && !isBlocked && rows.tryAdd(op)) {
      members.push_back(op);
      addPending(op);
    } else if (usesMember || isBlocked) {
      dependent.insert(op);
    }
  }

  // A reshape at the end is free as a view.
  for (Operation *op : llvm::reverse(members))
    if (isa<ReshapeOp>(op) &&
        llvm::none_of(op->getUsers(),
                      [&](Operation *user) { return rows.contains(user); })) {
      rows.remove(op);
      dependent.insert(op);
    }
  llvm::erase_if(members, [&](Operation *op) { return !rows.contains(op); });
  if (llvm::all_of(members, [&](Operation *op) {
        return rows.isSingle(op->getResult(0));
      }))
    return false;

  // The kernel will stand at its last op, so what depends on it moves past it.
  Operation *last = members.back(), *place = last;
  for (Operation *op = seed; op != last;) {
    Operation *current = std::exchange(op, op->getNextNode());
    if (dependent.contains(current))
      current->moveAfter(std::exchange(place, current));
  }
  return true;
}

void RowGrouping::addProducers() {
  Operation *last = members.back();
  DenseSet<Operation *> pending;
  auto addPending = [&](Operation *op) {
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp();
          producer && producer->getBlock() == &body &&
          !isa<ConstantOp>(producer) && !rows.contains(producer) &&
          !isSizeArithmetic(producer))
        pending.insert(producer);
  };
  llvm::for_each(members, addPending);

  auto canJoin = [&](Operation *op) {
    if ((!canEmitPointwise(op) && !isa<ReshapeOp>(op)) ||
        isQuantized(op->getResult(0)))
      return false;
    ArrayRef<int64_t> shape = getShape(op->getResult(0));
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      // Dequantizing is repeated for the other users, and the rest is stored.
      if (!rows.contains(user))
        return isa<DequantizeOp>(op) ||
               (!isa<ReshapeOp>(op) &&
                last->isBeforeInBlock(body.findAncestorOpInBlock(*user)));
      return isa<ReduceOp, ReshapeOp>(user) ||
             (!rows.isSingle(user->getResult(0)) &&
              getShape(user->getResult(0)) == shape);
    });
  };
  for (Operation *op = last; !pending.empty() && rows.size() < kMostFusedOps;
       op = op->getPrevNode())
    if (pending.erase(op) && canJoin(op) && rows.tryAdd(op)) {
      members.push_back(op);
      addPending(op);
    }
  llvm::sort(members, std::mem_fn(&Operation::isBeforeInBlock));
}

void RowGrouping::createKernel() {
  SmallVector<Value> stored;
  for (Operation *op : members)
    if (isUsedOutside(op) && !isa<DequantizeOp>(op))
      stored.push_back(op->getResult(0));
  OpBuilder builder(members.back());
  Location loc = members.back()->getLoc();
  auto kernel = KernelOp::create(builder, loc, ValueRange(stored).getTypes(),
                                 ArrayAttr(), /*by_rows=*/true);
  builder.createBlock(&kernel.getBodyRegion());
  IRMapping copies;
  for (Operation *op : members)
    builder.clone(*op, copies);
  YieldOp::create(builder, loc, llvm::map_to_vector(stored, [&](Value tensor) {
                    return copies.lookup(tensor);
                  }));
  for (auto [tensor, result] : llvm::zip_equal(stored, kernel.getResults()))
    tensor.replaceAllUsesWith(result);
  for (Operation *op : llvm::reverse(members))
    if (op->use_empty())
      op->erase();
}

void qat::fuseRows(Block &body) {
  DenseSet<Operation *> fused;
  auto reductions = llvm::to_vector_of<Operation *>(body.getOps<ReduceOp>());
  for (Operation *op : reductions) {
    std::optional<int64_t> length =
        fused.contains(op) ? std::nullopt : RowOps::getReducedLength(op);
    if (!length || llvm::is_contained(getShape(op->getResult(0)), 0))
      continue;
    RowGrouping grouping(op, *length);
    if (!grouping.addUsers())
      continue;
    grouping.addProducers();
    fused.insert_range(grouping.getMembers());
    grouping.createKernel();
  }
}
