#include "Plan/Sizes.h"

#include "qat/Dialect/Dialect.h"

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

void Sizes::requireOperandsFit(Operation *op) {
  auto getSize = [&](const TensorAxis &axis) {
    return convert(resolver.getSize(axis.tensor, axis.axis));
  };
  SizeRules rules = getSizeRules(op);
  for (auto [first, second] : rules.equal)
    require(CmpIPredicate::eq, getSize(first), getSize(second));
  for (auto [first, second] : rules.equalCounts) {
    Index count = getCount(first);
    require(CmpIPredicate::eq, count, getCount(second));
  }
  for (const TensorAxis &axis : rules.nonEmpty)
    require(CmpIPredicate::sgt, getSize(axis), 0);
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
    if (op.hasTrait<StatedSizes>())
      requireSizes(op.getResult(0));
    requireOperandsFit(&op);
  }
  return consistent;
}
