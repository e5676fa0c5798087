// Runs functions, and the few upstream ops that compute sizes.

#include "Evaluate.h"
#include "Kernels.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Dialect.h"
#include "qat/Numerics/FlushToZero.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

#include "qat/Interpreter/Evaluation.cpp.inc"

void qat::registerEvaluationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QatDialect *) {
    attachTensorOpEvaluations(context);
    attachSizeOpEvaluations(context);
    attachOrderOpEvaluations(context);
    attachControlOpEvaluations(context);
    attachQuantizerEvaluations(context);
  });
}

StaticOperands::StaticOperands(Operation *op, ArrayRef<Tensor> operands) {
  for (auto [value, tensor] : llvm::zip_equal(op->getOperands(), operands))
    block.addArgument(
        RankedTensorType::get(tensor.getShape(), getElementTypeOrSelf(value)),
        op->getLoc());
}

static Tensor makeIndex(int64_t value) {
  return Tensor::fromInts({}, value, ScalarType::I64);
}

static bool fits(const Tensor &tensor, Type type) {
  if (!tensor)
    return false;
  if (type.isIndex())
    return tensor.getType() == ScalarType::I64 && tensor.getRank() == 0;
  auto ranked = dyn_cast<RankedTensorType>(type);
  return ranked && getScalarType(ranked.getElementType()) == tensor.getType() &&
         succeeded(verifyCompatibleShape(ranked.getShape(), tensor.getShape()));
}

static LogicalResult verifyFit(Operation *op, StringRef role,
                               ArrayRef<Tensor> tensors, TypeRange types) {
  if (tensors.size() != types.size())
    return op->emitError("expected ")
           << types.size() << " " << role << "s, got " << tensors.size();
  for (auto [index, tensor, type] : llvm::enumerate(tensors, types))
    if (!fits(tensor, type))
      return op->emitError()
             << role << " " << index << " must be " << type << ", but is "
             << tensor.getTensorType(op->getContext());
  return success();
}

static std::optional<BinaryKind> getIndexArithmetic(Operation *op) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIndex())
    return std::nullopt;
  auto is = [](BinaryKind kind) { return [=](Operation *) { return kind; }; };
  // Sizes are not negative, so the unsigned ops agree with the signed ones.
  return TypeSwitch<Operation *, std::optional<BinaryKind>>(op)
      .Case<arith::AddIOp>(is(BinaryKind::Add))
      .Case<arith::SubIOp>(is(BinaryKind::Sub))
      .Case<arith::MulIOp>(is(BinaryKind::Mul))
      .Case<arith::DivSIOp, arith::DivUIOp>(is(BinaryKind::Div))
      .Case<arith::FloorDivSIOp>(is(BinaryKind::FloorDiv))
      .Case<arith::RemUIOp>(is(BinaryKind::FloorMod))
      .Case<arith::MinSIOp, arith::MinUIOp>(is(BinaryKind::Min))
      .Case<arith::MaxSIOp, arith::MaxUIOp>(is(BinaryKind::Max))
      .Default(std::nullopt);
}

static FailureOr<Tensor> evaluateConstant(Operation *op, Attribute value) {
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return makeIndex(integer.getValue().getSExtValue());
  FailureOr<Tensor> tensor = Tensor::fromAttr(value);
  if (failed(tensor))
    return op->emitError("cannot read the value of a constant");
  return tensor;
}

static FailureOr<Tensor> evaluateUpstream(Operation *op,
                                          ArrayRef<Tensor> operands) {
  if (std::optional<BinaryKind> kind = getIndexArithmetic(op))
    return kernels::binary(*kind, operands[0], operands[1]);
  if (isa<arith::CeilDivSIOp, arith::CeilDivUIOp>(op) &&
      op->getResult(0).getType().isIndex())
    return kernels::unary(
        UnaryKind::Neg,
        kernels::binary(BinaryKind::FloorDiv,
                        kernels::unary(UnaryKind::Neg, operands[0]),
                        operands[1]));
  if (isa<tensor::DimOp>(op)) {
    int64_t axis = operands[1].getInt(0);
    if (axis < 0 || axis >= operands[0].getRank())
      return op->emitError("the tensor has no axis ") << axis;
    return makeIndex(operands[0].getShape()[axis]);
  }
  if (isa<tensor::CastOp>(op))
    return operands[0];
  if (isa<quant::StorageCastOp>(op))
    if (auto type = getScalarType(getElementTypeOrSelf(op->getResult(0))))
      return kernels::convert(operands[0], *type);
  return op->emitOpError("cannot be interpreted");
}

