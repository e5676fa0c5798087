// What the kernels accept.

#include "Plan/Legalize.h"

#include "Emit/Pointwise.h"
#include "Interfaces.h"
#include "Plan/Fusion.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/KernelOps.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Support/OpenSizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// Keeps byte offsets, and sums of them, far from overflow.
static constexpr double kMostElements = 0x1p40;

static LogicalResult verifyTensor(Value value, Location loc) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || !getScalarType(type.getElementType()))
    return emitError(loc, "cannot compile a value of type ") << value.getType();
  double count = 1;
  for (int64_t size : type.getShape())
    count *= double(std::max<int64_t>(size, 1));
  if (count > kMostElements)
    return emitError(loc) << type << " has more than 2^40 elements";
  if (!isa<quant::QuantizedType>(type.getElementType()) ||
      isa<quant::UniformQuantizedType>(type.getElementType()))
    return success();
  auto isWeights = [](OpOperand &use) {
    auto layer = dyn_cast<LayerInterface>(use.getOwner());
    return layer ? &layer.getWeightsOperand() == &use
                 : isa<BlockMatMulOp, LookupOp>(use.getOwner());
  };
  if (!isa<quant::UniformQuantizedPerAxisType>(type.getElementType()) ||
      !llvm::all_of(value.getUses(), isWeights))
    return emitError(loc, "only weights can be quantized per channel");
  return success();
}

static LogicalResult verifyLayer(Operation *op) {
  auto layer = dyn_cast<LayerInterface>(op);
  if (!layer)
    return success();
  Value weights = layer.getWeightsOperand().get();
  if (Value data = layer.getDataOperand().get();
      ShapedType::isDynamic(getShape(data).back()) &&
      (isa<WindowInterface>(op) ||
       isa<quant::UniformQuantizedPerAxisType>(getElementTypeOrSelf(weights))))
    return markNeedsShapes(emitError(op->getLoc()))
           << "a layer needs a static number of channels, but gets "
           << data.getType() << "; give the shapes of the model's inputs";
  if (isa<quant::QuantizedType>(getElementTypeOrSelf(weights)) &&
      !weights.getDefiningOp<ConstantOp>() && !multipliesActivations(op))
    return emitError(op->getLoc(), "quantized weights must be constant, except "
                                   "those of a matrix product with one scale");
  if (getElementTypeOrSelf(weights).isInteger(1))
    return emitError(op->getLoc(), "a layer cannot multiply booleans");
  return success();
}

static LogicalResult verifyOp(Operation *op) {
  if (isa<tensor::ExtractOp>(op) &&
      llvm::all_of(op->getUsers(), llvm::IsaPred<scf::IfOp>))
    return success();
  if (isControl(op))
    return verifyControlForm(op);
  if (auto dim = dyn_cast<tensor::DimOp>(op);
      (dim && dim.getConstantIndex()) || isa<ToSizeOp, ScaleSizeOp>(op))
    return success();
  if (isa<arith::ArithDialect>(op->getDialect()) &&
      llvm::all_of(op->getOperandTypes(), llvm::IsaPred<IndexType>) &&
      llvm::all_of(op->getResultTypes(), llvm::IsaPred<IndexType>))
    return success();
  if (!canEmitPointwise(op) &&
      !isa<KernelInterface, ViewInterface, ConstantOp, ReshapeOp>(op))
    return emitError(op->getLoc(), "cannot compile '")
           << op->getName() << "', which has no kernel";
  if (auto reduce = dyn_cast<ReduceOp>(op);
      computesInHalves(op) || (reduce && hasScatteredAxes(reduce)))
    return op->emitOpError("has no kernel in this form; run --qat-legalize "
                           "first");
  if (auto constant = dyn_cast<ConstantOp>(op);
      constant && !constant.getValue().isSplat() &&
      failed(Tensor::fromAttr(constant.getValue())))
    return emitError(op->getLoc(), "the data of a constant is missing");
  for (Value result : op->getResults())
    if (failed(verifyTensor(result, op->getLoc())))
      return failure();
  if (!hasKnownSizes(op))
    return emitError(op->getLoc(), "cannot compile '")
           << op->getName() << "', which does not tell its sizes";
  if (isa<BlockMatMulOp, LookupOp>(op) &&
      !llvm::all_of(op->getOperands().drop_front(), [](Value operand) {
        return bool(operand.getDefiningOp<ConstantOp>());
      }))
    return op->emitOpError("needs constant levels and scales");
  if (isa<WindowInterface, LayerInterface>(op))
    return verifyLayer(op);
  return success();
}

static LogicalResult verifyOps(Block &block) {
  for (Operation &op : block.without_terminator()) {
    auto kernel = dyn_cast<KernelOp>(op);
    if (kernel && isa<KernelOp>(block.getParentOp()))
      return kernel.emitOpError("cannot stand in another kernel");
    if (failed(kernel ? verifyOps(*kernel.getBody()) : verifyOp(&op)))
      return failure();
  }
  return success();
}

LogicalResult qat::verifyHasKernels(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments())
    if (failed(verifyTensor(argument, argument.getLoc())))
      return failure();
  for (Block *block : getBlocks(function.front()))
    if (failed(verifyOps(*block)))
      return failure();
  for (Value result : function.front().getTerminator()->getOperands())
    if (failed(verifyTensor(result, function.getLoc())))
      return failure();
  return success();
}

static bool isOnTensors(func::FuncOp function) {
  return !function.isExternal() &&
         llvm::any_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                               function.getResultTypes()),
                      llvm::IsaPred<TensorType>);
}

LogicalResult
qat::forEachTensorFunction(ModuleOp module,
                           function_ref<LogicalResult(func::FuncOp)> step) {
  for (func::FuncOp function :
       llvm::filter_to_vector(module.getOps<func::FuncOp>(), isOnTensors)) {
    if (!function.getBody().hasOneBlock() ||
        !SymbolTable::symbolKnownUseEmpty(function.getOperation(), module))
      return emitError(function.getLoc(), "cannot compile a function that is "
                                          "called or has branches");
    if (failed(step(function)))
      return failure();
  }
  return success();
}
