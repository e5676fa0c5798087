#include "Plan/Sizes.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Shapes.h"
#include "qat/Dialect/SizeOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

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
  SmallVector<Value> values;
  for (Block *block : getBlocks(body)) {
    llvm::append_range(values, block->getArguments());
    for (Operation &op : *block)
      llvm::append_range(values, op.getResults());
  }
  for (Value value : values)
    if (value.getType().isIndex())
      resolver.resolve(value);
    else if (isa<TensorType>(value.getType()))
      for (OpFoldResult size : resolver.getSizes(value))
        resolver.getBound(size);

  for (Operation &op : body) {
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      auto argument = dyn_cast<BlockArgument>(dim.getSource());
      std::optional<int64_t> axis = dim.getConstantIndex();
      if (!argument || !getRankedType(argument).isDynamicDim(*axis))
        continue;
      Value position = e.materialize(getDimsPosition(argument, *axis));
      mapping.map(dim.getResult(), e.emit<memref::LoadOp>(dims, position));
    } else {
      copyArithmetic(&op);
    }
  }
}

/// It uses no rounding instruction, which the baseline CPU may lack.
static Value emitScaled(Emitter &e, ScaleSizeOp op, Value size) {
  using arith::CmpFPredicate;
  auto factor = cast<FloatAttr>(op.getFactor());
  Type type = factor.getType(), i64 = e.getI64Type();
  Value by = e.emit<arith::ConstantOp>(factor);
  size = e.materialize(Index(e, size).max(0));
  Value exact =
      e.emit<arith::SIToFPOp>(type, e.emit<arith::IndexCastOp>(i64, size));
  exact = op.getDivides() ? e.emit<arith::DivFOp>(exact, by)
                          : e.emit<arith::MulFOp>(exact, by);
  Value limit = e.getFloat(type, double(kSizeLimit));
  exact = e.emit<arith::SelectOp>(
      e.emit<arith::CmpFOp>(CmpFPredicate::OLT, exact, limit), exact, limit);
  Value whole = e.emit<arith::FPToSIOp>(i64, exact);
  Value rest =
      e.emit<arith::SubFOp>(exact, e.emit<arith::SIToFPOp>(type, whole));
  auto compareRest = [&](CmpFPredicate predicate, double bound) {
    return e.emit<arith::CmpFOp>(predicate, rest, e.getFloat(type, bound));
  };
  Index result = e.toIndex(whole);
  if (op.getRounding() == UnaryKind::Ceil)
    result = result + e.select(compareRest(CmpFPredicate::OGT, 0), 1, 0);
  if (op.getRounding() == UnaryKind::RoundEven) {
    Index tie = e.select(compareRest(CmpFPredicate::OEQ, 0.5), result % 2, 0);
    result = result + e.select(compareRest(CmpFPredicate::OGT, 0.5), 1, tie);
  }
  return e.materialize(result);
}

/// Does nothing unless the operands are known by now.
void Sizes::copyArithmetic(Operation *op) {
  if (!isa<arith::ArithDialect>(op->getDialect()) && !isa<ScaleSizeOp>(op))
    return;
  if (mapping.contains(op->getResult(0)) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) {
        return mapping.contains(operand) ||
               isa<Attribute>(resolver.resolve(operand)) ||
               mapping.contains(cast<Value>(resolver.resolve(operand)));
      }))
    return;
  for (Value operand : op->getOperands())
    if (!mapping.contains(operand))
      mapping.map(operand, e.materialize(getIndex(operand)));
  if (auto scaling = dyn_cast<ScaleSizeOp>(op))
    mapping.map(scaling.getResult(),
                emitScaled(e, scaling, mapping.lookup(scaling.getInput())));
  else
    e.clone(*op, mapping);
}

void Sizes::define(Value index, const Index &value) {
  mapping.map(index, e.materialize(value));
}

