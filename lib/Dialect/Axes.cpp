#include "qat/Dialect/Axes.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::qat;

AxisLinks qat::getBroadcastLinks(Operation *op, int64_t skipped) {
  AxisLinks links;
  int64_t rank = getRankedType(op->getResult(0)).getRank();
  for (OpOperand &operand : op->getOpOperands()) {
    ArrayRef<int64_t> shape = getShape(operand.get());
    auto own = int64_t(shape.size());
    for (int64_t axis = 0; axis < own - skipped; ++axis)
      if (shape[axis] != 1)
        links.push_back({operand.getOperandNumber(), axis, rank - own + axis});
  }
  return links;
}

AxisLinks qat::getViewLinks(Operation *op, ArrayRef<ViewAxis> axes) {
  AxisLinks links;
  for (auto [index, axis] : llvm::enumerate(axes)) {
    if (!axis.source || axis.step != 1 || axis.dynamicBegin)
      continue;
    int64_t from = getShape(op->getOperand(0))[*axis.source];
    int64_t to = getShape(op->getResult(0))[index];
    links.push_back({0, *axis.source, int64_t(index)});
    if (ShapedType::isStatic(from) && ShapedType::isStatic(to) && from != to)
      links.back().shift = -axis.begin;
  }
  return links;
}

static bool isOpen(const TensorAxis &axis) {
  return ShapedType::isDynamic(axis.getSize());
}

SizeRules qat::getSizeRules(Operation *op) {
  SizeRules rules;
  if (isa<scf::YieldOp>(op))
    for (auto [next, result] :
         llvm::zip(op->getOperands(), op->getParentOp()->getResults()))
      for (int64_t axis : llvm::seq(getRankedType(next).getRank()))
        rules.equal.push_back({{next, axis}, {result, axis}});
  auto axes = dyn_cast<AxesInterface>(op);
  if (!axes)
    return rules;
  for (OpResult result : op->getResults())
    for (const AxisLink &link : axes.getAxisLinks(result.getResultNumber()))
      if (!link.shift)
        rules.equal.push_back({{op->getOperand(link.operand), link.operandAxis},
                               {result, link.resultAxis}});
  axes.addSizeRules(rules);
  llvm::erase_if(rules.equal, [](const auto &pair) {
    return !isOpen(pair.first) && !isOpen(pair.second);
  });
  llvm::erase_if(rules.nonEmpty,
                 [](const TensorAxis &axis) { return axis.getSize() > 0; });
  return rules;
}

bool qat::hasKnownSizes(Operation *op) {
  auto axes = dyn_cast<AxesInterface>(op);
  if (!axes && op->getNumResults() > 0 &&
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>))
    return false;
  for (OpResult result : op->getResults()) {
    auto type = dyn_cast<RankedTensorType>(result.getType());
    if (!type)
      return false;
    if (type.hasStaticShape() || isa<SizeInterface>(op))
      continue;
    SmallVector<int64_t> sizes(type.getShape());
    if (axes)
      for (const AxisLink &link : axes.getAxisLinks(result.getResultNumber()))
        if (!link.shift)
          sizes[link.resultAxis] = 0;
    if (ShapedType::isDynamicShape(sizes))
      return false;
  }
  return true;
}
