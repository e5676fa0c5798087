#include "qat/Dialect/ControlOps.h"

#include "Inference.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/ControlOps.cpp.inc"

/// Each axis of the updates, with the axis of another operand that it follows.
static SmallVector<TensorAxis> getUpdateAxes(ScatterOp op) {
  SmallVector<TensorAxis> axes;
  for (int64_t axis : llvm::seq(op.getType().getRank())) {
    if (uint64_t(axis) != op.getAxis())
      axes.push_back({op.getInput(), axis});
    else
      for (int64_t inner : llvm::seq(op.getIndices().getType().getRank()))
        axes.push_back({op.getIndices(), inner});
  }
  return axes;
}

LogicalResult ScatterOp::verify() {
  if (getAxis() >= uint64_t(getType().getRank()))
    return emitOpError("has no axis ") << int64_t(getAxis());
  if (getElementTypeOrSelf(getUpdates()) != getType().getElementType() ||
      !llvm::all_of_zip(getUpdateAxes(*this), getShape(getUpdates()),
                        [](const TensorAxis &axis, int64_t size) {
                          return mayBeEqual(axis.getSize(), size);
                        }))
    return emitOpError("cannot put ")
           << getUpdates().getType() << " into " << getType() << " at "
           << getIndices().getType();
  return success();
}

AxisLinks ScatterOp::getAxisLinks(unsigned) {
  AxisLinks links;
  for (int64_t axis : llvm::seq(getType().getRank()))
    if (uint64_t(axis) != getAxis())
      links.push_back({0, axis, axis});
  for (auto [position, axis] : llvm::enumerate(getUpdateAxes(*this)))
    if (int64_t(position) < int64_t(getAxis()) ||
        int64_t(position) >=
            int64_t(getAxis()) + getIndices().getType().getRank())
      links.push_back({2, int64_t(position), axis.axis});
  return links;
}

void ScatterOp::addSizeRules(SizeRules &rules) {
  for (auto [position, axis] : llvm::enumerate(getUpdateAxes(*this)))
    rules.equal.push_back({axis, {getUpdates(), int64_t(position)}});
}

OpFoldResult ScatterOp::deriveSize(SizeResolver &resolver, unsigned,
                                   int64_t axis) {
  return resolver.getSize(getInput(), axis);
}

AxisLinks CopyOp::getAxisLinks(unsigned) { return getBroadcastLinks(*this); }

ArrayRef<Attribute> qat::getInitialState(func::FuncOp function) {
  auto values = function->getAttrOfType<ArrayAttr>(kStateAttr);
  return values ? values.getValue() : ArrayRef<Attribute>();
}

LogicalResult qat::verifyStateAttr(Operation *op, Attribute value) {
  auto function = dyn_cast<func::FuncOp>(op);
  auto values = dyn_cast<ArrayAttr>(value);
  auto endsWithState = [&](ArrayRef<Type> types) {
    return llvm::all_of_zip(values, types.take_back(values.size()),
                            [](Attribute first, Type type) {
                              auto elements = dyn_cast<ElementsAttr>(first);
                              return elements && elements.getType() == type &&
                                     getScalarType(elements.getElementType());
                            });
  };
  if (!function || !values || !endsWithState(function.getArgumentTypes()) ||
      !endsWithState(function.getResultTypes()))
    return emitError(op->getLoc(), "'")
           << kStateAttr
           << "' must list constants with the types of the last arguments of "
              "its function, and of the last results";
  return success();
}

static Value getExtracted(Value condition) {
  auto extract = condition.getDefiningOp<tensor::ExtractOp>();
  return extract && extract.getIndices().empty() ? extract.getTensor()
                                                 : Value();
}

Value qat::getPredicate(Operation *op) {
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return getExtracted(branch.getCondition());
  auto loop = cast<scf::WhileOp>(op);
  scf::ConditionOp test = loop.getConditionOp();
  auto tested =
      dyn_cast_or_null<BlockArgument>(getExtracted(test.getCondition()));
  if (!tested || tested.getOwner() != loop.getBeforeBody() ||
      loop.getBeforeBody()->getOperations().size() != 2 ||
      !llvm::equal(test.getArgs(), loop.getBeforeArguments()))
    return nullptr;
  return loop.getAfterArguments()[tested.getArgNumber()];
}

LogicalResult qat::verifyControlForm(Operation *op) {
  if (!llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return op->emitOpError("must carry only ranked tensors");
  if (getPredicate(op))
    return success();
  return op->emitOpError(
      isa<scf::IfOp>(op)
          ? "must test a tensor.extract of a scalar"
          : "must pass its arguments on in order, and test a tensor.extract of "
            "one of them");
}

SmallVector<Block *, 2> qat::getBodies(Operation *op) {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return {loop.getAfterBody()};
  SmallVector<Block *, 2> sides;
  if (isa<scf::IfOp>(op))
    for (Region &region : op->getRegions())
      if (!region.empty())
        sides.push_back(&region.front());
  return sides;
}

SmallVector<Block *> qat::getBlocks(Block &block) {
  SmallVector<Block *> blocks{&block};
  for (size_t visited = 0; visited < blocks.size(); ++visited)
    for (Operation &op : *blocks[visited])
      llvm::append_range(blocks, getBodies(&op));
  return blocks;
}

Value qat::getCarriedSource(Value value) {
  auto result = dyn_cast<OpResult>(value);
  Operation *op =
      result ? result.getOwner() : value.getParentBlock()->getParentOp();
  unsigned position = result ? result.getResultNumber()
                             : cast<BlockArgument>(value).getArgNumber();
  if (auto branch = dyn_cast_or_null<scf::IfOp>(op))
    return branch.thenYield().getOperand(position);
  auto loop = dyn_cast_or_null<scf::WhileOp>(op);
  return loop && loop.getInits().getTypes() == loop.getResultTypes()
             ? loop.getInits()[position]
             : Value();
}
