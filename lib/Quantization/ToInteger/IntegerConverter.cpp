#include "IntegerConverter.h"

#include "BlockLayers.h"
#include "Weights.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Phases.h"
#include "qat/Numerics/Quantizers.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qat;

#include "IntegerInterface.cpp.inc"

static bool isFloatTensor(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getElementType().isF32();
}

void IntegerConverter::setLevels(Value tensor, Value quantized) {
  levels[tensor] = quantized;
  forms[tensor] = LinearForm::ofLevels(quantized);
  replacements[tensor] =
      DequantizeOp::create(builder, tensor.getType(), quantized);
}

void IntegerConverter::setScaled(Value tensor, Value sums,
                                 ArrayRef<Value> scales) {
  Value floats = sums;
  if (!isFloatTensor(sums))
    floats = CastOp::create(
        builder, getRankedType(sums).clone(builder.getF32Type()), sums);
  for (Value scale : scales)
    floats = BinaryOp::create(builder, BinaryKind::Mul, floats, scale);
  replacements[tensor] = floats;
}

void IntegerConverter::noteIntegerLayer(LayerInterface layer) {
  nextToLayers.append({layer.getDataOperand().get(), layer->getResult(0)});
  if (Value weights = layer.getWeightsOperand().get();
      !isMovedConstant(weights))
    nextToLayers.push_back(weights);
}

std::optional<LinearForm> IntegerConverter::getForm(Value tensor) const {
  if (auto found = forms.find(tensor); found != forms.end())
    return found->second;
  ArrayRef<int64_t> shape = getShape(tensor);
  if (!shape.empty() &&
      llvm::any_of(shape.drop_back(), [](int64_t size) { return size != 1; }))
    return std::nullopt;
  std::optional<Tensor> constant = evaluateConstant(tensor);
  std::optional<Coefficients> values =
      constant ? getCoefficients(*constant) : std::nullopt;
  if (!values ||
      llvm::any_of(*values, [](double value) { return std::isnan(value); }))
    return std::nullopt;
  return LinearForm{{}, *values};
}

Value IntegerConverter::cloneOnLevels(
    Operation *op, Type levelType,
    function_ref<Value(Value)> getOperandLevels) {
  IRMapping mapping;
  for (Value operand :
       llvm::make_filter_range(op->getOperands(), isFloatTensor)) {
    if (mapping.contains(operand))
      continue;
    Value quantized = getOperandLevels(operand);
    if (!quantized)
      return nullptr;
    mapping.map(operand, quantized);
  }
  Value result = builder.clone(*op, mapping)->getResult(0);
  result.setType(getRankedType(result).clone(levelType));
  return result;
}

Value IntegerConverter::emitConstantLevels(const Tensor &constant,
                                           const Grid &grid) {
  MLIRContext *context = builder.getContext();
  RankedTensorType type =
      constant.getTensorType(context).clone(getLevelType(context, grid));
  Tensor wide = quantize(grid, constant);
  Tensor stored = Tensor::fromInts(wide.getShape(), wide.getValues<int64_t>(),
                                   *getScalarType(type.getElementType()));
  return ConstantOp::create(builder, type, stored.toAttr(context));
}

Value IntegerConverter::emitQuantize(Value tensor, const Grid &grid) {
  auto op = QuantizeOp::create(
      builder,
      getRankedType(tensor).clone(getLevelType(builder.getContext(), grid)),
      ValueRange(tensor));
  op.setTiesUp(grid.ties == Rounding::HalfUp);
  if (grid.formula != FakeQuantFormula::Qdq)
    op.setFormula(grid.formula);
  if (grid.formula == FakeQuantFormula::Vars)
    return op;
  op.setFused(grid.fused);
  if (getGrid(op).inverse != grid.inverse)
    op.setInverseAttr(builder.getF32FloatAttr(grid.inverse));
  return op;
}

