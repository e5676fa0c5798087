// Turns TensorFlow's quantization nodes into the typed quantizers.

#include "Leftovers.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Quantizers.h"

#include "llvm/ADT/StringSwitch.h"

namespace mlir::qat {
#define GEN_PASS_DEF_RAISEQUANTIZERSPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

namespace {
/// Builds the typed op for one node. After the first fault, which is reported,
/// attributes read as their defaults and nothing is built.
class NodeRaiser {
public:
  NodeRaiser(NodeOp node, bool fused)
      : node(node), builder(node), fused(fused) {}

  /// Null if the node is no quantizer.
  FailureOr<Operation *> raise();

private:
  Operation *raiseFakeQuant(FakeQuantFormula formula, bool gradient);
  Operation *raiseQdq(int version);
  Operation *raiseEncode();
  Operation *raiseDecode();
  FakeQuantSpec readQdqSpec(int version);
  CodeSpec readCodeSpec();
  void setWidth(FakeQuantOp op, Value bits);

  void reject(const Twine &message) {
    if (!std::exchange(rejected, true))
      node.emitError() << node.getOpName() << " " << message;
  }
  bool acceptInputs(size_t count) {
    if (node.getNumOperands() != count)
      reject("takes " + Twine(count) + " inputs, got " +
             Twine(node.getNumOperands()));
    return !rejected;
  }

  template <typename AttrT>
  AttrT read(StringRef key) {
    auto attr = node.lookup<AttrT>(key);
    if (!attr && node.lookup(key))
      reject("has the wrong kind of value for '" + key + "'");
    return attr;
  }
  bool readFlag(StringRef key, bool fallback) {
    auto attr = read<BoolAttr>(key);
    return attr ? attr.getValue() : fallback;
  }
  int64_t readInt(StringRef key, int64_t fallback) {
    auto attr = read<IntegerAttr>(key);
    return attr ? attr.getValue().getSExtValue() : fallback;
  }
  float readFloat(StringRef key, float fallback) {
    auto attr = read<FloatAttr>(key);
    return attr ? float(attr.getValueAsDouble()) : fallback;
  }
  Type readType(StringRef key) {
    auto attr = read<TypeAttr>(key);
    return attr ? attr.getValue() : builder.getF32Type();
  }
  /// The first choice is the default.
  template <typename Enum>
  Enum readChoice(StringRef key, ArrayRef<std::pair<StringRef, Enum>> choices) {
    auto attr = read<StringAttr>(key);
    for (auto [name, value] : choices)
      if (!attr || attr == name)
        return value;
    reject("has no " + key + " '" + attr.getValue() + "'");
    return choices.front().second;
  }
  /// A width that the verifier still finds wrong, if this one is.
  static unsigned toWidth(int64_t bits) {
    return unsigned(std::clamp<int64_t>(bits, INT32_MIN, INT32_MAX));
  }

