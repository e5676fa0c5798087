// qat.observe as TensorFlow's nodes. The averages repeat the arithmetic of
// TensorFlow's two rewriters operation by operation, so that results match.

#include "TrainingEmitter.h"

#include "qat/Dialect/QuantizerOps.h"
#include "qat/Quantization/Placement/Plan.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

struct Bound {
  /// `Min` or `Max`, which is also the op that reduces.
  StringLiteral name;
  bool isMin;
  TrainingVariable *variable = nullptr;
  /// This run's extreme, and the bound that would suit it.
  Value extreme;
  Value target;
};

class ObserverExpander {
public:
  ObserverExpander(ObserveOp observer, TrainingEmitter &emitter)
      : observer(observer), emitter(emitter),
        boolean(emitter.builder.getI1Type()) {
    for (Operation *user : observer.getMax().getUsers())
      if (auto quantizer = dyn_cast<FakeQuantOp>(user))
        quantizers.push_back(quantizer);
  }

  void expand();

private:
  bool updates() {
    return observer.getRule() == UpdateRule::Current || !observer.getReadOnly();
  }
  void createVariable(Bound &bound);
  void measure();
  Value getOtherAxes(Value data, int64_t axis);
  void aim();
  Value updateAverage(Bound &bound);
  Value updateDebiased(Bound &bound, Value valid, Value increment);
  std::array<Value, 2> buildRange();
  void delay(FakeQuantOp quantizer);

  ObserveOp observer;
  TrainingEmitter &emitter;
  SmallVector<FakeQuantOp> quantizers;
  Type boolean;
  std::array<Bound, 2> bounds = {Bound{"Min", true}, Bound{"Max", false}};
};

} // namespace

void ObserverExpander::createVariable(Bound &bound) {
  std::optional<StringRef> key =
      bound.isMin ? observer.getMinVariable() : observer.getMaxVariable();
  float initial =
      (bound.isMin ? observer.getInitialMin() : observer.getInitialMax())
          .convertToFloat();
  // The first run of an average replaces the range, which starts out empty.
  bool startsEmpty = observer.getRule() == UpdateRule::Average && updates();
  if (startsEmpty)
    initial = bound.isMin ? INFINITY : -INFINITY;
  SmallVector<int64_t, 1> shape;
  if (std::optional<uint64_t> channels = observer.getChannels())
    shape.push_back(int64_t(*channels));
  bound.variable = &emitter.getVariable(
      key ? key->str() : emitter.getScope().str() + bound.name.lower(),
      emitter.builder.getF32Type(), shape, initial, observer.getResource());
  if (observer.getRule() != UpdateRule::Average)
    bound.variable->node.assign(kRangeVersionAttr,
                                emitter.builder.getI64IntegerAttr(1));
  if (!startsEmpty)
    emitter.prepare(*bound.variable);
}

Value ObserverExpander::getOtherAxes(Value data, int64_t axis) {
  Type i32 = emitter.builder.getI32Type();
  auto range = [&](const Twine &name, Value start, Value limit) {
    return emitter
        .createNode(name, "Range", {start, limit, emitter.getInt("one", 1)},
                    i32, {{"Tidx", TypeAttr::get(i32)}})
        .getResult(0);
  };
  Value rank = emitter.emit("Rank", "Rank", data, i32);
  Value zero = emitter.getInt("zero", 0);
  Value first = axis < 0 ? emitter.emit("Neg", "Neg", rank, i32, i32) : zero;
  Value before = range("before", first, emitter.getInt("axis", int32_t(axis)));
  if (axis == -1)
    return before;
  Value after = range("after", emitter.getInt("next", int32_t(axis + 1)),
                      axis < 0 ? zero : rank);
  return emitter
      .createNode("axes", "ConcatV2", {before, after, zero}, i32,
                  {{"N", emitter.builder.getI64IntegerAttr(2)},
                   {"T", TypeAttr::get(i32)}})
      .getResult(0);
}

