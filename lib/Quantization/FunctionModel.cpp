// A function of typed ops, as calibration sees it.

#include "qat/Dialect/TensorOps.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Quantization/CalibrationModel.h"
#include "qat/Quantization/Placement/Dataflow.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qat;

static Tensor foldToTensor(Value tensor) {
  Attribute attr;
  return matchPattern(tensor, m_Constant(&attr))
             ? Tensor::fromAttr(attr).value_or(Tensor())
             : Tensor();
}

/// The operand of a reshape, transpose or the like of one tensor, or null.
static Value getMovedTensor(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  return op && op->hasTrait<Movement>() && op->getNumOperands() == 1
             ? op->getOperand(0)
             : Value();
}

namespace {

struct FunctionFacts : TensorFacts {
  TensorType getType(Value tensor) override {
    return cast<TensorType>(tensor.getType());
  }
  bool isConstant(Value tensor) override {
    while (Value moved = getMovedTensor(tensor))
      tensor = moved;
    return matchPattern(tensor, m_Constant());
  }
  Tensor getConstant(Value tensor) override {
    Value moved = getMovedTensor(tensor);
    if (!moved || !isConstant(moved))
      return foldToTensor(tensor);
    auto results = evaluate(tensor.getDefiningOp(), getConstant(moved));
    return failed(results) ? Tensor() : results->front();
  }
};

class FunctionModel : public CalibrationModel {
public:
  explicit FunctionModel(func::FuncOp function) : CalibrationModel(function) {}

  SmallVector<Value> getInputs() const override {
    return SmallVector<Value>(getBody().getArguments());
  }
  std::string getName(Value tensor) const override;
  TensorType getDeclaredType(Value input) const override {
    return dyn_cast<TensorType>(input.getType());
  }

  std::unique_ptr<TensorFacts> analyze(ArrayRef<Tensor>) const override {
    return std::make_unique<FunctionFacts>();
  }
  /// Compiling a slice names any op of another dialect.
  Obstacles findObstacles(ArrayRef<Tensor>) const override { return {}; }
  Slice slice(ArrayRef<Value> inputs, ArrayRef<Value> outputs,
              const SliceEdits &edits) const override;

  Tensor getStored(Value tensor) const override {
    return tensor.getDefiningOp<ConstantOp>() ? foldToTensor(tensor) : Tensor();
  }
  void setStored(Value tensor, const Tensor &value) override {
    tensor.getDefiningOp<ConstantOp>().setValueAttr(value.toAttr(getContext()));
  }
  bool isSum(Operation *op) const override {
    auto binary = dyn_cast<BinaryOp>(op);
    return binary && (binary.getKind() == BinaryKind::Add ||
                      binary.getKind() == BinaryKind::Sub);
  }
  bool takesBias(Operation *) const override { return true; }
  Value getOwnBias(Operation *layer, ArrayRef<int64_t> channels) override;

  /// The types of a function show which tensors are floats.
  void markUnrounded(Value) override {}

  void removeQuantizer(FakeQuantOp quantizer) override;
  LogicalResult foldConstants(MutableArrayRef<FakeQuantOp> quantizers) override;

private:
  std::unique_ptr<CalibrationModel> wrap(Operation *copy) const override {
    return get(cast<func::FuncOp>(copy));
  }
};

} // namespace

std::unique_ptr<CalibrationModel> CalibrationModel::get(func::FuncOp function) {
  return std::make_unique<FunctionModel>(function);
}

std::string FunctionModel::getName(Value tensor) const {
  auto argument = dyn_cast<BlockArgument>(tensor);
  if (!argument)
    return getDisplayName(tensor.getDefiningOp()).str();
  auto name = cast<func::FuncOp>(getOp()).getArgAttrOfType<StringAttr>(
      argument.getArgNumber(), QatDialect::kTensorNameAttr);
  return name ? name.str() : "arg" + std::to_string(argument.getArgNumber());
}

/// The ops that `outputs` need when `given` are known.
static DenseSet<Operation *> findNeededOps(ArrayRef<Value> outputs,
                                           const IRMapping &given,
                                           const SliceEdits &edits) {
  DenseSet<Operation *> needed;
  SmallVector<Value> pending(outputs);
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (given.contains(value) || !op || !needed.insert(op).second)
      continue;
    llvm::append_range(pending, edits.bypassed.contains(op)
                                    ? op->getOperands().take_front()
                                    : op->getOperands());
  }
  return needed;
}