void Sizes::follow(Operation *op) {
  if (op->getNumResults() == 1 && resolver.dependsOnData(op->getResult(0)))
    copyArithmetic(op);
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

SmallVector<Index> Sizes::getBounds(Value tensor) {
  return llvm::map_to_vector(resolver.getSizes(tensor), [&](OpFoldResult size) {
    Index bound = convert(resolver.getBound(size));
    bool isChecked = !resolver.dependsOnData(size) &&
                     tensor.getParentBlock() == &function.front();
    return isChecked ? bound : bound.max(0);
  });
}

bool qat::hasSizeFromData(SizeResolver &resolver, Value tensor) {
  return llvm::any_of(resolver.getSizes(tensor), [&](OpFoldResult size) {
    return resolver.dependsOnData(size);
  });
}

LogicalResult qat::verifyBounds(func::FuncOp function, SizeResolver &resolver) {
  SmallVector<Value> tensors;
  function.walk([&](Operation *op) {
    llvm::copy_if(op->getResults(), std::back_inserter(tensors),
                  [](Value value) { return isa<TensorType>(value.getType()); });
  });
  for (Value tensor : tensors)
    for (auto [axis, size] : llvm::enumerate(resolver.getSizes(tensor)))
      if (!resolver.getBound(size))
        return emitError(tensor.getLoc(), "axis ")
               << axis << " of " << tensor.getType()
               << " has a size that depends on data, and no bound";
  return success();
}

void Sizes::require(Value condition) {
  consistent = consistent ? e.both(consistent, condition) : condition;
}

void Sizes::requireFit(Operation *op, bool ofData) {
  auto getSize = [&](const TensorAxis &axis) {
    return resolver.getSize(axis.tensor, axis.axis);
  };
  // What does not run need not fit.
  bool mayNotRun =
      op->getBlock() != &function.front() && !isa<scf::YieldOp>(op);
  // Passes the sizes on, if this is the time at which they become known.
  auto check = [&](ArrayRef<OpFoldResult> sizes,
                   function_ref<Value(ArrayRef<Index>)> emitHolds) {
    if (ofData == (mayNotRun || llvm::any_of(sizes, [&](OpFoldResult size) {
                     return resolver.dependsOnData(size);
                   })))
      require(emitHolds(llvm::map_to_vector(
          sizes, [&](OpFoldResult size) { return convert(size); })));
  };
  auto areEqual = [&](const Index &lhs, const Index &rhs) {
    return lhs == rhs ? e.getInt(e.getI1Type(), 1)
                      : e.compare(CmpIPredicate::eq, lhs, rhs);
  };
  auto checkAtLeast = [&](OpFoldResult size, int64_t least) {
    if (!resolver.dependsOnData(size) ||
        !resolver.isAtLeast(size, resolver.getConstant(least)))
      check(size, [&](auto in) { return e.isAtLeast(in[0], least); });
  };

  SizeRules rules = getSizeRules(op);
  if (op->hasTrait<StatedSizes>())
    llvm::append_range(rules.nonNegative, op->getOperands().drop_front());
  for (Value index : rules.nonNegative)
    checkAtLeast(resolver.resolve(index), 0);
  for (const TensorAxis &axis : rules.nonEmpty)
    checkAtLeast(getSize(axis), 1);
  for (auto [first, second] : rules.equal)
    if (getSize(first) != getSize(second))
      check({getSize(first), getSize(second)},
            [&](auto in) { return areEqual(in[0], in[1]); });
  for (auto [first, second] : rules.equalCounts) {
    SmallVector<OpFoldResult> sizes = resolver.getSizes(first);
    size_t rank = sizes.size();
    sizes.append(resolver.getSizes(second));
    check(sizes, [&](auto in) {
      return areEqual(getProduct(in.take_front(rank)),
                      getProduct(in.drop_front(rank)));
    });
  }
  for (auto [from, to] : rules.stretched)
    check({getSize(from), getSize(to)}, [&](auto in) {
      Value isOne = areEqual(in[0], 1);
      return e.createOrFold<arith::OrIOp>(isOne, areEqual(in[0], in[1]));
    });
  for (const SizeRules::Span &span : rules.spans)
    check({getSize(span.part), getSize(span.whole),
           span.begin ? resolver.resolve(span.begin) : resolver.getConstant(0)},
          [&](auto in) {
            // Unlike the position of the last element, this cannot overflow.
            Index room = span.step > 0 ? in[1] - 1 - in[2] : in[2];
            Value starts = e.isWithin(in[2], in[1]);
            Value ends = e.isWithin(in[0] - 1, room / std::abs(span.step) + 1);
            return e.createOrFold<arith::OrIOp>(e.both(starts, ends),
                                                areEqual(in[0], 0));
          });
}

Value Sizes::emitAreConsistent() {
  consistent = e.getInt(e.getI1Type(), 1);
  for (Value argument : function.getArguments())
    for (const Index &size : get(argument))
      require(e.isAtLeast(size, 0));
  for (Block *block : getBlocks(function.front()))
    for (Operation &op : *block)
      requireFit(&op, /*ofData=*/false);
  return consistent;
}

Value Sizes::emitFitsData(Operation *op) {
  consistent = nullptr;
  requireFit(op, /*ofData=*/true);
  return consistent && !matchPattern(consistent, m_One()) ? consistent
                                                          : nullptr;
}
