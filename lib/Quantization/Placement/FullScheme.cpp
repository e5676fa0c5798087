// A forward sweep finds the layers and what follows from them. A backward sweep
// then carries the need for levels from each op to the producers of its
// operands, through data movement and chains of pointwise ops, to the tensors
// that get the quantizers.

#include "qat/Quantization/Placement/FullScheme.h"

#include "qat/Dialect/Constants.h"
#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Placement/GraphInterface.h"
#include "qat/Quantization/Placement/Tables.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

namespace {

/// How much the users of a tensor want it on levels.
enum class Need : uint8_t {
  None,
  /// A pointwise op reads it, and can fuse with a pointwise producer.
  Fusible,
  /// Levels, unless the tensor is the result of float ops anyway.
  Wanted,
  /// An integer layer reads it.
  Required
};

struct TensorState {
  Need need = Need::None;
  bool precedesLayer = false;
  /// Computed from the results of float ops alone.
  bool isFloat = false;
  bool getsQuantizer = false;
  /// An existing quantizer reads it.
  bool hasQuantizer = false;
  /// What the rules say of the tensor, or of the op that gives it.
  std::optional<unsigned> ruledBits;
  bool staysFloat = false;
  /// The one tensor that this is a pointwise function of, if there is one.
  Value argument;
};

struct OpState {
  Kind kind = Kind::Opaque;
  /// The layer that the op is, or finishes.
  Operation *layer = nullptr;
  WidthRule widths;
  /// Why the op stays in float, if it does.
  std::string reason;
};

class FullPlanner {
public:
  FullPlanner(Block &body, const Dataflow &flow,
              const FullSchemeOptions &options)
      : body(body), flow(flow), options(options),
        usedRules(options.widths.rules.size()) {
    if (auto graph = dyn_cast<GraphInterface>(body.getParentOp()))
      inferType = graph.createTypeInference();
  }

  FailureOr<PlacementPlan> plan();

private:
  bool isGraph() const { return bool(inferType); }
  WidthRule matchRules(ArrayRef<std::string> names);
  std::string findObstacle(Operation *op, const WidthRule &widths) const;
  void classify(Operation *op);
  void sweepForward(Operation *op);
  void sweepBackward(Operation *op);
  void sweepPointwise(Operation *op, Need need);
  void demand(Value tensor, Need need, bool precedesLayer);
  void demandOperands(Operation *op, Need need);
  void satisfy(Value tensor, Need least);

  unsigned getBits(std::optional<unsigned> ruled, unsigned usual,
                   bool isEdge) const;
  ObservedRange getRange(UpdateRule trainingRule) const;
  std::optional<Channels> getChannels(Operation *layer, unsigned side);
  std::string getScope(Value tensor) const;
  void planActivation(Value tensor);
  void planRecurrentOperands(Operation *layer);
  void planWeights(Operation *layer);
  bool planTable(Operation *lookup);
  void addWeights(OpOperand &edge, std::optional<Channels> channels,
                  bool isEdge);
  TensorType getType(Value tensor) const {
    return isGraph() ? inferType(tensor) : cast<TensorType>(tensor.getType());
  }
  bool carriesIndices(Value tensor) const {
    return llvm::any_of(tensor.getUses(), [&](OpOperand &use) {
      return flow.carriesIndices(use);
    });
  }
  void planFloat(Operation *op);

  Block &body;
  const Dataflow &flow;
  const FullSchemeOptions &options;
  /// Null in a function.
  TypeInference inferType;
  DenseMap<Value, TensorState> tensors;
  DenseMap<Operation *, OpState> ops;
  DenseMap<Value, SmallVector<size_t, 1>> weightQuantizers;
  DenseMap<Value, size_t> edgeQuantizers;
  llvm::BitVector usedRules;
  PlacementPlan result;
};

} // namespace

static Type getValueElementType(Value tensor) {
  return getValueType(getElementTypeOrSelf(tensor));
}

static bool isPointwise(Kind kind) {
  return kind == Kind::Affine || kind == Kind::Clamp || kind == Kind::Pointwise;
}

//===----------------------------------------------------------------------===//
// Forward
//===----------------------------------------------------------------------===//

