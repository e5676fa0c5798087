// Fusion: which tensors reach memory, and which kernel computes each.

#include "Emit/Pointwise.h"
#include "Plan/Attention.h"
#include "Plan/Fusion.h"
#include "Plan/Legalize.h"
#include "Plan/Rows.h"
#include "Plan/Ties.h"
#include "qat/Codegen/Passes.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/SizeResolver.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::qat {
#define GEN_PASS_DEF_FUSEPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

#include "mlir/IR/Iterators.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// The ops of one kernel, in order. Only dequantizing may be in several.
using Group = SmallVector<Operation *>;

class Grouping {
public:
  explicit Grouping(Block &body) : body(body) { placeTensors(); }

  /// In the order of their roots.
  SmallVector<Group> findGroups() const;

private:
  void placeTensors();
  Operation *findAnchor(Operation *root, ArrayRef<Value> leaves) const;
  Group makeGroup(Operation *root) const;

  Block &body;
  DenseSet<Value> views;
  /// Tensors that live in registers, with the root of the kernel that computes
  /// them; null if several do.
  DenseMap<Value, Operation *> inlined;
};
} // namespace

static bool isPointwise(Operation *op) { return op->hasTrait<Pointwise>(); }

/// A kernel by rows stands for the users within it.
static SmallVector<Operation *> getDataUsers(Value tensor) {
  SmallVector<Operation *> users;
  for (Operation *user : tensor.getUsers())
    if (readsElements(user))
      users.push_back(tensor.getParentBlock()->findAncestorOpInBlock(*user));
  return users;
}

/// Whether the rows of a strided view are rows of its operand.
static bool keepsRows(Operation *view) {
  SmallVector<ViewAxis> axes = cast<ViewInterface>(view).getViewAxes();
  return !axes.empty() && axes.back().step == 1 &&
         axes.back().source == getRankedType(view->getOperand(0)).getRank() - 1;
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

void Grouping::placeTensors() {
  DenseMap<Value, Operation *> sources = findSources(body);
  DenseMap<Operation *, unsigned> fusedCounts;
  auto getRoot = [&](Operation *user) {
    return inlined.lookup_or(user->getResult(0), user);
  };

  auto canReadView = [&](Operation *view, Operation *user) {
    if (isa<KernelOp>(user))
      return keepsRows(view);
    // A layer's epilogue reads only dense tensors, and copying a slice costs
    // less than storing the accumulators.
    Operation *root = isPointwise(user) ? getRoot(user) : nullptr;
    if (isa<SliceOp, DynamicSliceOp>(view) && root &&
        sources.lookup(root->getResult(0)))
      return false;
    return readsByElement(user) || isStridedView(user) ||
           packsOperand(user, view->getResult(0));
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
    auto users = getDataUsers(tensor);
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
    // A kernel runs one layer; the others store what their own chains make.
    Operation *source = sources.lookup(tensor);
    if (root && (!source || source == sources.lookup(root->getResult(0))) &&
        ++fusedCounts[root] < kMostFusedOps)
      inlined[tensor] = root;
  }
}

/// The op to whose accumulators the chain from `leaves` to `root` can be
/// applied, or null.
Operation *Grouping::findAnchor(Operation *root, ArrayRef<Value> leaves) const {
  ArrayRef<int64_t> shape = getShape(root->getResult(0));
  auto isInGroup = [&](Operation *user) {
    return user == root ||
           (isPointwise(user) && inlined.lookup(user->getResult(0)) == root);
  };
  Operation *anchor = nullptr;
  for (Value leaf : leaves) {
    Operation *op = leaf.getDefiningOp();
    if (!spansRowsOrColumns(getShape(leaf), shape) ||
        (views.contains(leaf) && isStridedView(op)))
      return nullptr;
    if (op && takesEpilogue(op) && getShape(leaf) == shape &&
        llvm::all_of(getDataUsers(leaf), isInGroup) &&
        (!anchor || anchor->isBeforeInBlock(op)))
      anchor = op;
  }
  return anchor;
}

Group Grouping::makeGroup(Operation *root) const {
  SetVector<Operation *, Group> ops;
  SetVector<Value> leaves;
  ops.insert(root);
  for (size_t index = 0; index < ops.size(); ++index)
    for (Value operand : ops[index]->getOperands()) {
      if (inlined.contains(operand))
        ops.insert(operand.getDefiningOp());
      else if (!matchSplat(operand))
        leaves.insert(operand);
    }
  if (isPointwise(root))
    if (Operation *anchor = findAnchor(root, leaves.getArrayRef()))
      ops.insert(anchor);
  Group group = ops.takeVector();
  llvm::sort(group, std::mem_fn(&Operation::isBeforeInBlock));
  return group;
}

SmallVector<Group> Grouping::findGroups() const {
  SmallVector<Group> groups;
  DenseSet<Operation *> grouped;
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (isa<ConstantOp, KernelOp>(op) || isSizeArithmetic(&op) || steers(&op) ||
        grouped.contains(&op) ||
        (op.getNumResults() == 1 && views.contains(op.getResult(0))))
      continue;
    grouped.insert_range(groups.emplace_back(makeGroup(&op)));
  }
  std::reverse(groups.begin(), groups.end());
  return groups;
}

/// Takes every size from the arguments, since a tensor within a kernel cannot
/// be asked for its own.
static LogicalResult hoistSizes(Block &body) {
  auto findDims = [&] {
    SmallVector<tensor::DimOp> dims;
    body.walk([&](tensor::DimOp dim) {
      if (!llvm::is_contained(body.getArguments(), dim.getSource()))
        dims.push_back(dim);
    });
    return dims;
  };
  SmallVector<tensor::DimOp> dims = findDims();
  SizeResolver resolver(&body);
  auto sizes = llvm::map_to_vector(dims, [&](tensor::DimOp dim) {
    return resolver.materialize(resolver.resolve(dim));
  });
  for (auto [dim, size] : llvm::zip_equal(dims, sizes))
    dim.replaceAllUsesWith(size);
  body.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isSizeArithmetic(op) && op->use_empty())
      op->erase();
  });
  for (tensor::DimOp dim : findDims())
    if (Operation *source = dim.getSource().getDefiningOp())
      return source->emitOpError(
          "has a size that does not follow from those of the inputs");
  return success();
}

/// Puts a kernel with copies of `group` in the place of its root.
static void createKernel(const Group &group) {
  Operation *root = group.back();
  OpBuilder builder(root);
  auto kernel =
      KernelOp::create(builder, root->getLoc(), root->getResultTypes(),
                       ArrayAttr(), /*by_rows=*/false);
  builder.createBlock(&kernel.getBodyRegion());
  IRMapping copies;
  for (Operation *op : group)
    builder.clone(*op, copies);
  YieldOp::create(builder, root->getLoc(), copies.lookup(root)->getResults());
  root->replaceAllUsesWith(kernel);
}

static void fuseBlock(Block &body) {
  fuseRows(body);
  DenseSet<Operation *> copied;
  for (const Group &group : Grouping(body).findGroups()) {
    createKernel(group);
    copied.insert_range(group);
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (copied.contains(&op))
      op.erase();
  joinAttention(body);
}

static LogicalResult fuse(func::FuncOp function) {
  if (isFused(function))
    return success();
  if (failed(verifyHasKernels(function)) ||
      failed(hoistSizes(function.front())))
    return failure();
  for (Block *block : getBlocks(function.front()))
    fuseBlock(*block);
  insertCopies(function);
  return success();
}

namespace {
struct FusePass : qat::impl::FusePassBase<FusePass> {
  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), fuse)))
      signalPassFailure();
  }
};
} // namespace