  NodeOp node;
  OpBuilder builder;
  bool fused;
  bool rejected = false;
};
} // namespace

Operation *NodeRaiser::raiseFakeQuant(FakeQuantFormula formula, bool gradient) {
  bool args = formula == FakeQuantFormula::Args;
  FakeQuantSpec spec{formula, toWidth(readInt("num_bits", 8)),
                     readFlag("narrow_range", false)};
  spec.fused = fused;
  Tensor staticMin = Tensor::fromFloats({}, readFloat("min", -6));
  Tensor staticMax = Tensor::fromFloats({}, readFloat("max", 6));
  if (!acceptInputs(gradient + (args ? 1 : 3)))
    return nullptr;

  ValueRange inputs = node.getInputs().drop_front(gradient);
  Value min = args ? Value() : inputs[1], max = args ? Value() : inputs[2];
  if (!gradient) {
    auto op =
        FakeQuantOp::create(builder, node.getLoc(), inputs[0], spec, min, max);
    if (args)
      op.setRange(staticMin, staticMax);
    return op;
  }
  auto op = FakeQuantGradOp::create(builder, node.getLoc(), node.getOperand(0),
                                    inputs[0], spec, min, max);
  if (args) {
    op.setStaticMinAttr(staticMin.toAttr(node.getContext()));
    op.setStaticMaxAttr(staticMax.toAttr(node.getContext()));
  }
  return op;
}

FakeQuantSpec NodeRaiser::readQdqSpec(int version) {
  FakeQuantSpec spec{FakeQuantFormula::Qdq, toWidth(readInt("num_bits", 8)),
                     readFlag("narrow_range", false)};
  spec.signedInput = readFlag("signed_input", true);
  spec.rounding =
      readChoice<Rounding>("round_mode", {{"HALF_TO_EVEN", Rounding::HalfEven},
                                          {"HALF_UP", Rounding::HalfUp}});
  spec.fused = fused;
  int64_t axis = readInt("axis", -1);
  if (axis < -1)
    reject("needs an axis of -1 or more, got " + Twine(axis));
  if (axis >= 0)
    spec.axis = axis;

  constexpr uint32_t kRetirement = 22;
  if (version == 1 &&
      node.getParentOp().getProducer().value_or(0) >= kRetirement)
    reject("was removed in graph version 22; use QuantizeAndDequantizeV2");
  return spec;
}

void NodeRaiser::setWidth(FakeQuantOp op, Value bits) {
  FailureOr<Tensor> constant = readConst(bits);
  if (succeeded(constant) && constant->getType() == ScalarType::I32 &&
      constant->getRank() == 0)
    return op.setNumBits(constant->getInt(0));
  op.setNumBits(0);
  op.getDynamicBitsMutable().assign(bits);
}

Operation *NodeRaiser::raiseQdq(int version) {
  FakeQuantSpec spec = readQdqSpec(version);
  bool given = readFlag("range_given", version == 3);
  if (given && spec.axis && version != 3)
    reject("cannot take range_given with an axis; use QuantizeAndDequantizeV3");
  Type type = readType("T");
  if (!type.isF32() && !type.isF64())
    reject("takes float32 or float64, got " + getDTypeName(type));
  float staticMin = readFloat("input_min", 0);
  float staticMax = readFloat("input_max", 0);
  if (!acceptInputs(version == 1 ? 1 : version == 3 ? 4 : 3))
    return nullptr;

  bool fromOperands = given && version > 1;
  auto op =
      FakeQuantOp::create(builder, node.getLoc(), node.getOperand(0), spec,
                          fromOperands ? node.getOperand(1) : Value(),
                          fromOperands ? node.getOperand(2) : Value());
  op.getResult().setType(op.getType().cloneWith(std::nullopt, type));
  if (given && version == 1)
    op.setRange(Tensor::fromFloats({}, staticMin, *getScalarType(type)),
                Tensor::fromFloats({}, staticMax, *getScalarType(type)));
  if (version > 2)
    op.setVersion(version);
  if (version == 3)
    setWidth(op, node.getOperand(3));
  return op;
}

CodeSpec NodeRaiser::readCodeSpec() {
  CodeSpec spec;
  spec.mode = readChoice<QuantizeMode>(
      "mode", {{"MIN_COMBINED", QuantizeMode::MinCombined},
               {"MIN_FIRST", QuantizeMode::MinFirst},
               {"SCALED", QuantizeMode::Scaled}});
  if (std::optional<ScalarType> storage = getCodeStorage(readType("T")))
    spec.type = *storage;
  else
    reject("needs a quantized dtype for 'T'");
  spec.narrowRange = readFlag("narrow_range", false);
  if (int64_t axis = readInt("axis", -1); axis >= 0)
    spec.axis = axis;
  spec.fused = fused;
  return spec;
}

Operation *NodeRaiser::raiseEncode() {
  CodeSpec spec = readCodeSpec();
  spec.rounding = readChoice<Rounding>(
      "round_mode", {{"HALF_AWAY_FROM_ZERO", Rounding::HalfAway},
                     {"HALF_TO_EVEN", Rounding::HalfEven}});
  spec.minimumRange = readFloat("ensure_minimum_range", spec.minimumRange);
  if (!acceptInputs(3))
    return nullptr;
  return EncodeOp::create(builder, node.getLoc(), node.getOperand(0),
                          node.getOperand(1), node.getOperand(2), spec);
}

Operation *NodeRaiser::raiseDecode() {
  CodeSpec spec = readCodeSpec();
  Type type = readType("dtype");
  if (!acceptInputs(3))
    return nullptr;
  return DecodeOp::create(builder, node.getLoc(), node.getOperand(0),
                          node.getOperand(1), node.getOperand(2), spec, type);
}

FailureOr<Operation *> NodeRaiser::raise() {
  Operation *op = nullptr;
  StringRef name = node.getOpName();
  if (name.consume_front("FakeQuantWithMinMax")) {
    bool gradient = name.consume_back("Gradient");
    auto formula = llvm::StringSwitch<std::optional<FakeQuantFormula>>(name)
                       .Case("Args", FakeQuantFormula::Args)
                       .Case("Vars", FakeQuantFormula::Vars)
                       .Case("VarsPerChannel", FakeQuantFormula::PerChannel)
                       .Default(std::nullopt);
    op = formula ? raiseFakeQuant(*formula, gradient) : nullptr;
  } else if (name.consume_front("QuantizeAndDequantize")) {
    if (llvm::is_contained({"", "V2", "V3", "V4"}, name))
      op = raiseQdq(name.empty() ? 1 : name.back() - '0');
  } else if (name == "QuantizeV2") {
    op = raiseEncode();
  } else if (name == "Dequantize") {
    op = raiseDecode();
  }

  if (op)
    if (llvm::Error error = checkAttributes(node))
      reject("cannot be read: " + toString(std::move(error)));
  if (op && node.getNumResults() > op->getNumResults())
    reject("has no output " + Twine(node.getNumResults() - 1));
  if (op && (rejected || failed(op->getName().verifyInvariants(op)))) {
    op->erase();
    return failure();
  }
  return rejected ? FailureOr<Operation *>() : op;
}

LogicalResult qat::raiseQuantizers(GraphOp graph, bool fused) {
  NodeIndex index(graph);
  Leftovers leftovers(*graph.getBody());
  for (NodeOp node : llvm::make_early_inc_range(graph.getOps<NodeOp>())) {
    FailureOr<Operation *> typed = NodeRaiser(node, fused).raise();
    if (failed(typed))
      return failure();
    if (!*typed)
      continue;
    for (Value input : node.getInputs())
      if (matchNode(input, "Const"))
        leftovers.add(input);
    index.replace(node, *typed);
  }
  leftovers.erase();
  return success();
}

namespace {
struct RaiseQuantizersPass
    : qat::impl::RaiseQuantizersPassBase<RaiseQuantizersPass> {
  using Base::Base;

  void runOnOperation() override {
    for (GraphOp graph : getOperation().getOps<GraphOp>())
      if (failed(raiseQuantizers(graph, fusedMultiplyAdd)))
        return signalPassFailure();
  }
};
} // namespace