bool IntegerConverter::reachesForm(Value tensor, unsigned hoists) const {
  if (forms.contains(tensor))
    return true;
  auto op = tensor.getDefiningOp<IntegerInterface>();
  return hoists > 0 && op && op.commutesWithRounding() &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return reachesForm(operand, hoists - 1);
         });
}

/// If the last bits of floats decide many levels, has those floats computed op
/// by op, as the simulation does.
bool IntegerConverter::keepFloatsForTies(ArrayRef<LinearForm> candidates,
                                         const Grid &grid) {
  if (llvm::none_of(candidates, [&](const LinearForm &form) {
        return form.hasInexactTies(grid);
      }))
    return false;
  for (const LinearForm &form : candidates)
    for (const LinearForm::Term &term : form.terms)
      if (term.average)
        replacements.erase(term.average);
  return true;
}

Value IntegerConverter::emitLevels(Value tensor, const Grid &grid,
                                   unsigned hoists) {
  Type levelType = getLevelType(builder.getContext(), grid);
  if (auto found = forms.find(tensor); found != forms.end()) {
    Value integers;
    if (!keepFloatsForTies(found->second, grid))
      integers = found->second.emitLevels(builder, getShape(tensor), grid);
    return integers ? integers : emitQuantize(tensor, grid);
  }
  keepFloatsForTies(partialForms.lookup(tensor), grid);
  if (reachesForm(tensor, hoists))
    return cloneOnLevels(tensor.getDefiningOp(), levelType, [&](Value operand) {
      return emitLevels(operand, grid, hoists - 1);
    });
  if (std::optional<Tensor> constant = evaluateConstant(tensor))
    return emitConstantLevels(*constant, grid);
  return emitQuantize(tensor, grid);
}

void IntegerConverter::visit(Operation *op) {
  if (!isa<LayerInterface>(op)) {
    regions.insert(op->getResult(0));
    for (Value operand : op->getOperands())
      if (!operand.getDefiningOp<ConstantOp>())
        regions.unionSets(operand, op->getResult(0));
  }
  builder.setLoc(op->getLoc());
  builder.setInsertionPoint(op);
  if (auto convertible = dyn_cast<IntegerInterface>(op))
    convertible.convertToInteger(*this);
  else if (isa<LayerInterface>(op))
    noteFloatLayer(op, "the op has no integer form");
}

void IntegerConverter::replaceConnected() {
  DenseSet<Value> leaders;
  for (Value tensor : nextToLayers)
    leaders.insert(regions.getOrInsertLeaderValue(tensor));
  auto isConnected = [&](const std::pair<Value, Value> &entry) {
    return leaders.contains(regions.getOrInsertLeaderValue(entry.first));
  };
  for (auto [tensor, replacement] :
       llvm::make_filter_range(replacements, isConnected))
    tensor.replaceAllUsesWith(replacement);
}

SmallVector<Operation *> qat::listOps(Block &body) {
  SmallVector<Operation *> ops;
  for (Operation &op : body) {
    ops.push_back(&op);
    for (Block *inner : getBodies(&op))
      ops.append(listOps(*inner));
  }
  return ops;
}

void qat::eraseDeadOps(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    for (Block *inner : getBodies(&op))
      eraseDeadOps(*inner);
    if (isOpTriviallyDead(&op))
      op.erase();
  }
}

void IntegerConverter::run() {
  SmallVector<Operation *> ops = listOps(body);
  if (llvm::none_of(ops, llvm::IsaPred<FakeQuantOp>))
    return;
  for (Operation *op : ops)
    if (isa<QatDialect>(op->getDialect()) && op->getNumResults() == 1 &&
        isFloatTensor(op->getResult(0)) &&
        llvm::none_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
      visit(op);
  for (auto [layer, reason] : floatLayers) {
    emitRemark(layer->getLoc(), "stays in float: ") << reason;
    layer->setAttr(kStaysFloatAttr, builder.getStringAttr(reason));
  }
  replaceConnected();
  keepWeightsAsLevels(body, matrices);
  eraseDeadOps(body);
}