WidthRule FullPlanner::matchRules(ArrayRef<std::string> names) {
  WidthRule merged;
  for (auto [index, rule] : llvm::enumerate(options.widths.rules)) {
    if (llvm::none_of(names,
                      [&](StringRef name) { return rule.matches(name); }))
      continue;
    usedRules.set(index);
    merged.pattern = rule.pattern;
    merged.keepFloat = rule.keepFloat;
    if (rule.weightBits)
      merged.weightBits = rule.weightBits;
    if (rule.activationBits)
      merged.activationBits = rule.activationBits;
  }
  return merged;
}

/// Why `op` cannot run on levels; empty if it can.
std::string FullPlanner::findObstacle(Operation *op,
                                      const WidthRule &widths) const {
  Kind kind = flow.getKind(op);
  const RoleHints &hints = flow.getRole(op).hints;
  StringRef opName =
      hints.opName.empty() ? op->getName().getStringRef() : hints.opName;
  if (kind == Kind::Input || kind == Kind::Quantizer)
    return "";
  if (flow.isInLoop(op))
    return "it lies in a loop";
  if (hints.hasBody)
    return "quantizers are not placed in its body";
  if (flow.isMasking(op))
    return "it works on values so huge, as a mask's are, that they would "
           "swamp a range";
  if (kind == Kind::Opaque || kind == Kind::Random)
    return (opName + " has no integer form").str();
  if (kind == Kind::Steep)
    return (opName + " would magnify rounding errors").str();
  if (kind == Kind::Movement)
    return "";
  if (flow.isRecurrent(op) && kind != Kind::Layer)
    return "its rounding errors would add up from step to step";
  if (kind == Kind::Layer && flow.getActivationOperands(op).size() == 2 &&
      flow.isCache(flow.getActivationOperands(op).back()))
    return "it reads a cache, all of which each call would round again";
  if (widths.keepFloat)
    return "the pattern '" + widths.pattern + "' says so";
  Type dtype = getValueElementType(op->getResult(0));
  if (!dtype.isF32())
    return "it computes in " + getDTypeName(dtype) + ", not float32";
  return "";
}

void FullPlanner::classify(Operation *op) {
  if (ops.contains(op))
    return;
  SmallVector<Operation *> members = {op};
  bool isLayer = flow.getKind(op) == Kind::Layer;
  if (isLayer)
    llvm::append_range(members, flow.getEpilogue(op));
  auto names = llvm::map_to_vector(
      members, [](Operation *member) { return getDisplayName(member).str(); });
  OpState state{flow.getKind(op), nullptr, matchRules(names)};
  state.reason = findObstacle(op, state.widths);
  if (!state.reason.empty())
    state.kind = state.kind == Kind::Steep ? Kind::Steep : Kind::Opaque;
  // A recurrent layer gives floats.
  if (state.kind != Kind::Layer || flow.isRecurrent(op)) {
    ops[op] = state;
    return;
  }
  state.layer = op;
  for (Operation *member : members) {
    state.kind = flow.getKind(member);
    ops[member] = state;
  }
  tensors[members.back()->getResult(0)].getsQuantizer = true;
}

void FullPlanner::sweepForward(Operation *op) {
  classify(op);
  Kind kind = ops[op].kind;
  SmallVector<Value, 2> operands = flow.getActivationOperands(op);
  bool isFloat =
      kind == Kind::Opaque || kind == Kind::Steep || flow.isRecurrent(op) ||
      (kind != Kind::Layer && kind != Kind::Quantizer && !operands.empty() &&
       llvm::all_of(operands, [&](Value v) { return tensors[v].isFloat; }));
  for (Value tensor : op->getResults()) {
    TensorState &state = tensors[tensor];
    if (flow.isInput(tensor))
      continue;
    state.isFloat = isFloat;
    state.ruledBits = ops[op].widths.activationBits;
  }
  auto arguments = llvm::map_to_vector(operands, [&](Value operand) {
    Value argument = tensors[operand].argument;
    return argument ? argument : operand;
  });
  if (isPointwise(kind) && !arguments.empty() && llvm::all_equal(arguments))
    tensors[op->getResult(0)].argument = arguments.front();
  if (kind == Kind::Quantizer && !operands.empty())
    tensors[flow.skipMovement(operands.front())].hasQuantizer = true;
}

