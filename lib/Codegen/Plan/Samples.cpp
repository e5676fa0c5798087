// Finds out whether a function treats the samples of a batch one by one.

#include "Plan/Sizes.h"

#include "qat/Codegen/Passes.h"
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

static bool keepsSamplesApart(Operation *op) {
  if (auto concat = dyn_cast<ConcatOp>(op))
    return concat.getAxis() != 0;
  if (auto pad = dyn_cast<PadOp>(op))
    return (pad.getLow()[0] | pad.getHigh()[0] | pad.getInterior()[0]) == 0;
  if (auto gather = dyn_cast<GatherOp>(op))
    return !isBatched(gather.getInput()) || !isBatched(gather.getIndices());
  if (auto matmul = dyn_cast<MatMulOp>(op))
    return !isBatched(matmul.getRhs()) || getShape(matmul.getRhs()).size() > 2;
  // Any other op that mixes samples loses the dynamic axis 0, or moves it.
  return true;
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
  if (isa<SizesOp>(op))
    return failure();
  // A check holds for the batch if it holds for each sample.
  if (op->getNumResults() == 0 || op->getResult(0).getType().isIndex())
    return success();
  Value result = op->getResult(0);
  if (!isBatched(result))
    return success(llvm::none_of(op->getOperands(), isBatched));
  if (op->getNumResults() > 1 || failed(addTensor(result)) ||
      !keepsSamplesApart(op))
    return failure();
  for (Value operand : llvm::make_filter_range(op->getOperands(), isBatched)) {
    sameBatch.unionSets(operand, result);
    // Broadcasting aligns the last axes, so only equal ranks align the first.
    bool aligned = getShape(operand).size() == getShape(result).size() ||
                   isa<ReduceOp, ArgReduceOp, GatherOp>(op);
    bool fits = aligned && rows[operand] == rows[result];
    if (isa<ReshapeOp>(op))
      fits = rows[operand] * llvm::product_of(getShape(operand).drop_front()) ==
             rows[result] * llvm::product_of(getShape(result).drop_front());
    if (!fits)
      return failure();
  }
  return success();
}

LogicalResult SampleAnalysis::run() {
  // Without a layer, whole tensors make better loops than samples do.
  if (llvm::none_of(body, llvm::IsaPred<WindowInterface, MatMulOp>))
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
    if (isa_and_present<ReshapeOp, BroadcastOp>(op))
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
