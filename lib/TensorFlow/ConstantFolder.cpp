#include "ConstantFolder.h"

#include "qat/Dialect/Constants.h"
#include "qat/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qat;

/// Shape arithmetic must always fold; its total is linear in the graph's size.
static constexpr double kFreeElements = 1024;
static constexpr double kWorkPerStoredElement = 64;

static double countElements(Value tensor) {
  return double(getRankedType(tensor).getNumElements());
}

static double estimateWork(Operation *op) {
  double results = countElements(op->getResult(0));
  double work = results;
  for (Value operand : op->getOperands())
    work += countElements(operand);
  if (auto product = dyn_cast<MatMulOp>(op))
    return work + results * double(getShape(product.getLhs()).back());
  if (isa<Conv2DOp, DepthwiseConv2DOp>(op))
    return work + results * double(llvm::product_of(
                                getShape(op->getOperand(1)).drop_back()));
  if (auto pool = dyn_cast<Pool2DOp>(op))
    return work + results * double(llvm::product_of(pool.getExtent()));
  return work;
}

void ConstantFolder::credit(ElementsAttr stored) {
  if (!isa<SplatElementsAttr>(stored))
    allowance += kWorkPerStoredElement * double(stored.getNumElements());
}

bool ConstantFolder::spend(double elements) {
  if (elements <= kFreeElements)
    return true;
  if (elements > allowance)
    return false;
  allowance -= elements;
  return true;
}

void ConstantFolder::classify(Operation *op) {
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    constants.insert(constant);
    return;
  }
  if (op->getNumResults() == 1 && op->getNumOperands() > 0 &&
      llvm::all_of(op->getOperands(),
                   [&](Value operand) { return isConstant(operand); }) &&
      getRankedType(op->getResult(0)).hasStaticShape() &&
      spend(estimateWork(op)))
    constants.insert(op->getResult(0));
}

Tensor ConstantFolder::evaluateOnKnownOperands(Operation *op) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return readTensor(constant.getValue()).value_or(Tensor());
  SmallVector<Tensor> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(tensors.lookup(operand)))
      return {};
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return operands.front().reshape(reshape.getType().getShape());
  // The callers report a missing value in their own terms.
  ScopedDiagnosticHandler silence(op->getContext(),
                                  [](Diagnostic &) { return success(); });
  FailureOr<SmallVector<Tensor>> results = evaluate(op, operands);
  return failed(results) ? Tensor() : results->front();
}

Tensor ConstantFolder::getTensor(Value value) {
  if (!isConstant(value))
    return {};
  auto isPending = [&](Value operand) { return !tensors.contains(operand); };
  SmallVector<Value> stack{value};
  while (!stack.empty()) {
    Value top = stack.back();
    size_t depth = stack.size();
    llvm::copy_if(top.getDefiningOp()->getOperands(), std::back_inserter(stack),
                  isPending);
    if (stack.size() > depth)
      continue;
    stack.pop_back();
    if (isPending(top))
      tensors.try_emplace(top, evaluateOnKnownOperands(top.getDefiningOp()));
  }
  return tensors.lookup(value);
}

ElementsAttr ConstantFolder::getAttr(Value value) {
  if (auto constant = value.getDefiningOp<ConstantOp>())
    return constant.getValue();
  Tensor tensor = getTensor(value);
  return tensor ? tensor.toAttr(value.getContext()) : nullptr;
}