//===----------------------------------------------------------------------===//
// Backward
//===----------------------------------------------------------------------===//

void FullPlanner::demand(Value tensor, Need need, bool precedesLayer) {
  TensorState &state = tensors[tensor];
  state.need = std::max(state.need, need);
  state.precedesLayer |= precedesLayer;
}

void FullPlanner::demandOperands(Operation *op, Need need) {
  for (Value operand : flow.getActivationOperands(op))
    demand(operand, need, false);
}

/// Gives `tensor` a quantizer if its need is at least `least`.
void FullPlanner::satisfy(Value tensor, Need least) {
  TensorState &state = tensors[tensor];
  state.getsQuantizer |= state.need >= (state.isFloat ? Need::Required : least);
}

void FullPlanner::sweepPointwise(Operation *op, Need need) {
  SmallVector<Value, 2> operands = flow.getActivationOperands(op);
  Value tensor = op->getResult(0);
  // Otherwise each user of a residual sum would compute all of it again.
  bool isSharedSum =
      operands.size() > 1 && flow.getFlowingUses(tensor).size() > 1;
  // LiteRT has one operator, or a table, for a function of one tensor.
  bool isOperator = options.widths.forLiteRt && operands.size() > 1 &&
                    !tensors[tensor].argument;
  satisfy(tensor, isSharedSum || isOperator ? Need::Fusible : Need::Wanted);
  // Features are rounded after they are normalized, since their scales differ.
  bool normalizesInput = ops[op].kind == Kind::Affine && operands.size() == 1 &&
                         flow.isInput(flow.skipMovement(operands.front()));
  if (need != Need::None && !normalizesInput)
    demandOperands(op, isOperator ? Need::Wanted : Need::Fusible);
}

void FullPlanner::sweepBackward(Operation *op) {
  Need need = Need::None;
  bool precedesLayer = flow.getKind(op) == Kind::Layer;
  for (Value tensor : op->getResults()) {
    need = std::max(need, tensors[tensor].need);
    precedesLayer |= tensors[tensor].precedesLayer;
  }
  for (Value operand : op->getOperands())
    demand(operand, Need::None, precedesLayer);

  const OpState &state = ops[op];
  if (state.kind == Kind::Layer)
    return demandOperands(op, Need::Required);
  if (flow.isInLoop(op) || flow.isRecurrent(op) || state.layer)
    return;
  if (isPointwise(state.kind))
    return sweepPointwise(op, need);
  if (state.kind == Kind::Quantizer)
    return demandOperands(op, Need::Fusible);

  for (OpResult tensor : op->getResults()) {
    Need own = tensors[tensor].need;
    Value source =
        state.kind == Kind::Movement ? flow.getMovedOperand(tensor) : Value();
    // What is taken from beside indices is rounded alone.
    if (state.kind != Kind::Movement || flow.isInput(tensor) ||
        (source && carriesIndices(source)))
      satisfy(tensor, Need::Fusible);
    else if (own != Need::None && source)
      demand(source,
             flow.getRole(op).portwise ? own : std::max(own, Need::Wanted),
             false);
  }
  if (need == Need::None || state.kind == Kind::Movement)
    return;
  for (Value operand : flow.getActivationOperands(op)) {
    const TensorState &source = tensors[operand];
    // Before a float op, only what layers have computed is worth rounding. A
    // steep op passes the need on only to what stays in float regardless.
    bool passes = state.kind == Kind::Steep ? source.isFloat
                                            : state.kind != Kind::Opaque ||
                                                  flow.followsLayer(operand);
    if (passes)
      demand(operand, Need::Wanted, false);
  }
}

//===----------------------------------------------------------------------===//
// The plan
//===----------------------------------------------------------------------===//

unsigned FullPlanner::getBits(std::optional<unsigned> ruled, unsigned usual,
                              bool isEdge) const {
  return ruled.value_or(isEdge ? std::max(usual, options.widths.edgeBits)
                               : usual);
}

