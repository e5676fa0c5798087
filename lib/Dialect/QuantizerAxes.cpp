// The axes and sizes of the quantizers. The first result of each is shaped like
// its data, and any other like a range.

#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/SizeResolver.h"

using namespace mlir;
using namespace mlir::qat;

/// In a graph, a quantizer's tensors may have no rank, and so no axes.
static bool isRanked(Operation *op) {
  return llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) &&
         llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>);
}

template <typename OpT>
static std::optional<int64_t> getChannelAxis(OpT op) {
  return resolveAxis(op.getAxis(), getRankedType(op.getInput()).getRank());
}

/// The links of a quantizer with a given range, whose first `count` operands
/// are data. Each channel has a range of its own, so that axis has no link.
template <typename OpT>
static AxisLinks getDataLinks(OpT op, unsigned result, unsigned count = 1) {
  AxisLinks links;
  if (result != 0 || !isRanked(op))
    return links;
  for (unsigned operand : llvm::seq(count))
    for (int64_t axis : llvm::seq(getRankedType(op.getInput()).getRank()))
      if (axis != getChannelAxis(op))
        links.push_back({operand, axis, axis});
  return links;
}

template <typename OpT>
static OpFoldResult deriveQuantizerSize(OpT op, SizeResolver &resolver,
                                        unsigned result, int64_t axis) {
  std::optional<int64_t> source = result == 0 ? axis : getChannelAxis(op);
  return source ? resolver.getSize(op.getInput(), *source)
                : resolver.getConstant(1);
}

AxisLinks FakeQuantOp::getAxisLinks(unsigned result) {
  if (!isMeasured())
    return getDataLinks(*this, result);
  // Each element moves the range of all the others in its channel.
  if (!isRanked(*this) || !getAxis())
    return {};
  int64_t channels = *getChannelAxis(*this);
  return {{0, channels, channels}};
}

OpFoldResult FakeQuantOp::deriveSize(SizeResolver &resolver, unsigned result,
                                     int64_t axis) {
  return deriveQuantizerSize(*this, resolver, result, axis);
}

AxisLinks FakeQuantGradOp::getAxisLinks(unsigned result) {
  return getDataLinks(*this, result, /*count=*/2);
}

OpFoldResult FakeQuantGradOp::deriveSize(SizeResolver &resolver,
                                         unsigned result, int64_t axis) {
  return deriveQuantizerSize(*this, resolver, result, axis);
}

AxisLinks EncodeOp::getAxisLinks(unsigned result) {
  return getDataLinks(*this, result);
}

OpFoldResult EncodeOp::deriveSize(SizeResolver &resolver, unsigned result,
                                  int64_t axis) {
  return deriveQuantizerSize(*this, resolver, result, axis);
}

AxisLinks DecodeOp::getAxisLinks(unsigned result) {
  return getDataLinks(*this, result);
}

OpFoldResult DecodeOp::deriveSize(SizeResolver &resolver, unsigned result,
                                  int64_t axis) {
  return deriveQuantizerSize(*this, resolver, result, axis);
}

AxisLinks MinMaxOp::getAxisLinks(unsigned) {
  if (!getAxis())
    return {};
  return {{0, int64_t(*getAxis()), 0}};
}
