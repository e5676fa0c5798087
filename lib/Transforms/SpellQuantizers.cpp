// Spells the typed quantizers as TensorFlow's nodes.

#include "qat/Dialect/Constants.h"
#include "qat/Transforms/Quantizers.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class Speller {
public:
  Speller(Operation *quantizer, NodeIndex &index)
      : quantizer(quantizer), index(index), builder(quantizer) {}

  FailureOr<NodeOp> spell(FakeQuantOp op);
  FailureOr<NodeOp> spell(FakeQuantGradOp op);
  FailureOr<NodeOp> spell(EncodeOp op);
  FailureOr<NodeOp> spell(DecodeOp op);

private:
  template <typename OpT>
  FailureOr<NodeOp> spellMinMax(OpT op, StringRef suffix);
  FailureOr<NodeOp> spellQdq(FakeQuantOp op);
  template <typename OpT>
  LogicalResult addRange(OpT op);
  void addUnusedRange(Value data, int64_t axis, Type type);
  LogicalResult addCodeSpec(const CodeSpec &spec, Value data);
  FailureOr<int64_t> getNodeAxis(Value data, std::optional<int64_t> axis);

  Value addConst(StringRef suffix, const Tensor &value) {
    return index.createConst(builder, getName(suffix), value).getResult(0);
  }
  std::string getName(StringRef suffix) {
    return (getNodeName(quantizer) + "/" + suffix).str();
  }
  void set(StringRef key, Attribute value) { attrs.emplace_back(key, value); }
  void setInt(StringRef key, int64_t value) {
    set(key, builder.getI64IntegerAttr(value));
  }
  /// Older releases of TensorFlow lack some attributes, and load a node only
  /// if it leaves them out.
  void setUnlessDefault(bool narrowRange, int64_t axis) {
    if (narrowRange)
      setFlag("narrow_range", true);
    if (axis >= 0)
      setInt("axis", axis);
  }
  void setFlag(StringRef key, bool value) {
    set(key, builder.getBoolAttr(value));
  }
  /// Creates the node, in the quantizer's place.
  NodeOp finish(const Twine &opName, ArrayRef<Type> dtypes) {
    NodeOp node = index.createNode(builder, getName("node"), opName.str(),
                                   inputs, dtypes, attrs);
    index.replace(quantizer, node);
    return node;
  }

  Operation *quantizer;
  NodeIndex &index;
  OpBuilder builder;
  SmallVector<Value> inputs = quantizer->getOperands();
  SmallVector<NamedAttribute> attrs;
};
} // namespace

static std::optional<int64_t> getKnownRank(Value data) {
  auto type = dyn_cast<RankedTensorType>(data.getType());
  if (NodeOp constant = matchNode(data, "Const"))
    type = getTensorType(constant.lookup("value"));
  return type ? std::optional(type.getRank()) : std::nullopt;
}

/// TensorFlow counts from the start, and -1 means no axis.
FailureOr<int64_t> Speller::getNodeAxis(Value data,
                                        std::optional<int64_t> axis) {
  if (!axis || *axis >= 0)
    return axis.value_or(-1);
  std::optional<int64_t> rank = getKnownRank(data);
  if (!rank || *rank + *axis < 0)
    return quantizer->emitError("TensorFlow cannot count axis ")
           << *axis << " from the end of " << data.getType();
  return *rank + *axis;
}

/// Turns a static range into inputs, which follow the data.
template <typename OpT>
LogicalResult Speller::addRange(OpT op) {
  if (!op.getStaticMinAttr())
    return success();
  FailureOr<Tensor> min = Tensor::fromAttr(op.getStaticMinAttr());
  FailureOr<Tensor> max = Tensor::fromAttr(op.getStaticMaxAttr());
  if (failed(min) || failed(max))
    return op.emitOpError("cannot read its range");
  inputs.insert(inputs.begin() + op.getInputMutable().getOperandNumber() + 1,
                {addConst("min", *min), addConst("max", *max)});
  return success();
}

/// A measuring node ignores its range inputs, but their shape is checked.
void Speller::addUnusedRange(Value data, int64_t axis, Type type) {
  Value zero = addConst("zero", Tensor(*getScalarType(type), {}));
  if (axis >= 0) {
    auto create = [&](StringRef name, StringRef opName, ValueRange operands,
                      Type dtype, ArrayRef<NamedAttribute> nodeAttrs) {
      return index
          .createNode(builder, getName(name), opName, operands, dtype,
                      nodeAttrs)
          .getResult(0);
    };
    Type i32 = builder.getI32Type();
    Attribute floats = TypeAttr::get(type), ints = TypeAttr::get(i32);
    Value shape = create("shape", "Shape", data, i32, {{"T", floats}});
    Value channels = create("channels", "Slice",
                            {shape, addConst("axis", Tensor::fromInts(1, axis)),
                             addConst("one", Tensor::fromInts(1, 1))},
                            i32, {{"T", ints}, {"Index", ints}});
    zero = create("zeros", "Fill", {channels, zero}, type, {{"T", floats}});
  }
  inputs.insert(inputs.begin() + 1, 2, zero);
}

