#include "Simplify.h"

#include "Form.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

static LogicalResult foldConstant(Operation *op) {
  if (isa<ConstantOp>(op) || op->getNumResults() != 1 ||
      op->getNumOperands() == 0 || op->getNumRegions() != 0 ||
      !llvm::all_of(op->getOperands(), [](Value operand) {
        return operand.getDefiningOp<ConstantOp>();
      }))
    return success();
  auto type = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  if (!type || !type.hasStaticShape())
    return success();
  FailureOr<SmallVector<Tensor>> results =
      evaluate(op, llvm::map_to_vector(op->getOperands(), getConstant));
  if (failed(results))
    return failure();
  OpBuilder builder(op);
  op->getResult(0).replaceAllUsesWith(ConstantOp::create(
      builder, op->getLoc(), type, results->front().toAttr(op->getContext())));
  return success();
}

/// The first step of a recurrent layer multiplies a state of zeros.
static void foldZeroProduct(MatMulOp op) {
  auto state = op.getLhs().getDefiningOp<BroadcastOp>();
  Tensor value = state ? getConstant(state.getInput()) : Tensor();
  if (!value || value.getRank() != 0 || value.getFloat(0) != 0 ||
      value.getType() != ScalarType::F32 || !getConstant(op.getRhs()) ||
      op.getType().getRank() != state.getType().getRank() ||
      op.getType().getNumDynamicDims() != state.getDynamicSizes().size())
    return;
  OpBuilder builder(op);
  op.replaceAllUsesWith(BroadcastOp::create(builder, op.getLoc(), op.getType(),
                                            state.getInput(),
                                            state.getDynamicSizes())
                            .getResult());
}

static bool testsForNan(Value condition) {
  Operation *op = condition.getDefiningOp();
  while (isa_and_present<ReshapeOp, ReduceOp>(op))
    op = op->getOperand(0).getDefiningOp();
  auto test = dyn_cast_if_present<CompareOp>(op);
  return test && test.getKind() == Predicate::Ne &&
         test.getLhs() == test.getRhs();
}

static bool isBinary(Operation *op, BinaryKind kind) {
  auto binary = dyn_cast_if_present<BinaryOp>(op);
  return binary && binary.getKind() == kind;
}

/// Whether `scale` is the greatest magnitude along some axes of `tensor`.
static bool measures(Value scale, Value tensor) {
  Operation *op = scale.getDefiningOp();
  if (!isBinary(op, BinaryKind::Max))
    return false;
  do
    op = op->getOperand(0).getDefiningOp();
  while (isa_and_present<ReshapeOp, ReduceOp>(op));
  auto magnitudes = dyn_cast_if_present<UnaryOp>(op);
  return magnitudes && magnitudes.getKind() == UnaryKind::Abs &&
         magnitudes.getInput() == tensor;
}

/// Lists the products with `scale`. Fails if anything but they and `division`
/// reads it.
static LogicalResult findProducts(Value scale, Operation *division,
                                  SmallVectorImpl<OpOperand *> &products) {
  for (OpOperand &use : scale.getUses()) {
    Operation *user = use.getOwner();
    if (isBinary(user, BinaryKind::Mul) &&
        user->getOperand(1 - use.getOperandNumber()).getType() ==
            user->getResult(0).getType())
      products.push_back(&use);
    else if (user != division &&
             (!isa<ReshapeOp, TransposeOp>(user) ||
              failed(findProducts(user->getResult(0), division, products))))
      return failure();
  }
  return success();
}

/// A division by the scale and the products with it cancel.
static void dropRunTimeScale(Operation *quantizer) {
  Operation *division = quantizer->getOperand(0).getDefiningOp();
  SmallVector<OpOperand *> products;
  if (!isBinary(division, BinaryKind::Div) || !division->hasOneUse() ||
      !measures(division->getOperand(1), division->getOperand(0)) ||
      failed(findProducts(division->getOperand(1), division, products)) ||
      products.empty())
    return;
  quantizer->setOperand(0, division->getOperand(0));
  quantizer->setAttr(kRunTimeScaleAttr, UnitAttr::get(quantizer->getContext()));
  for (OpOperand *use : products)
    use->getOwner()->getResult(0).replaceAllUsesWith(
        use->getOwner()->getOperand(1 - use->getOperandNumber()));
}

static void eraseUnused(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isa<CheckOp>(op) || isOpTriviallyDead(&op))
      op.erase();
}

LogicalResult litert::simplify(Block &body) {
  eraseUnused(body);
  for (Operation &op : body) {
    if (failed(foldConstant(&op)))
      return failure();
    if (auto product = dyn_cast<MatMulOp>(op))
      foldZeroProduct(product);
    if (isa<QuantizeOp, FakeQuantOp>(op))
      dropRunTimeScale(&op);
    if (auto select = dyn_cast<SelectOp>(op);
        select && testsForNan(select.getCondition()) &&
        select.getOnFalse().getType() == select.getType())
      select.replaceAllUsesWith(select.getOnFalse());
  }
  eraseUnused(body);
  return success();
}