void ObserverExpander::measure() {
  Value data = observer.getInput();
  // Elsewhere, assigning to a variable is what stops the gradient.
  if (observer.getRule() == UpdateRule::Current)
    data = emitter.emit("StopGradient", "StopGradient", data);
  Value axes;
  if (std::optional<int64_t> axis = observer.getAxis()) {
    axes = getOtherAxes(data, *axis);
  } else {
    data = emitter.emit("Flat", "Reshape", {data, emitter.getInts("flat", -1)});
    axes = emitter.getInt("zero", 0);
  }
  for (Bound &bound : bounds)
    bound.extreme =
        emitter.emit("Batch" + bound.name, bound.name, {data, axes});
}

void ObserverExpander::aim() {
  auto &[min, max] = bounds;
  Value low, high;
  if (observer.getSymmetric()) {
    // A full range has one level more below zero than above.
    double ratio = -1;
    if (!quantizers.empty() && !quantizers.front().getNarrowRange())
      ratio += std::ldexp(2.0, -int(quantizers.front().getNumBits()));
    Value factor = emitter.getFloat("symmetry", float(ratio));
    low = emitter.emit("MirroredMax", "RealDiv", {max.extreme, factor});
    high = emitter.emit("MirroredMin", "Mul", {min.extreme, factor});
  } else {
    low = high = emitter.getFloat("float_zero", 0);
  }
  min.target = emitter.emit("Minimum", "Minimum", {min.extreme, low});
  max.target = emitter.emit("Maximum", "Maximum", {max.extreme, high});
}

Value ObserverExpander::updateAverage(Bound &bound) {
  TrainingVariable &variable = *bound.variable;
  std::string scope = (bound.name + "/").str();
  auto emit = [&](StringRef name, StringRef opName, ValueRange inputs,
                  Type result = {}) {
    return emitter.emit(scope + name, opName, inputs, result);
  };
  Type f32 = variable.dtype;
  NodeOp branch = emitter.emitSwitch(
      scope + "Switch", bound.extreme,
      emitter.emitIsInitialized(scope + "IsInitialized", variable), f32);
  // Whatever reads the variable depends on `seen`, and so never runs too early.
  Value seen = branch.getResult(1);
  Value stored = variable.node.getResult(0);
  if (variable.isResource())
    stored = emitter.read(scope + "stored", variable,
                          emit("later", "Identity", seen).getDefiningOp());

  Value rate = emitter.getFloat(
      "rate", 1 - float(observer.getDecay().convertToDouble()));
  Value change =
      emit("change", "Mul", {emit("gap", "Sub", {stored, seen}), rate});
  Value average = emit("average", "Sub", {stored, change});
  // An average that is not finite has one side that is not: take the other.
  Value fallback =
      emit("fallback", "Select",
           {emit("usable", "IsFinite", seen, boolean), seen, stored});
  Value next =
      emit("next", "Select",
           {emit("valid", "IsFinite", average, boolean), average, fallback});
  NodeOp merge =
      emitter.emitMerge(scope + "Merge", branch.getResult(0), next, f32);
  return emitter.update(scope + "AssignValue", "Assign", variable,
                        merge.getResult(0));
}

/// The debiased average of the valid targets so far.
Value ObserverExpander::updateDebiased(Bound &bound, Value valid,
                                       Value increment) {
  std::string scope = ("Assign" + bound.name + "Ema/").str();
  auto emit = [&](StringRef name, StringRef opName, ValueRange inputs) {
    return emitter.emit(scope + name, opName, inputs);
  };
  // TensorFlow's keys repeat the variable's scope, and checkpoints hold them
  // so.
  auto getSlot = [&](StringRef slot) -> TrainingVariable & {
    TrainingVariable &variable = *bound.variable;
    StringRef key = variable.node.getNodeName();
    TrainingVariable &result = emitter.getVariable(
        joinScope(getNameScope(key), key + "/" + slot), variable.dtype,
        variable.shape, 0, variable.isResource());
    emitter.prepare(result);
    return result;
  };
  TrainingVariable &biased = getSlot("biased");
  TrainingVariable &runs = getSlot("local_step");

  auto rate = float(1 - observer.getDecay().convertToDouble());
  Value before = emitter.read(scope + "biased", biased);
  Value target = emit("target", "Select", {valid, bound.target, before});
  Value change = emit(
      "change", "Mul",
      {emit("gap", "Sub", {before, target}), emitter.getFloat("rate", rate)});
  Value after =
      emitter.update(scope + "AssignSub", "AssignSub", biased, change);
  Value count =
      emitter.update(scope + "AssignAdd", "AssignAdd", runs, increment);
  Value missing =
      emit("Pow", "Pow", {emitter.getFloat("decay", 1 - rate), count});
  Value weight =
      emit("weight", "Sub", {emitter.getFloat("float_one", 1), missing});
  return emit("average", "RealDiv", {after, weight});
}