template <typename OpT>
FailureOr<NodeOp> Speller::spellMinMax(OpT op, StringRef suffix) {
  std::optional<int64_t> axis = op.getAxis();
  if (axis && *axis != -1 && getKnownRank(op.getInput()) != *axis + 1)
    return op.emitError("TensorFlow has channels only on the last axis, which "
                        "axis ")
           << *axis << " is not known to be";

  StringRef kind = axis ? "VarsPerChannel" : "Vars";
  if (op.getFormula() == FakeQuantFormula::Args) {
    kind = "Args";
    for (auto [key, bound] : {std::pair("min", op.getStaticMinAttr()),
                              std::pair("max", op.getStaticMaxAttr())})
      set(key, builder.getF32FloatAttr(Tensor::fromAttr(bound)->getFloat(0)));
  } else if (failed(addRange(op))) {
    return failure();
  }
  setInt("num_bits", op.getNumBits());
  setFlag("narrow_range", op.getNarrowRange());
  return finish("FakeQuantWithMinMax" + kind + suffix,
                SmallVector<Type>(op->getNumResults(), builder.getF32Type()));
}

FailureOr<NodeOp> Speller::spellQdq(FakeQuantOp op) {
  FakeQuantSpec spec = op.getSpec();
  FailureOr<int64_t> axis = getNodeAxis(op.getInput(), spec.axis);
  if (failed(axis))
    return failure();
  uint32_t version = op.getVersion().value_or(2);
  if (op.getDynamicBits() || (spec.axis && !op.isMeasured()))
    version = 3;
  bool tiesUp = spec.rounding == Rounding::HalfUp;
  if (version == 3 && tiesUp)
    return op.emitError("this quantizer needs QuantizeAndDequantizeV3, which "
                        "cannot round ties up");

  Type type = op.getType().getElementType();
  if (!type.isF64())
    type = builder.getF32Type();
  if (op.isMeasured())
    addUnusedRange(op.getInput(), *axis, type);
  else if (failed(addRange(op)))
    return failure();
  if (version != 3) {
    setInt("num_bits", spec.numBits);
    set("round_mode",
        builder.getStringAttr(tiesUp ? "HALF_UP" : "HALF_TO_EVEN"));
  } else if (!op.getDynamicBits()) {
    inputs.push_back(addConst("num_bits", Tensor::fromInts({}, spec.numBits)));
  }
  set("T", TypeAttr::get(type));
  setFlag("signed_input", spec.signedInput);
  setFlag("range_given", !op.isMeasured());
  setUnlessDefault(spec.narrowRange, *axis);
  return finish("QuantizeAndDequantizeV" + Twine(version), type);
}

FailureOr<NodeOp> Speller::spell(FakeQuantOp op) {
  return op.getFormula() == FakeQuantFormula::Qdq ? spellQdq(op)
                                                  : spellMinMax(op, "");
}

FailureOr<NodeOp> Speller::spell(FakeQuantGradOp op) {
  return spellMinMax(op, "Gradient");
}

LogicalResult Speller::addCodeSpec(const CodeSpec &spec, Value data) {
  FailureOr<int64_t> axis = getNodeAxis(data, spec.axis);
  if (failed(axis))
    return failure();
  set("T", TypeAttr::get(getCodeType(builder.getContext(), spec.type)));
  set("mode", builder.getStringAttr(stringifyEnum(spec.mode).upper()));
  setUnlessDefault(spec.narrowRange, *axis);
  return success();
}

FailureOr<NodeOp> Speller::spell(EncodeOp op) {
  if (failed(addCodeSpec(op.getSpec(), op.getInput())))
    return failure();
  set("round_mode", builder.getStringAttr(op.getRounding() == Rounding::HalfEven
                                              ? "HALF_TO_EVEN"
                                              : "HALF_AWAY_FROM_ZERO"));
  if (op.getSpec().minimumRange != CodeSpec().minimumRange)
    set("ensure_minimum_range", op.getMinimumRangeAttr());
  Type f32 = builder.getF32Type();
  return finish("QuantizeV2", {op.getCodeType(), f32, f32});
}

FailureOr<NodeOp> Speller::spell(DecodeOp op) {
  if (failed(addCodeSpec(op.getSpec(), op.getInput())))
    return failure();
  Type type = op.getType().getElementType();
  if (!type.isF32())
    set("dtype", TypeAttr::get(type));
  return finish("Dequantize", type);
}

FailureOr<NodeOp> qat::spellQuantizerAsNode(Operation *quantizer,
                                            NodeIndex &index) {
  return TypeSwitch<Operation *, FailureOr<NodeOp>>(quantizer)
      .Case<FakeQuantOp, FakeQuantGradOp, EncodeOp, DecodeOp>(
          [&](auto op) { return Speller(op, index).spell(op); })
      .Default(
          [](Operation *op) { return op->emitOpError("is no quantizer"); });
}
