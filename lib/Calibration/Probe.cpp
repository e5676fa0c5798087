#include "qat/Calibration/Probe.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qat;

/// Linking weights into code takes several copies of them, and as long as
/// packing them anew for this many runs.
constexpr int64_t kRunsToLinkWeights = 128;
constexpr int64_t kMostLinkedBytes = 1 << 24, kLargeElements = 1 << 16;

static bool isLarge(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return type && type.hasStaticShape() &&
         type.getNumElements() >= kLargeElements;
}

/// Makes arguments of the large constants, as rounded and moved, and returns
/// their values.
static SmallVector<Tensor> passWeightsIn(func::FuncOp function) {
  DenseMap<Value, Tensor> known;
  int64_t bytes = 0;
  for (ConstantOp constant : function.getOps<ConstantOp>()) {
    if (isLarge(constant) && isa<SplatElementsAttr>(constant.getValue()))
      continue;
    FailureOr<Tensor> value = Tensor::fromAttr(constant.getValue());
    if (succeeded(value) &&
        constant.getType() == value->getTensorType(function.getContext()))
      bytes += std::ssize((known[constant] = *value).getBytes());
  }
  if (bytes <= kMostLinkedBytes)
    return {};

  SmallVector<Operation *> folded;
  for (Operation &op : function.front()) {
    if (isa<ConstantOp>(op))
      folded.push_back(&op);
    if (!(isa<FakeQuantOp>(op) || op.hasTrait<Movement>()) ||
        !isLarge(op.getOperand(0)) ||
        !llvm::all_of(op.getOperands(),
                      [&](Value v) { return known.contains(v); }))
      continue;
    auto operands = llvm::map_to_vector(op.getOperands(),
                                        [&](Value v) { return known[v]; });
    Value input = op.getOperand(0), result = op.getResult(0);
    FailureOr<SmallVector<Tensor>> values = evaluate(&op, operands);
    if (failed(values))
      continue;
    known[result] = values->front();
    folded.push_back(&op);
    if (input.hasOneUse())
      known.erase(input);
  }

  SmallVector<Tensor> weights;
  for (Operation *op : llvm::reverse(folded)) {
    Value result = op->getResult(0);
    if (!result.use_empty() && isLarge(result) && known.contains(result)) {
      weights.push_back(known[result]);
      result.replaceAllUsesWith(
          function.front().addArgument(result.getType(), op->getLoc()));
    }
    if (op->use_empty())
      op->erase();
  }
  function.setType(FunctionType::get(function.getContext(),
                                     function.front().getArgumentTypes(),
                                     function.getResultTypes()));
  function.removeArgAttrsAttr();
  return weights;
}

LogicalResult Probe::compile(Compiled &entry, ArrayRef<Tensor> inputs) {
  entry.model.reset();
  entry.weights.clear();
  PrivateResources resources;
  OwningOpRef<ModuleOp> module = slice(inputs);
  if (!module)
    return failure();
  func::FuncOp function = *module->getOps<func::FuncOp>().begin();
  if (auto positions = dyn_cast_or_null<DenseI32ArrayAttr>(
          function->removeAttr(kRecordedAttr)))
    recorded.assign(positions.asArrayRef());
  // The state stays here, so that a run can be made again.
  initialState =
      llvm::map_to_vector(getInitialState(function), [](Attribute first) {
        return *Tensor::fromAttr(first);
      });
  function->removeAttr(kStateAttr);
  if (entry.runs < kRunsToLinkWeights)
    entry.weights = passWeightsIn(function);
  FailureOr<NativeModel> model = NativeModel::compile(*module);
  resources.releaseAllBut({});
  if (succeeded(model))
    entry.model = std::move(*model);
  return model;
}

FailureOr<SmallVector<Tensor>> Probe::call(Compiled &entry,
                                           ArrayRef<Tensor> inputs,
                                           SmallVector<Tensor> &state) {
  SmallVector<Tensor> arguments(inputs);
  if (!recorded.empty())
    arguments.emplace_back(ScalarType::I8, room);
  llvm::append_range(arguments, llvm::concat<Tensor>(state, entry.weights));
  FailureOr<SmallVector<Tensor>> results = entry.model->run(arguments);
  if (failed(results))
    return failure();
  size_t outputs = results->size() - recorded.size() - state.size();
  for (auto [position, count] :
       llvm::zip(recorded, ArrayRef(*results).drop_front(outputs))) {
    if (count.getInt(0) > room) {
      room = count.getInt(0) + count.getInt(0) / 8;
      results->clear();
      return call(entry, inputs, state);
    }
    (*results)[position] = (*results)[position].sliceRows(0, count.getInt(0));
  }
  state.assign(ArrayRef(*results).take_back(state.size()));
  results->truncate(outputs);
  return results;
}

FailureOr<SmallVector<Tensor>> Probe::run(ArrayRef<Tensor> inputs,
                                          size_t stream) {
  if (!slice)
    return SmallVector<Tensor>();
  std::vector<int64_t> shapes;
  for (const Tensor &input : inputs)
    llvm::append_range(shapes, input.getShape());
  Compiled &entry = compiled[shapes];
  if ((!entry.model ||
       (entry.runs == kRunsToLinkWeights && !entry.weights.empty())) &&
      failed(compile(entry, inputs)))
    return failure();
  ++entry.runs;
  return call(entry, inputs,
              states.try_emplace(stream, initialState).first->second);
}