/// A constant of another shape gives its users other types.
static void inferTypes(Operation *op) {
  auto inferred = dyn_cast<InferTypeOpInterface>(op);
  SmallVector<Type> types;
  if (inferred && succeeded(inferred.inferReturnTypes(
                      op->getContext(), std::nullopt, op->getOperands(),
                      op->getRawDictionaryAttrs(), op->getPropertiesStorage(),
                      op->getRegions(), types)))
    for (auto [result, type] : llvm::zip(op->getResults(), types))
      result.setType(type);
}

Slice FunctionModel::slice(ArrayRef<Value> inputs, ArrayRef<Value> outputs,
                           const SliceEdits &edits) const {
  Location loc = getLoc();
  auto module = std::make_shared<OwningOpRef<ModuleOp>>(ModuleOp::create(loc));
  auto builder = OpBuilder::atBlockEnd((*module)->getBody());
  auto function = func::FuncOp::create(builder, loc, "main",
                                       builder.getFunctionType({}, {}));
  Block *body = function.addEntryBlock();
  builder.setInsertionPointToEnd(body);

  IRMapping copies;
  DenseMap<Operation *, Value> switches;
  for (Value input : inputs)
    copies.map(input, body->addArgument(input.getType(), loc));
  for (FakeQuantOp quantizer : edits.switched)
    switches[quantizer] =
        body->addArgument(RankedTensorType::get({}, builder.getI1Type()), loc);
  for (const auto &[tensor, value] : edits.constants)
    copies.map(tensor, ConstantOp::create(builder, loc, value));

  DenseSet<Operation *> needed = findNeededOps(outputs, copies, edits);
  for (Operation &op : getBody()) {
    if (!needed.contains(&op))
      continue;
    if (edits.bypassed.contains(&op)) {
      copies.map(op.getResult(0), copies.lookup(op.getOperand(0)));
      continue;
    }
    Operation *copy = builder.clone(op, copies);
    if (!llvm::equal(op.getOperandTypes(), copy->getOperandTypes()))
      inferTypes(copy);
    if (auto range = edits.ranges.find(&op); range != edits.ranges.end())
      cast<FakeQuantOp>(copy).setRange(range->second.min, range->second.max);
    if (Value flag = switches.lookup(&op))
      copies.map(op.getResult(0),
                 SelectOp::create(builder, loc, flag, copy->getResult(0),
                                  copy->getOperand(0)));
  }
  auto results = llvm::map_to_vector(
      outputs, [&](Value output) { return copies.lookup(output); });
  func::ReturnOp::create(builder, loc, results);
  function.setFunctionType(builder.getFunctionType(
      body->getArgumentTypes(), ValueRange(results).getTypes()));
  return [module](ArrayRef<Tensor>) {
    return OwningOpRef<ModuleOp>((*module)->clone());
  };
}

Value FunctionModel::getOwnBias(Operation *layer, ArrayRef<int64_t> channels) {
  Value result = layer->getResult(0);
  auto sum = result.hasOneUse() ? dyn_cast<BinaryOp>(*result.user_begin())
                                : BinaryOp();
  if (sum && sum.getKind() == BinaryKind::Add) {
    Value bias = sum.getOperand(sum.getLhs() == result);
    Tensor stored = bias.hasOneUse() ? getStored(bias) : Tensor();
    if (stored && stored.size() == llvm::product_of(channels) &&
        stored.getShape().take_back(channels.size()) == channels)
      return bias;
  }
  OpBuilder builder(getContext());
  builder.setInsertionPointAfter(layer);
  Value bias = ConstantOp::create(builder, layer->getLoc(),
                                  Tensor(ScalarType::F32, channels));
  sum =
      BinaryOp::create(builder, layer->getLoc(), BinaryKind::Add, result, bias);
  result.replaceAllUsesExcept(sum, sum);
  return bias;
}

void FunctionModel::removeQuantizer(FakeQuantOp quantizer) {
  Operation *observer = quantizer.getMin().getDefiningOp();
  quantizer.getResult().replaceAllUsesWith(quantizer.getInput());
  quantizer.erase();
  observer->erase();
}

LogicalResult
FunctionModel::foldConstants(MutableArrayRef<FakeQuantOp> quantizers) {
  for (FakeQuantOp quantizer : quantizers) {
    Value input = quantizer.getInput();
    Tensor value =
        getMovedTensor(input) ? FunctionFacts().getConstant(input) : Tensor();
    if (!value)
      continue;
    OpBuilder builder(quantizer);
    quantizer.getInputMutable().set(
        ConstantOp::create(builder, input.getLoc(), value));
    while (input && input.use_empty()) {
      Operation *dead = input.getDefiningOp();
      input = getMovedTensor(input);
      dead->erase();
    }
  }
  return success();
}
