// Finds out whether a function treats the samples of a batch one by one.

#include "Plan/Fusion.h"
#include "Plan/Sizes.h"

#include "qat/Codegen/Passes.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace mlir::qat;

static bool isBatched(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && !type.hasStaticShape();
}

namespace {
class SampleAnalysis {
public:
  explicit SampleAnalysis(Block &body) : body(body), resolver(&body) {}

  LogicalResult run();

  /// How many slices of each batched tensor belong to one sample.
  llvm::MapVector<Value, int64_t> rows;

private:
  LogicalResult addTensor(Value tensor);
  LogicalResult addOp(Operation *op);

  Block &body;
  SizeResolver resolver;
  llvm::EquivalenceClasses<Value> sameBatch;
};
} // namespace

/// The `c` of a size that is `c` times the size of an argument.
static std::optional<int64_t> matchMultiple(Value size) {
  int64_t factor = 1;
  while (auto product = size.getDefiningOp<arith::MulIOp>()) {
    std::optional<int64_t> lhs = getConstantIntValue(product.getLhs());
    std::optional<int64_t> rhs = getConstantIntValue(product.getRhs());
    if (!lhs && !rhs)
      return std::nullopt;
    factor *= lhs ? *lhs : *rhs;
    size = lhs ? product.getRhs() : product.getLhs();
  }
  if (!size.getDefiningOp<tensor::DimOp>())
    return std::nullopt;
  return factor;
}

LogicalResult SampleAnalysis::addTensor(Value tensor) {
  RankedTensorType type = getRankedType(tensor);
  if (type.getNumDynamicDims() != 1 || !type.isDynamicDim(0))
    return failure();
  auto size = dyn_cast<Value>(resolver.getSize(tensor, 0));
  std::optional<int64_t> factor = size ? matchMultiple(size) : std::nullopt;
  if (!factor || *factor <= 0)
    return failure();
  rows[tensor] = *factor;
  sameBatch.insert(tensor);
  return success();
}

LogicalResult SampleAnalysis::addOp(Operation *op) {
  // Only a stated size can be turned into that of one sample.
  if (isa<SizesOp, ToSizeOp, tensor::ExtractOp>(op) || isControl(op) ||
      (!op->hasTrait<StatedSizes>() && !isSizeArithmetic(op) &&
       llvm::any_of(op->getOperandTypes(), llvm::IsaPred<IndexType>)))
    return failure();
  // A check holds for the batch if it holds for each sample.
  if (op->getNumResults() == 0 || op->getResult(0).getType().isIndex())
    return success();
  Value result = op->getResult(0);
  if (!isBatched(result))
    return success(llvm::none_of(op->getOperands(), isBatched));
  auto axes = dyn_cast<AxesInterface>(op);
  if (!axes || op->getNumResults() > 1 || failed(addTensor(result)))
    return failure();
  SmallVector<unsigned> linked;
  for (const AxisLink &link : axes.getAxisLinks(0)) {
    if (link.resultAxis != 0)
      continue;
    Value operand = op->getOperand(link.operand);
    if (link.operandAxis != 0 || link.shift ||
        rows.lookup(operand) != rows.lookup(result))
      return failure();
    linked.push_back(link.operand);
  }
  auto getSampleSize = [&](Value tensor) {
    return rows.lookup(tensor) *
           llvm::product_of(getShape(tensor).drop_front());
  };
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    if (!isBatched(operand))
      continue;
    sameBatch.unionSets(operand, result);
    if (isa<ReshapeOp>(op) ? getSampleSize(operand) != getSampleSize(result)
                           : !llvm::is_contained(linked, position))
      return failure();
  }
  return success();
}

LogicalResult SampleAnalysis::run() {
  // Without a layer, whole tensors make better loops than samples do.
  if (llvm::none_of(
          body, llvm::IsaPred<WindowInterface, LayerInterface, BlockMatMulOp>))
    return failure();
  auto inputs = llvm::filter_to_vector(body.getArguments(), isBatched);
  for (Value input : inputs)
    if (failed(addTensor(input)))
      return failure();
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body)))
    if (failed(addOp(op)))
      return failure();
  // Inputs that never meet may have batches of different sizes.
  return success(!inputs.empty() &&
                 llvm::all_of(body.getTerminator()->getOperands(), isBatched) &&
                 llvm::all_of(inputs, [&](Value input) {
                   return sameBatch.isEquivalent(input, inputs.front());
                 }));
}

bool qat::loopsOverSamples(func::FuncOp function) {
  return succeeded(SampleAnalysis(function.front()).run());
}

bool qat::specializeToOneSample(func::FuncOp function) {
  Block &body = function.front();
  SampleAnalysis analysis(body);
  if (failed(analysis.run()))
    return false;

  for (auto [tensor, rows] : analysis.rows) {
    SmallVector<int64_t> shape(getShape(tensor));
    shape.front() = rows;
    tensor.setType(getRankedType(tensor).clone(shape));
    Operation *op = tensor.getDefiningOp();
    if (op && op->hasTrait<StatedSizes>())
      op->eraseOperand(1);
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
  return true;
}
