// Types, rules and axes of the ops that go through an axis in order.

#include "qat/Dialect/OrderOps.h"

#include "Inference.h"

#include "qat/Dialect/Shapes.h"
#include "qat/Dialect/SizeResolver.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/OrderOps.cpp.inc"

void QatDialect::registerOrderOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/OrderOps.cpp.inc"
      >();
}

LogicalResult ScanOp::verify() {
  if (getAxis() >= uint64_t(getType().getRank()) ||
      getType().getElementType().isInteger(1) ||
      !llvm::is_contained({BinaryKind::Add, BinaryKind::Mul}, getKind()))
    return emitOpError("must add or multiply numbers along one of their axes");
  return success();
}

AxisLinks ScanOp::getAxisLinks(unsigned) {
  AxisLinks links = getBroadcastLinks(*this);
  llvm::erase_if(links, [&](const AxisLink &link) {
    return uint64_t(link.resultAxis) == getAxis();
  });
  return links;
}

OpFoldResult ScanOp::deriveSize(SizeResolver &resolver, unsigned,
                                int64_t axis) {
  return resolver.getSize(getInput(), axis);
}

AxisLinks FindTrueOp::getAxisLinks(unsigned) { return {}; }

OpFoldResult FindTrueOp::deriveSize(SizeResolver &resolver, unsigned, int64_t) {
  return resolver.getSize(getInput(), 0);
}

LogicalResult TopKOp::verify() {
  ArrayRef<int64_t> input = getShape(getInput()), result = getShape(*this);
  if (input.empty() || result.empty() ||
      input.drop_back() != result.drop_back() ||
      ShapedType::isDynamic(result.back()) != bool(getCount()) ||
      (ShapedType::isStatic(input.back()) && result.back() > input.back()))
    return emitOpError("cannot take ")
           << getType() << " from " << getInput().getType();
  return success();
}

AxisLinks TopKOp::getAxisLinks(unsigned) {
  AxisLinks links;
  for (int64_t axis : llvm::seq(getType().getRank() - 1))
    links.push_back({0, axis, axis});
  return links;
}

void TopKOp::addSizeRules(SizeRules &rules) {
  int64_t last = getType().getRank() - 1;
  rules.spans.push_back({{getResult(), last}, {getInput(), last}});
}

OpFoldResult TopKOp::deriveSize(SizeResolver &resolver, unsigned,
                                int64_t axis) {
  return axis == getType().getRank() - 1 ? resolver.resolve(getCount())
                                         : resolver.getSize(getInput(), axis);
}

LogicalResult SuppressOp::verify() {
  ArrayRef<int64_t> boxes = getShape(getBoxes());
  ArrayRef<int64_t> scores = getShape(getScores());
  if (!mayBeEqual(boxes[0], scores[0]) || !mayBeEqual(boxes[2], scores[2]) ||
      (boxes[1] != 1 && !mayBeEqual(boxes[1], scores[1])) ||
      !(getOverlaps() ? mayBeEqual(boxes[3], scores[2]) : boxes[3] == 4))
    return emitOpError("has boxes of ")
           << getBoxes().getType() << ", which do not fit scores of "
           << getScores().getType();
  if (getShape(getPicks()) != scores || getShape(getPickedScores()) != scores)
    return emitOpError("must give results in the shape of the scores");
  return success();
}

AxisLinks SuppressOp::getAxisLinks(unsigned) {
  AxisLinks links = {{1, 0, 0}, {1, 1, 1}, {0, 0, 0}};
  if (getShape(getBoxes())[1] != 1)
    links.push_back({0, 1, 1});
  return links;
}

void SuppressOp::addSizeRules(SizeRules &rules) {
  rules.equal.push_back({{getBoxes(), 2}, {getScores(), 2}});
  if (getOverlaps())
    rules.equal.push_back({{getBoxes(), 3}, {getScores(), 2}});
}

OpFoldResult SuppressOp::deriveSize(SizeResolver &resolver, unsigned,
                                    int64_t axis) {
  return resolver.getSize(getScores(), axis);
}