ObservedRange FullPlanner::getRange(UpdateRule trainingRule) const {
  if (options.mode == RangeMode::Calibrate)
    return {};
  bool trains = options.mode == RangeMode::Train;
  return {.rule = trainingRule,
          .readOnly = !trains,
          .resource = options.resource,
          .delay = trains ? options.delay : std::nullopt,
          .decay = options.decay};
}

std::string FullPlanner::getScope(Value tensor) const {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return "arg" + std::to_string(argument.getArgNumber());
  std::string scope = getDisplayName(tensor.getDefiningOp()).str();
  unsigned port = cast<OpResult>(tensor).getResultNumber();
  return port == 0 ? scope : scope + "/" + std::to_string(port);
}

void FullPlanner::planActivation(Value tensor) {
  TensorState state = tensors.lookup(tensor);
  Type dtype = getValueElementType(tensor);
  bool isF32 = dtype.isF32() ||
               (isa<UnknownType>(dtype) && state.need == Need::Required);
  if (!state.getsQuantizer || state.hasQuantizer || state.staysFloat ||
      !isF32 || !isa<TensorType>(tensor.getType()))
    return;

  // Only a layer is worth a rounded copy of a tensor that holds indices.
  if (carriesIndices(tensor) && state.need != Need::Required)
    return;

  PlannedQuantizer quantizer{tensor};
  for (OpOperand &use : tensor.getUses())
    if (!flow.isBackward(use.getOwner()) && !flow.carriesIndices(use))
      quantizer.edges.push_back(&use);
  Operation *producer = tensor.getDefiningOp();
  quantizer.name = getScope(tensor) + "/act_quant";
  quantizer.takesName =
      isGraph() && options.takeNames && !flow.isInput(tensor) &&
      (flow.isOutput(tensor) || !state.precedesLayer) &&
      tensor == producer->getResult(0) &&
      llvm::all_of(producer->getResults().drop_front(), [&](Value other) {
        return other.use_empty() && !flow.isOutput(other);
      });
  quantizer.numBits =
      getBits(state.ruledBits, options.widths.activationBits,
              !flow.followsLayer(tensor) || !state.precedesLayer ||
                  flow.isOutput(tensor));
  quantizer.isRuled = state.ruledBits.has_value();
  quantizer.range = getRange(UpdateRule::Debiased);
  result.quantizers.push_back(std::move(quantizer));
}

/// Only the layer reads these rounded, so that the next step gets them whole.
void FullPlanner::planRecurrentOperands(Operation *layer) {
  for (unsigned position : flow.getRole(layer).data) {
    OpOperand &edge = layer->getOpOperand(position);
    Value tensor = edge.get();
    if (!flow.isActivation(tensor) || !flow.recurs(tensor) ||
        tensors[tensor].getsQuantizer ||
        flow.getKind(flow.skipMovement(tensor).getDefiningOp()) ==
            Kind::Quantizer)
      continue;
    auto [entry, isNew] =
        edgeQuantizers.try_emplace(tensor, result.quantizers.size());
    if (isNew) {
      PlannedQuantizer &quantizer =
          result.quantizers.emplace_back(PlannedQuantizer{tensor});
      quantizer.name = getScope(tensor) + "/act_quant";
      quantizer.numBits =
          getBits(ops[layer].widths.activationBits,
                  options.widths.activationBits, !flow.followsLayer(tensor));
      quantizer.range = getRange(UpdateRule::Debiased);
    }
    result.quantizers[entry->second].edges.push_back(&edge);
  }
}

std::optional<Channels> FullPlanner::getChannels(Operation *layer,
                                                 unsigned side) {
  const PlacementRole &role = flow.getRole(layer);
  TensorType type = getType(layer->getOperand(role.data[side]));
  std::optional<ChannelAxes> axes = role.channels[side];
  if (!axes)
    return std::nullopt;
  Channels channels;
  if (type.hasRank())
    llvm::append_range(channels.shape, type.getShape());
  else
    channels.shape.assign(role.weightRank, ShapedType::kDynamic);
  auto rank = static_cast<int64_t>(channels.shape.size());
  channels.axis = axes->axis < 0 ? axes->axis + rank : axes->axis;
  channels.axisCount = axes->count;
  if (channels.axis < 0 || channels.axis + channels.axisCount > rank ||
      (channels.axisCount > 1 && ShapedType::isDynamicShape(channels.shape)))
    return std::nullopt;
  // A variable for the ranges needs their number.
  int64_t count = channels.getCount();
  if (count == 0 || (ShapedType::isDynamic(count) && isGraph()))
    return std::nullopt;
  return channels;
}

