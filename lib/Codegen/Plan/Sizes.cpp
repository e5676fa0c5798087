#include "Plan/Sizes.h"

#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;

using arith::CmpIPredicate;

/// The position in `dims` of a dynamic size of an argument.
static int64_t getDimsPosition(BlockArgument argument, int64_t axis) {
  int64_t position = getRankedType(argument).getDynamicDimIndex(axis);
  for (Value earlier :
       argument.getOwner()->getArguments().take_front(argument.getArgNumber()))
    position += getRankedType(earlier).getNumDynamicDims();
  return position;
}

Sizes::Sizes(Emitter &e, func::FuncOp function, SizeResolver &resolver,
             Value dims)
    : e(e), function(function), resolver(resolver) {
  // Have the resolver build every expression, then copy them all.
  Block &body = function.front();
  SmallVector<Value> values(body.getArguments());
  for (Operation &op : body)
    llvm::append_range(values, op.getResults());
  for (Value value : values)
    if (value.getType().isIndex())
      resolver.resolve(value);
    else
      resolver.getSizes(value);

  for (Operation &op : body) {
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      auto argument = dyn_cast<BlockArgument>(dim.getSource());
      std::optional<int64_t> axis = dim.getConstantIndex();
      if (!argument || !getRankedType(argument).isDynamicDim(*axis)) {
        mapping.map(dim.getResult(), e.materialize(getIndex(dim)));
        continue;
      }
      Value position = e.materialize(getDimsPosition(argument, *axis));
      mapping.map(dim.getResult(), e.emit<memref::LoadOp>(dims, position));
    } else if (isa<arith::ArithDialect>(op.getDialect()) &&
               llvm::all_of(op.getOperands(), [&](Value operand) {
                 return mapping.contains(operand);
               })) {
      e.clone(op, mapping);
    }
  }
}

Index Sizes::convert(OpFoldResult size) {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return *constant;
  return {e, mapping.lookup(cast<Value>(size))};
}

SmallVector<Index> Sizes::get(Value tensor) {
  SmallVector<Index> sizes;
  for (auto [axis, size] : llvm::enumerate(getShape(tensor)))
    sizes.push_back(ShapedType::isStatic(size)
                        ? Index(size)
                        : convert(resolver.getSize(tensor, axis)));
  return sizes;
}

void Sizes::require(CmpIPredicate predicate, const Index &lhs,
                    const Index &rhs) {
  if (predicate != CmpIPredicate::eq || lhs != rhs)
    consistent = e.createOrFold<arith::AndIOp>(consistent,
                                               e.compare(predicate, lhs, rhs));
}

void Sizes::requireBroadcast(ArrayRef<Index> from, ArrayRef<Index> to) {
  for (auto [source, target] :
       llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    if (source != 1)
      require(CmpIPredicate::eq, source, target);
}

void Sizes::requireOperandsFit(Operation *op) {
  SmallVector<Index> result = get(op->getResult(0));
  SmallVector<Index> input = get(op->getOperand(0));
  if (op->hasTrait<Pointwise>()) {
    for (Value operand : op->getOperands())
      requireBroadcast(get(operand), result);
  } else if (isa<BroadcastOp>(op)) {
    requireBroadcast(input, result);
  } else if (isa<ReshapeOp>(op)) {
    require(CmpIPredicate::eq, getProduct(input), getProduct(result));
  } else if (auto concat = dyn_cast<ConcatOp>(op)) {
    for (Value operand : op->getOperands())
      for (auto [axis, size] : llvm::enumerate(get(operand)))
        if (axis != concat.getAxis())
          require(CmpIPredicate::eq, size, result[axis]);
  } else if (isa<MatMulOp>(op)) {
    SmallVector<Index> rhs = get(op->getOperand(1));
    require(CmpIPredicate::eq, input.back(), rhs.end()[-2]);
    for (ArrayRef<Index> sizes : {ArrayRef(input), ArrayRef(rhs)})
      requireBroadcast(sizes.drop_back(2), ArrayRef(result).drop_back(2));
  } else if (auto gather = dyn_cast<GatherOp>(op)) {
    require(CmpIPredicate::sgt, input[gather.getAxis()], 0);
  } else if (auto search = dyn_cast<ArgReduceOp>(op)) {
    require(CmpIPredicate::sgt, input[search.getAxis()], 0);
  }
}

Value Sizes::emitAreConsistent() {
  consistent = e.getInt(e.getI1Type(), 1);
  auto requireSizes = [&](Value tensor) {
    for (const Index &size : get(tensor))
      if (!size.isStatic())
        require(CmpIPredicate::sge, size, 0);
  };
  llvm::for_each(function.getArguments(), requireSizes);
  for (Operation &op : function.front()) {
    if (op.getNumResults() != 1 || op.getResult(0).getType().isIndex() ||
        isa<ConstantOp, SizesOp>(op))
      continue;
    if (isa<ReshapeOp, BroadcastOp>(op))
      requireSizes(op.getResult(0));
    requireOperandsFit(&op);
  }
  return consistent;
}
