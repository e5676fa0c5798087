#include "Plan/Schedule.h"

#include "Emit/Pointwise.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qat;

/// Bounds the size of a loop body, and the depth of the emitter's recursion.
static constexpr unsigned kMostFusedOps = 96;

bool qat::isStridedView(Operation *op) {
  return isa<TransposeOp, SliceOp, BroadcastOp>(op);
}

static bool isPointwise(Operation *op) { return op->hasTrait<Pointwise>(); }

static bool takesEpilogue(Operation *op) {
  return isa<WindowInterface, MatMulOp, ReduceOp>(op);
}

/// Whether the op reads its operands through the element-wise emitter.
static bool readsByElement(Operation *op) {
  return isPointwise(op) || isa<ConcatOp, PadOp>(op);
}

static bool isSizeArithmetic(Operation *op) {
  return op->getNumResults() == 1 && op->getResult(0).getType().isIndex();
}

static auto getDataUsers(Value tensor) {
  return llvm::make_filter_range(tensor.getUsers(), [](Operation *user) {
    return !isSizeArithmetic(user);
  });
}

/// For each pointwise result, the last layer whose accumulators reach it.
static DenseMap<Value, Operation *> findSources(Block &body) {
  DenseMap<Value, Operation *> sources;
  for (Operation &op : body) {
    if (takesEpilogue(&op))
      sources[op.getResult(0)] = &op;
    if (!isPointwise(&op))
      continue;
    Operation *last = nullptr;
    for (Value operand : op.getOperands()) {
      Operation *source = sources.lookup(operand);
      if (source && getShape(operand) == getShape(op.getResult(0)) &&
          (!last || last->isBeforeInBlock(source)))
        last = source;
    }
    sources[op.getResult(0)] = last;
  }
  return sources;
}

void Schedule::placeTensors(Block &body) {
  DenseMap<Value, Operation *> sources = findSources(body);
  DenseMap<Operation *, unsigned> fusedCounts;
  auto getRoot = [&](Operation *user) {
    return inlined.lookup_or(user->getResult(0), user);
  };

  auto canReadView = [&](Operation *view, Operation *user) {
    // A layer's epilogue reads only dense tensors, and copying a slice costs
    // less than storing the accumulators.
    Operation *root = isPointwise(user) ? getRoot(user) : nullptr;
    if (isa<SliceOp>(view) && root && sources.lookup(root->getResult(0)))
      return false;
    return readsByElement(user) || isStridedView(user);
  };

  for (Operation &op : llvm::reverse(body)) {
    if (isa<ReshapeOp>(op) ||
        (isStridedView(&op) &&
         llvm::all_of(getDataUsers(op.getResult(0)),
                      [&](Operation *user) { return canReadView(&op, user); })))
      views.insert(op.getResult(0));
    if (!isPointwise(&op))
      continue;

    Value tensor = op.getResult(0);
    auto users = llvm::to_vector(getDataUsers(tensor));
    if (users.empty() || !llvm::all_of(users, readsByElement))
      continue;
    Operation *root = getRoot(users.front());
    for (Operation *user : users)
      if (getRoot(user) != root ||
          (isPointwise(user) &&
           getShape(user->getResult(0)) != getShape(tensor)))
        root = nullptr;

    if (isa<DequantizeOp>(op)) {
      // Repeating it in each user costs less than storing floats.
      inlined[tensor] = root;
      continue;
    }
    // A step runs one layer; the others store what their own chains make.
    Operation *source = sources.lookup(tensor);
    if (root && (!source || source == sources.lookup(root->getResult(0))) &&
        ++fusedCounts[root] < kMostFusedOps)
      inlined[tensor] = root;
  }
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

/// Whether a matrix of `result`, with its last axis as columns, can read `leaf`
/// with one stride for rows and one for columns.
static bool spansRowsOrColumns(ArrayRef<int64_t> leaf,
                               ArrayRef<int64_t> result) {
  if (leaf.empty() ||
      llvm::all_of(leaf.drop_back(), [](int64_t size) { return size == 1; }))
    return true;
  return leaf.drop_back() == result.drop_back();
}

Operation *Schedule::findAnchor(const Step &step) const {
  ArrayRef<int64_t> shape = getShape(step.root->getResult(0));
  Operation *anchor = nullptr;
  for (Value leaf : step.reads) {
    Operation *op = leaf.getDefiningOp();
    if (!spansRowsOrColumns(getShape(leaf), shape) ||
        (isView(leaf) && isStridedView(op)))
      return nullptr;
    auto isInStep = [&](Operation *user) {
      return user == step.root ||
             (isPointwise(user) &&
              inlined.lookup(user->getResult(0)) == step.root);
    };
    if (op && takesEpilogue(op) && getShape(leaf) == shape &&
        llvm::all_of(getDataUsers(leaf), isInStep) &&
        (!anchor || anchor->isBeforeInBlock(op)))
      anchor = op;
  }
  return anchor;
}

Step Schedule::makeStep(Operation *root) const {
  Step step{root, root, {}};
  if (isPointwise(root)) {
    step.reads = getLeaves(root->getResult(0), /*asRoot=*/true);
    Operation *anchor = findAnchor(step);
    if (!anchor)
      return step;
    step.anchor = anchor;
    llvm::erase(step.reads, anchor->getResult(0));
  }
  for (Value operand : step.anchor->getOperands())
    if (isa<TensorType>(operand.getType()))
      step.reads.append(getLeaves(operand, /*asRoot=*/false));
  return step;
}

Schedule::Schedule(func::FuncOp function) {
  Block &body = function.front();
  placeTensors(body);
  DenseSet<Operation *> fusedAnchors;
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (isa<ConstantOp>(op) || isSizeArithmetic(&op) ||
        fusedAnchors.contains(&op) ||
        llvm::any_of(op.getResults(), [&](Value result) {
          return isView(result) || inlined.contains(result);
        }))
      continue;
    steps.push_back(makeStep(&op));
    fusedAnchors.insert(steps.back().anchor);
  }
  std::reverse(steps.begin(), steps.end());
}

Value Schedule::getOwner(Value tensor) const {
  while (isView(tensor))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}