static bool haveSameLevels(const PlannedQuantizer &a,
                           const PlannedQuantizer &b) {
  auto getKey = [](const PlannedQuantizer &q) {
    return std::tuple(q.numBits, q.channels ? q.channels->axis : -1,
                      q.channels ? q.channels->axisCount : 0);
  };
  return getKey(a) == getKey(b);
}

void FullPlanner::planWeights(Operation *layer) {
  const PlacementRole &role = flow.getRole(layer);
  unsigned side = flow.isActivation(layer->getOperand(role.data[0])) ? 1 : 0;
  OpOperand &edge = layer->getOpOperand(role.data[side]);
  if (flow.isActivation(edge.get()) ||
      flow.getKind(flow.skipMovement(edge.get()).getDefiningOp()) ==
          Kind::Quantizer)
    return;

  bool isFirst = !flow.followsLayer(layer->getOperand(role.data[1 - side]));
  bool isLast = !tensors[layer->getResult(0)].precedesLayer;
  addWeights(edge, getChannels(layer, side), isFirst || isLast);
}

/// Whether the op is a lookup whose table has a quantizer, or gets one.
bool FullPlanner::planTable(Operation *lookup) {
  if (!flow.isLookup(lookup))
    return false;
  OpOperand &edge = lookup->getOpOperand(0);
  if (flow.getKind(flow.skipMovement(edge.get()).getDefiningOp()) ==
      Kind::Quantizer)
    return true;
  if (!options.quantizesTables || ops[lookup].widths.keepFloat ||
      flow.isInLoop(lookup) || !isTableType(getType(edge.get())))
    return false;
  addWeights(edge, Channels{llvm::to_vector<4>(getType(edge.get()).getShape())},
             /*isEdge=*/true);
  return true;
}

void FullPlanner::addWeights(OpOperand &edge, std::optional<Channels> channels,
                             bool isEdge) {
  Operation *layer = edge.getOwner();
  PlannedQuantizer quantizer{edge.get(), {&edge}};
  quantizer.name = getScope(layer->getResult(0)) + "/weights_quant";
  quantizer.narrowRange = true;
  quantizer.channels = std::move(channels);
  if (quantizer.channels)
    quantizer.formula = FakeQuantFormula::PerChannel;
  quantizer.numBits =
      getBits(ops[layer].widths.weightBits, options.widths.weightBits, isEdge);
  ObservedRange range = getRange(UpdateRule::Last);
  if (options.measuresWeights)
    range = {UpdateRule::Current};
  range.symmetric = true;
  quantizer.range = range;

  SmallVector<size_t, 1> &earlier = weightQuantizers[edge.get()];
  for (size_t index : earlier)
    if (haveSameLevels(result.quantizers[index], quantizer))
      return result.quantizers[index].edges.push_back(&edge);
  earlier.push_back(result.quantizers.size());
  result.quantizers.push_back(std::move(quantizer));
}

