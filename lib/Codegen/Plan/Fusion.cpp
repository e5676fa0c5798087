#include "Plan/Fusion.h"

#include "Emit/Pointwise.h"
#include "Interfaces.h"
#include "Plan/Attention.h"
#include "Plan/Legalize.h"
#include "Plan/Rows.h"
#include "Plan/Ties.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

bool qat::isStridedView(Operation *op) { return isa<ViewInterface>(op); }

bool qat::isView(Operation *op) {
  return (isa<ReshapeOp>(op) || isStridedView(op)) &&
         !isa<KernelOp>(op->getParentOp());
}

static Fusion getFusion(Operation *op) {
  auto anchor = dyn_cast<KernelInterface>(op);
  return anchor ? anchor.getFusion() : Fusion::None;
}

bool qat::takesEpilogue(Operation *op) {
  return getFusion(op) == Fusion::Results;
}

bool qat::readsByElement(Operation *op) {
  return op->hasTrait<Pointwise>() || getFusion(op) == Fusion::Operands;
}

bool qat::multipliesActivations(Operation *op) {
  auto product = dyn_cast<MatMulOp>(op);
  return product && !product.getRhs().getDefiningOp<ConstantOp>() &&
         isa<quant::UniformQuantizedType>(
             getElementTypeOrSelf(product.getRhs()));
}

Value qat::skipReshapes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    tensor = reshape.getInput();
  return tensor;
}

/// Whether `tensor` is a view of floats that are updated in place.
static bool isUpdatedInPlace(Value tensor) {
  Operation *source = tensor.getDefiningOp();
  if (auto kernel = dyn_cast_if_present<KernelOp>(source))
    source = kernel.getAnchor();
  if (source && (isStridedView(source) || isa<ReshapeOp>(source)))
    return isUpdatedInPlace(source->getOperand(0));
  return isa_and_present<ScatterOp>(source) &&
         getElementTypeOrSelf(tensor).isF32();
}

bool qat::isOpenProduct(Operation *op) {
  auto product = dyn_cast<MatMulOp>(op);
  return product &&
         (ShapedType::isDynamic(getShape(product.getLhs()).back()) ||
          ShapedType::isDynamicShape(getShape(product.getRhs()).take_back(2)) ||
          isUpdatedInPlace(product.getRhs()));
}

bool qat::packsOperand(Operation *op, Value tensor) {
  return (multipliesActivations(op) || isOpenProduct(op)) &&
         op->getOperand(0) != tensor;
}

bool qat::isSizeArithmetic(Operation *op) {
  return op->getNumResults() == 1 && op->getResult(0).getType().isIndex();
}

bool qat::readsElements(Operation *op) {
  return !isSizeArithmetic(op) || isa<ToSizeOp>(op);
}

bool qat::spansRowsOrColumns(ArrayRef<int64_t> leaf, ArrayRef<int64_t> result) {
  if (leaf.empty() ||
      llvm::all_of(leaf.drop_back(), [](int64_t size) { return size == 1; }))
    return true;
  return leaf.drop_back() == result.drop_back();
}

bool qat::steers(Operation *op) {
  return isControl(op) || isa<tensor::ExtractOp>(op);
}

bool qat::isFused(func::FuncOp function) {
  return !function.isExternal() &&
         llvm::any_of(getBlocks(function.front()), [](Block *block) {
           return !block->getOps<KernelOp>().empty();
         });
}

static bool needsNoKernel(Operation *op) {
  return isa<ConstantOp, ReshapeOp>(op) || isSizeArithmetic(op) || steers(op);
}

static LogicalResult verifyStridedUses(Operation *view) {
  for (Operation *user : view->getUsers()) {
    auto kernel = dyn_cast<KernelOp>(user->getParentOp());
    if (!readsElements(user) || isStridedView(user) ||
        packsOperand(user, view->getResult(0)) ||
        (kernel && (kernel.getByRows() || readsByElement(kernel.getAnchor()))))
      continue;
    return view->emitOpError("must be stored by a kernel, since '")
           << (kernel ? kernel.getAnchor() : user)->getName()
           << "' reads only dense tensors";
  }
  return success();
}

static LogicalResult verifyEpilogue(KernelOp kernel, Operation *anchor) {
  ArrayRef<int64_t> shape = getShape(kernel.getResult(0));
  if (!takesEpilogue(anchor) || getShape(anchor->getResult(0)) != shape)
    return kernel.emitOpError("cannot apply these ops to the results of '")
           << anchor->getName() << "'";
  for (Operation &op : kernel.getBody()->without_terminator())
    for (Value operand : op.getOperands())
      if (&op != anchor && operand.getParentBlock() != kernel.getBody() &&
          !matchSplat(operand) && !spansRowsOrColumns(getShape(operand), shape))
        return kernel.emitOpError("cannot read a ")
               << operand.getType() << " after '" << anchor->getName()
               << "', since it spans neither the rows nor the columns";
  return success();
}

static LogicalResult verifyKernel(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  if (needsNoKernel(anchor))
    return anchor->emitOpError("must stand outside the kernels");
  if (llvm::count_if(*kernel.getBody(), [](Operation &op) {
        return op.hasTrait<Pointwise>() && !isa<DequantizeOp>(op);
      }) > kMostFusedOps)
    return kernel.emitOpError("holds more than ")
           << kMostFusedOps << " pointwise ops";
  if (kernel.getByRows()) {
    if (RowOps::match(llvm::to_vector(
            llvm::make_pointer_range(kernel.getBody()->without_terminator()))))
      return success();
    return kernel.emitOpError("holds ops that do not work on the same rows");
  }
  if (!readsByElement(anchor) &&
      llvm::any_of(anchor->getOperands(), [&](Value operand) {
        return operand.getParentBlock() == kernel.getBody();
      }))
    return anchor->emitOpError("needs its operands in memory");
  return anchor == kernel.getRoot() ? success()
                                    : verifyEpilogue(kernel, anchor);
}

static LogicalResult verifyPlace(Operation *op) {
  if (auto kernel = dyn_cast<KernelOp>(op))
    return verifyKernel(kernel);
  if (isStridedView(op))
    return verifyStridedUses(op);
  if (needsNoKernel(op))
    return success();
  return op->emitOpError("computes outside a kernel; run --qat-fuse first");
}

static LogicalResult verifyBlock(Block &block) {
  for (Operation &op : block.without_terminator())
    if (failed(verifyPlace(&op)))
      return failure();
  for (Operation *op = &block.front(); op; op = op->getNextNode()) {
    auto first = dyn_cast<KernelOp>(op);
    if (!first || !first.getJoinsNext())
      continue;
    op = op->getNextNode();
    auto rows = dyn_cast<KernelOp>(op);
    auto last = dyn_cast_or_null<KernelOp>(op->getNextNode());
    if (!rows || !last || !rows.getJoinsNext() || last.getJoinsNext() ||
        !isAttention(first, rows, last))
      return first.emitOpError("cannot run together with the kernels after it");
  }
  return success();
}

LogicalResult qat::verifyFusion(func::FuncOp function) {
  if (failed(verifyHasKernels(function)))
    return failure();
  for (Block *block : getBlocks(function.front()))
    if (failed(verifyBlock(*block)))
      return failure();
  return verifyTies(function);
}