std::array<Value, 2> ObserverExpander::buildRange() {
  UpdateRule rule = observer.getRule();
  auto &[min, max] = bounds;
  if (rule != UpdateRule::Current)
    for (Bound &bound : bounds)
      createVariable(bound);
  if (!updates())
    return {emitter.read("ReadMin", *min.variable),
            emitter.read("ReadMax", *max.variable)};

  measure();
  if (rule == UpdateRule::Average)
    return {updateAverage(min), updateAverage(max)};
  aim();
  if (rule == UpdateRule::Current)
    return {min.target, max.target};

  Value span = emitter.emit("span", "Sub", {max.extreme, min.extreme});
  Value valid = emitter.emit("valid", "IsFinite", span, boolean);
  bool debiased = rule == UpdateRule::Debiased;
  Value increment;
  if (debiased) {
    Type f32 = emitter.builder.getF32Type();
    increment = emitter
                    .createNode("increment", "Cast", valid, f32,
                                {{"DstT", TypeAttr::get(f32)},
                                 {"SrcT", TypeAttr::get(boolean)}})
                    .getResult(0);
  }
  auto store = [&](Bound &bound) {
    Value next =
        debiased ? updateDebiased(bound, valid, increment) : bound.target;
    next = emitter.emit(
        "Next" + bound.name, "Select",
        {valid, next, emitter.read("Old" + bound.name, *bound.variable)});
    return emitter.update("Assign" + bound.name + (debiased ? "Ema" : "Last"),
                          "Assign", *bound.variable, next);
  };
  return {store(min), store(max)};
}

void ObserverExpander::delay(FakeQuantOp quantizer) {
  emitter.builder.setInsertionPointAfter(quantizer);
  Value active =
      emitter.getHasRun(int64_t(*observer.getDelay()), observer.getResource());
  // The name is that of the original's conditional, which users fetch.
  Value chosen = emitter.emit("delayed_quant/Merge", "Select",
                              {active, quantizer, quantizer.getInput()});
  quantizer.getResult().replaceAllUsesExcept(chosen, chosen.getDefiningOp());
  emitter.markTrainingOnly(chosen, 1);

  // A name that the quantizer took from its tensor passes on to the choice.
  std::string name = getNodeName(quantizer).str();
  if (getNodeName(quantizer.getInput().getDefiningOp()) ==
      name + kUnquantizedSuffix.str()) {
    emitter.rename(quantizer, name + "/quantized");
    emitter.rename(chosen.getDefiningOp(), name);
  }
}

void ObserverExpander::expand() {
  emitter.moveTo(observer, getNameScope(getNodeName(observer)));
  auto [min, max] = buildRange();
  // One signed bit has no level above zero, so a range without a negative end
  // has no step, and TensorFlow's kernel would give NaN.
  if (!quantizers.empty() && quantizers.front().getNumBits() == 1 &&
      quantizers.front().getSignedInput())
    min = emitter.emit("NegativeMin", "Minimum",
                       {min, emitter.getFloat("tiny", -1e-30f)});
  if (observer.getDelay())
    for (FakeQuantOp quantizer : quantizers)
      delay(quantizer);
  observer->replaceAllUsesWith(ValueRange{min, max});
  emitter.index.erase(observer);
}

LogicalResult qat::expandObserver(ObserveOp observer,
                                  TrainingEmitter &emitter) {
  if (observer.getRule() == UpdateRule::Calibrate)
    return emitError(observer.getLoc(),
                     "the range is not calibrated; run --qat-fold-min-max "
                     "with statistics first, or insert with mode=train");
  if (observer.getAxis() && !observer.getChannels() &&
      observer.getRule() != UpdateRule::Current)
    return emitError(observer.getLoc(), "the variables of a range per channel "
                                        "need the number of channels");
  ObserverExpander(observer, emitter).expand();
  return success();
}