void FullPlanner::planFloat(Operation *op) {
  const OpState &state = ops[op];
  Kind kind = flow.getKind(op);
  const RoleHints &hints = flow.getRole(op).hints;
  auto holdsFloats = [](Value v) {
    return isa<FloatType>(getValueElementType(v));
  };
  bool isUsed = llvm::any_of(op->getResults(), [&](Value tensor) {
    return tensors[tensor].need != Need::None || tensors[tensor].precedesLayer;
  });
  // A loop is known by its layers, and a training graph has its loss.
  bool matters = kind == Kind::Layer || hints.hasBody ||
                 (!flow.isInLoop(op) && !flow.isRecurrent(op) &&
                  (isUsed || options.mode == RangeMode::Calibrate) &&
                  llvm::any_of(op->getResults(), holdsFloats));
  if (!matters || kind == Kind::Input || kind == Kind::Movement ||
      kind == Kind::Quantizer)
    return;

  std::string reason = state.reason;
  if (reason.empty() && flow.isRecurrent(op))
    return;
  TensorState first = tensors[op->getResult(0)];
  if (reason.empty() && hints.measuresBatch &&
      options.mode == RangeMode::Calibrate)
    reason = "it normalizes by the statistics of each batch";
  if (reason.empty() && first.isFloat && !first.getsQuantizer)
    reason = "it follows an op that does";
  if (reason.empty() && !state.layer && first.need == Need::None &&
      flow.followsLayer(op->getResult(0)))
    reason = "it feeds an op that would magnify rounding errors";
  if (!reason.empty())
    result.floatOps.push_back({op, reason});
}

/// A pattern matches from the start of a name, where a SavedModel has scopes
/// that its author never wrote.
static LogicalResult diagnoseUnusedRule(Block &body, WidthRule rule,
                                        ArrayRef<Operation *> candidates) {
  InFlightDiagnostic error = emitError(body.getParentOp()->getLoc());
  error << "the pattern '" << Twine(rule.pattern) << "' matches no layer";
  rule.pattern = ("*" + StringRef(rule.pattern).trim('*') + "*").str();
  if (llvm::any_of(candidates, [&](Operation *op) {
        return rule.matches(getDisplayName(op));
      }))
    error << "; did you mean '" << Twine(rule.pattern) << "'?";
  return error;
}

FailureOr<PlacementPlan> FullPlanner::plan() {
  SmallVector<Operation *> active;
  for (Operation *op : flow.getOps()) {
    if (llvm::any_of(op->getResults(),
                     [&](Value v) { return flow.isActivation(v); }))
      active.push_back(op);
    else if (flow.getKind(op) == Kind::Layer)
      result.floatOps.push_back({op, "it does not depend on the inputs"});
  }
  for (Value input : flow.getInputs()) {
    Operation *producer = input.getDefiningOp();
    WidthRule rule =
        matchRules(producer ? getDisplayName(producer).str() : getScope(input));
    TensorState &state = tensors[input];
    state.isFloat = state.staysFloat = rule.keepFloat;
    state.ruledBits = rule.activationBits;
  }
  for (Operation *op : active)
    sweepForward(op);
  if (int unused = usedRules.find_first_unset(); unused >= 0)
    return diagnoseUnusedRule(body, options.widths.rules[unused], active);

  for (Value output : flow.getOutputs()) {
    const PlacementRole &role =
        flow.getRole(flow.skipMovement(output).getDefiningOp());
    bool isSoftmax = role.kind == Kind::Opaque && role.hints.neverNegative;
    demand(output,
           options.widths.forLiteRt && !isSoftmax ? Need::Required
                                                  : Need::Wanted,
           false);
  }
  for (Value tensor : flow.getRecurrence().fedBack)
    demand(tensor, Need::None, /*precedesLayer=*/true);
  for (Operation *op : llvm::reverse(active))
    sweepBackward(op);

  // The producers of these inputs, if any, are not part of the model.
  for (Value input : flow.getInputs()) {
    if (Operation *producer = input.getDefiningOp(); ops.contains(producer))
      continue;
    satisfy(input, Need::Fusible);
    planActivation(input);
  }
  for (Operation *op : active) {
    if (ops[op].kind == Kind::Layer) {
      planRecurrentOperands(op);
      planWeights(op);
    }
    if (!planTable(op))
      planFloat(op);
    for (Value tensor : op->getResults())
      planActivation(tensor);
  }
  return std::move(result);
}

FailureOr<PlacementPlan> qat::planFullScheme(Block &body,
                                             const FullSchemeOptions &options) {
  if (llvm::Error error = options.widths.verify())
    return emitError(body.getParentOp()->getLoc(), toString(std::move(error)));
  FailureOr<Dataflow> flow =
      Dataflow::analyze(body, options.mode != RangeMode::Calibrate);
  if (failed(flow))
    return failure();
  return FullPlanner(body, *flow, options).plan();
}
