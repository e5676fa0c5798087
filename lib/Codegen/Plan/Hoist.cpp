// Takes work out of loops. What no step changes is done once. A product of a
// step's slice with weights is done for all slices at once, which reads the
// weights once and not in every step.

#include "Plan/Legalize.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/SizeResolver.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class ProductHoister {
public:
  ProductHoister(scf::WhileOp loop, SizeResolver &resolver)
      : loop(loop), resolver(resolver), builder(loop.getLoc(), loop) {}

  void run();

private:
  bool isInvariant(Value value) const {
    return !loop->isAncestor(value.getParentRegion()->getParentOp());
  }
  bool followsCounter(Value index, unsigned depth = 8);
  /// The gather whose slice the op works on, if it can work on all of them.
  GatherOp findSlicer(Operation *op);
  /// Appends `op` on all slices, which count along a new first axis.
  Value stack(Operation *op);
  Value reshape(Value stacked, ArrayRef<OpFoldResult> sizes);

  scf::WhileOp loop;
  SizeResolver &resolver;
  ImplicitLocOpBuilder builder;
  llvm::MapVector<Value, GatherOp> slicers;
  IRMapping stacks;
};

} // namespace

/// Any other index may pick few slices out of many, as a token's does.
bool ProductHoister::followsCounter(Value index, unsigned depth) {
  if (auto argument = dyn_cast<BlockArgument>(index)) {
    auto step = isInvariant(index) ? nullptr
                                   : loop.getYieldOp()
                                         .getOperand(argument.getArgNumber())
                                         .getDefiningOp<BinaryOp>();
    return step && step.getLhs() == index && isInvariant(step.getRhs()) &&
           llvm::is_contained({BinaryKind::Add, BinaryKind::Sub},
                              step.getKind());
  }
  Operation *op = index.getDefiningOp();
  return depth > 0 && !isInvariant(index) && isa<BinaryOp, CastOp>(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isInvariant(operand) || followsCounter(operand, depth - 1);
         });
}

GatherOp ProductHoister::findSlicer(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op)) {
    bool isSlicer = gather.getAxis() == 0 && isInvariant(gather.getInput()) &&
                    getShape(gather.getIndices()).empty() &&
                    followsCounter(gather.getIndices());
    return isSlicer ? gather : nullptr;
  }
  bool isProduct = isa<MatMulOp, BlockMatMulOp>(op);
  if (!(isProduct || isa<ReshapeOp, ReduceOp>(op) ||
        op->hasTrait<Pointwise>()) ||
      op->getNumResults() != 1)
    return nullptr;
  GatherOp slicer;
  for (OpOperand &operand : op->getOpOperands()) {
    GatherOp own = slicers.lookup(operand.get());
    if (own ? (slicer && slicer != own) ||
                  (isProduct && operand.getOperandNumber() > 0)
            : !isInvariant(operand.get()) ||
                  (isProduct && getShape(operand.get()).size() != 2))
      return nullptr;
    slicer = own ? own : slicer;
  }
  return slicer;
}

Value ProductHoister::reshape(Value stacked, ArrayRef<OpFoldResult> sizes) {
  SmallVector<OpFoldResult> all{resolver.getSize(stacked, 0)};
  llvm::append_range(all, sizes);
  auto [shape, open] = decomposeMixedValues(all);
  return ReshapeOp::create(builder, getRankedType(stacked).clone(shape),
                           stacked, open);
}

Value ProductHoister::stack(Operation *op) {
  Value result = op->getResult(0);
  builder.setLoc(op->getLoc());
  if (auto gather = dyn_cast<GatherOp>(op))
    return gather.getInput();
  if (isa<ReshapeOp>(op))
    return reshape(stacks.lookup(op->getOperand(0)), resolver.getSizes(result));
  IRMapping operands;
  for (Value operand : op->getOperands()) {
    Value stacked = stacks.lookupOrNull(operand);
    size_t rank = getShape(result).size();
    // It must still broadcast along the same axes.
    if (stacked && getShape(operand).size() < rank) {
      SmallVector<OpFoldResult> sizes = resolver.getSizes(operand);
      sizes.insert(sizes.begin(), rank - sizes.size(), resolver.getConstant(1));
      stacked = reshape(stacked, sizes);
    }
    if (stacked)
      operands.map(operand, stacked);
  }
  Operation *copy = builder.clone(*op, operands);
  if (auto reduce = dyn_cast<ReduceOp>(copy))
    reduce.setAxes(llvm::map_to_vector(reduce.getAxes(),
                                       [](int64_t axis) { return axis + 1; }));
  SmallVector<int64_t> shape{
      getShape(slicers.lookup(result).getInput()).front()};
  llvm::append_range(shape, getShape(result));
  copy->getResult(0).setType(getRankedType(result).clone(shape));
  return copy->getResult(0);
}

void ProductHoister::run() {
  DenseSet<Value> products;
  for (Operation &op : *loop.getAfterBody()) {
    GatherOp slicer = findSlicer(&op);
    if (!slicer)
      continue;
    slicers[op.getResult(0)] = slicer;
    if (isa<MatMulOp, BlockMatMulOp>(op) ||
        llvm::any_of(op.getOperands(),
                     [&](Value operand) { return products.contains(operand); }))
      products.insert(op.getResult(0));
  }
  DenseSet<Value> needed = products;
  for (Value tensor : llvm::reverse(slicers.keys()))
    if (needed.contains(tensor))
      needed.insert_range(tensor.getDefiningOp()->getOperands());
  for (Value tensor : slicers.keys())
    if (needed.contains(tensor))
      stacks.map(tensor, stack(tensor.getDefiningOp()));
  // What nothing reads any more is erased later.
  for (auto [tensor, slicer] : slicers)
    if (products.contains(tensor)) {
      OpBuilder inside(tensor.getDefiningOp());
      tensor.replaceAllUsesWith(
          GatherOp::create(inside, tensor.getLoc(), stacks.lookup(tensor),
                           slicer.getIndices(), uint64_t(0)));
    }
}

void qat::hoistFromLoops(func::FuncOp function) {
  SizeResolver resolver(&function.front());
  function.walk([&](scf::WhileOp loop) {
    if (!getPredicate(loop))
      return;
    moveLoopInvariantCode(loop);
    ProductHoister(loop, resolver).run();
  });
}
