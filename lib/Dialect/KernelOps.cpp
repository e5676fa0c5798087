#include "qat/Dialect/KernelOps.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/KernelOps.cpp.inc"

/// Keeps the end of a buffer far from overflow.
static constexpr uint64_t kOffsetLimit = uint64_t(1) << 56;

void QatDialect::registerKernelOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/KernelOps.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/ControlOps.cpp.inc"
      >();
}

Operation *KernelOp::getAnchor() {
  for (Operation &op : getBody()->without_terminator())
    if (getByRows() ? isa<ReduceOp>(op) : !op.hasTrait<Pointwise>())
      return &op;
  return getRoot();
}

BufferAttr KernelOp::getBuffer(unsigned result) {
  ArrayAttr buffers = getBuffersAttr();
  return buffers ? cast<BufferAttr>(buffers[result]) : nullptr;
}

static LogicalResult verifyBuffers(KernelOp kernel, ArrayAttr buffers) {
  // Rule 3.
  if (buffers.size() != kernel.getNumResults())
    return kernel.emitOpError("needs one buffer for each result");

  // Rule 4.
  for (OpResult result : kernel->getResults()) {
    BufferAttr buffer = kernel.getBuffer(result.getResultNumber());
    if (buffer.getKind() != BufferKind::Arena)
      continue;
    if (!getRankedType(result).hasStaticShape())
      return kernel.emitOpError("needs a slot, not a fixed offset, for ")
             << result.getType();
    if (buffer.getPosition() % Tensor::kAlignment != 0 ||
        buffer.getPosition() >= kOffsetLimit)
      return kernel.emitOpError("has the offset ")
             << buffer.getPosition() << ", which is not a multiple of "
             << Tensor::kAlignment << " below 2^56";
  }
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  // Rule 1.
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  Operation *root = getRoot();
  if (!yield || !root ||
      (!getByRows() && !llvm::equal(getStored(), root->getResults())) ||
      !llvm::equal(getStored().getTypes(), getResultTypes()))
    return emitOpError("must yield, and give, the results of its last op");
  for (Value tensor : getStored())
    if (tensor.getParentBlock() != getBody() ||
        llvm::count(getStored(), tensor) > 1)
      return emitOpError("must yield tensors that it computes, each once");

  // Rule 2.
  Operation *anchor = getAnchor();
  for (Operation &op : getBody()->without_terminator()) {
    if (&op != anchor && !op.hasTrait<Pointwise>() && !getByRows())
      return emitOpError("has two anchors, '")
             << anchor->getName() << "' and '" << op.getName() << "'";
    if (&op != root && op.use_empty())
      return emitOpError("holds a '") << op.getName() << "' that is not used";
  }
  return getBuffersAttr() ? verifyBuffers(*this, getBuffersAttr()) : success();
}