static FailureOr<SmallVector<Tensor>> dispatch(Operation *op,
                                               ArrayRef<Tensor> operands) {
  if (auto known = dyn_cast<EvaluationInterface>(op))
    return known.evaluate(operands);
  FailureOr<Tensor> result;
  if (Attribute value; matchPattern(op, m_Constant(&value)))
    result = evaluateConstant(op, value);
  else
    result = evaluateUpstream(op, operands);
  if (failed(result))
    return failure();
  return SmallVector<Tensor>{*result};
}

FailureOr<SmallVector<Tensor>> qat::evaluate(Operation *op,
                                             ArrayRef<Tensor> operands) {
  if (failed(verifyFit(op, "operand", operands, op->getOperandTypes())))
    return failure();
  FlushToZero flush;
  FailureOr<SmallVector<Tensor>> results = dispatch(op, operands);
  if (failed(results) ||
      failed(verifyFit(op, "result", *results, op->getResultTypes())))
    return failure();
  return results;
}

namespace {
/// Holds each value until its last use.
class Frame {
public:
  void define(ValueRange values, ArrayRef<Tensor> tensors) {
    for (auto [value, tensor] : llvm::zip_equal(values, tensors))
      if (!value.use_empty())
        slots[value] = {tensor, value.getNumUses()};
  }

  Results run(Block &block, ArrayRef<Tensor> arguments);

private:
  Results runControl(Operation *op);

  SmallVector<Tensor> use(Operation *op) {
    SmallVector<Tensor> tensors;
    for (Value value : op->getOperands()) {
      Slot &slot = slots[value];
      tensors.push_back(slot.tensor);
      // A use within a loop may come again.
      if (value.getParentBlock() == op->getBlock() && --slot.usesLeft == 0)
        slots.erase(value);
    }
    return tensors;
  }

  struct Slot {
    Tensor tensor;
    unsigned usesLeft = 0;
  };
  DenseMap<Value, Slot> slots;
};
} // namespace

Results Frame::runControl(Operation *op) {
  if (failed(verifyControlForm(op)))
    return failure();
  SmallVector<Block *, 2> bodies = getBodies(op);
  if (isa<scf::IfOp>(op)) {
    size_t side = slots[getPredicate(op)].tensor.getInt(0) == 0;
    return side < bodies.size() ? run(*bodies[side], {})
                                : SmallVector<Tensor>();
  }
  unsigned tested = cast<BlockArgument>(getPredicate(op)).getArgNumber();
  Results carried = use(op);
  while (succeeded(carried) && (*carried)[tested].getInt(0) != 0)
    carried = run(*bodies.front(), *carried);
  return carried;
}

Results Frame::run(Block &block, ArrayRef<Tensor> arguments) {
  define(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator()) {
    // A branch reads its predicate itself.
    if (isa<tensor::ExtractOp>(op) &&
        llvm::all_of(op.getUsers(), llvm::IsaPred<scf::IfOp>))
      continue;
    Results results =
        isControl(&op) ? runControl(&op) : evaluate(&op, use(&op));
    if (failed(results))
      return failure();
    define(op.getResults(), *results);
  }
  return use(block.getTerminator());
}

FailureOr<SmallVector<Tensor>> qat::interpret(func::FuncOp function,
                                              ArrayRef<Tensor> inputs) {
  if (!function.getBody().hasOneBlock())
    return function.emitError("can only interpret a function of one block");
  if (failed(verifyFit(function, "input", inputs, function.getArgumentTypes())))
    return failure();
  return Frame().run(function.front(), inputs);
}
