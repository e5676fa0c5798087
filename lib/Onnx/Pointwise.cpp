// Pointwise ops, which work in either layout.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;

Layout OnnxExporter::chooseLayout(Operation *op) const {
  auto isChannelsFirst = [&](Value operand) {
    return values.getLayout(operand) == Layout::ChannelsFirst;
  };
  return llvm::any_of(op->getOperands(), isChannelsFirst) &&
                 getRankedType(op->getResult(0)).getRank() == 4
             ? Layout::ChannelsFirst
             : Layout::Plain;
}

OnnxTensor OnnxExporter::emitPointwise(Operation *op, StringRef opType) {
  Layout layout = chooseLayout(op);
  ScalarType type = getDataType(op->getOperand(0));
  ScalarType work = type == ScalarType::Bool ? type : getWorkType(type);
  if (work == ScalarType::U64 && opType == "Neg")
    work = ScalarType::I64;
  auto inputs = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return getAs(operand, work, layout);
  });
  return finish(op, writer.add(opType, inputs), work, layout);
}

OnnxExporter::Result OnnxExporter::emit(UnaryOp op) {
  UnaryKind kind = op.getKind();
  Layout layout = chooseLayout(op);
  ScalarType work = getWorkType(getDataType(op));
  if (kind == UnaryKind::Rsqrt) {
    Name root = writer.add("Sqrt", getAs(op.getInput(), work, layout));
    return finish(op, writer.add("Reciprocal", root), work, layout);
  }
  if (kind == UnaryKind::Trunc) {
    Name x = getAs(op.getInput(), work, layout);
    Name whole = writer.add("Floor", writer.add("Abs", x));
    return finish(op, writer.add("Mul", {whole, writer.add("Sign", x)}), work,
                  layout);
  }
  if (kind == UnaryKind::Erf && work == ScalarType::F64)
    return refuseType(op, "the function erf");
  if (kind == UnaryKind::Sigmoid)
    offerFusion(op, op.getInput(),
                [](ArrayRef<float>) { return Lattice{{}, {0.5F}}; });

  // In the order of `UnaryKind`.
  constexpr StringLiteral kOpTypes[] = {
      "Abs", "Neg", "Sign", "Floor", "Ceil",    "",    "Round", "",    "Sqrt",
      "",    "Exp", "Log",  "Tanh",  "Sigmoid", "Erf", "Sin",   "Cos", "Not"};
  StringRef opType = size_t(kind) < std::size(kOpTypes)
                         ? StringRef(kOpTypes[size_t(kind)])
                         : "";
  if (opType.empty())
    return refuse(op) << "the function " << stringifyEnum(kind);
  return emitPointwise(op, opType);
}

/// The operand of `op` and the scalar that bounds it, for `kind` min or max.
static std::pair<Value, const KnownTensor *>
matchBound(BinaryOp op, BinaryKind kind, const OnnxValues &values) {
  if (op && op.getKind() == kind)
    for (unsigned side : {0, 1})
      if (const KnownTensor *bound = values.getKnown(op->getOperand(side)))
        if (bound->values.getRank() == 0 &&
            !std::isnan(bound->values.getFloat(0)))
          return {op->getOperand(1 - side), bound};
  return {};
}

/// Runtimes fold Relu and Clip into a quantizer, but not Min and Max.
std::optional<OnnxTensor> OnnxExporter::emitClip(BinaryOp op) {
  auto [inner, high] = matchBound(op, BinaryKind::Min, values);
  auto [input, low] = matchBound(high ? inner.getDefiningOp<BinaryOp>() : op,
                                 BinaryKind::Max, values);
  if (low && !high)
    if (auto [deeper, bound] = matchBound(input.getDefiningOp<BinaryOp>(),
                                          BinaryKind::Min, values);
        bound && bound->values.getFloat(0) >= low->values.getFloat(0))
      std::tie(input, high) = std::pair(deeper, bound);
  if (!low || getDataType(input) != ScalarType::F32)
    return std::nullopt;

  if (auto producer = fusible.find(input); producer != fusible.end()) {
    Lattice lattice = producer->second;
    for (const KnownTensor *bound : {low, high})
      if (bound)
        lattice.points.push_back(float(bound->values.getFloat(0)));
    fusible[op] = std::move(lattice);
  }
  Layout layout = values.getLayout(input);
  SmallVector<Name> inputs = {values.get(input, layout)};
  if (!high && low->values.getFloat(0) == 0)
    return {{writer.add("Relu", inputs), layout}};
  inputs.push_back(writer.addConstant(low->values));
  if (high)
    inputs.push_back(writer.addConstant(high->values));
  return {{writer.add("Clip", inputs), layout}};
}

OnnxTensor OnnxExporter::emitDivision(Operation *op, bool roundsDown) {
  Layout layout = chooseLayout(op);
  ScalarType work = getWorkType(getDataType(op->getResult(0)));
  Name lhs = getAs(op->getOperand(0), work, layout);
  Name rhs = getAs(op->getOperand(1), work, layout);
  Name quotient = writer.add("Div", {lhs, rhs});
  if (isFloat(work))
    return finish(op, roundsDown ? writer.add("Floor", quotient) : quotient,
                  work, layout);
  // ONNX Runtime would turn `1 / x * y` into `y / x`.
  quotient = writer.fence(quotient, work);
  if (roundsDown) {
    // Div truncates, and Mod is the remainder of rounding down.
    Name rest = writer.add("Sub", {lhs, writer.add("Mul", {quotient, rhs})});
    Name isTooHigh = writer.add(
        "Not", writer.add("Equal", {rest, writer.add("Mod", {lhs, rhs})}));
    quotient = writer.add(
        "Sub", {quotient, writer.cast(isTooHigh, ScalarType::Bool, work)});
  }
  return finish(op, quotient, work, layout);
}

/// On floats, Mod gives only the remainder with the sign of the dividend.
OnnxTensor OnnxExporter::emitFloatRemainder(BinaryOp op) {
  Layout layout = chooseLayout(op);
  ScalarType work = getWorkType(getDataType(op));
  Name rhs = getAs(op.getRhs(), work, layout);
  Name rest =
      writer.add("Mod", {getAs(op.getLhs(), work, layout), rhs}, {{"fmod", 1}});
  Name isOpposed =
      writer.add("Less", {writer.add("Mul", {rest, writer.add("Sign", rhs)}),
                          writer.addScalar(0, work)});
  Name wrapped = writer.add("Add", {rest, rhs});
  return finish(op, writer.add("Where", {isOpposed, wrapped, rest}), work,
                layout);
}

OnnxExporter::Result OnnxExporter::emit(BinaryOp op) {
  BinaryKind kind = op.getKind();
  if (kind == BinaryKind::Div || kind == BinaryKind::FloorDiv)
    return emitDivision(op, /*roundsDown=*/kind == BinaryKind::FloorDiv);
  if (kind == BinaryKind::FloorMod && isFloat(getDataType(op)))
    return emitFloatRemainder(op);
  if (std::optional<OnnxTensor> clipped = emitClip(op))
    return *clipped;
  if (kind == BinaryKind::Add || kind == BinaryKind::Mul)
    offerFusion(op, {op.getLhs(), op.getRhs()}, [&](ArrayRef<float> scales) {
      return kind == BinaryKind::Add ? Lattice{{scales[0], scales[1]}}
                                     : Lattice{{scales[0] * scales[1]}};
    });

  // In the order of `BinaryKind`.
  constexpr StringLiteral kOpTypes[] = {"Add", "Sub", "Mul", "",
                                        "",    "Mod", "Min", "Max",
                                        "Pow", "And", "Or",  "BitwiseAnd"};
  if (size_t(kind) >= std::size(kOpTypes))
    return refuse(op) << "the function " << stringifyEnum(kind);
  return emitPointwise(op, kOpTypes[size_t(kind)]);
}

OnnxExporter::Result OnnxExporter::emit(CompareOp op) {
  // In the order of `Predicate`.
  constexpr StringLiteral kOpTypes[] = {
      "Equal", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"};
  Layout layout = chooseLayout(op);
  ScalarType work = getWorkType(getDataType(op.getLhs()));
  Name result = writer.add(
      kOpTypes[size_t(op.getKind())],
      {getAs(op.getLhs(), work, layout), getAs(op.getRhs(), work, layout)});
  if (op.getKind() == Predicate::Ne)
    result = writer.add("Not", result);
  return OnnxTensor{result, layout};
}

OnnxExporter::Result OnnxExporter::emit(SelectOp op) {
  Layout layout = chooseLayout(op);
  ScalarType work = getWorkType(getDataType(op));
  if (work == ScalarType::U64)
    work = ScalarType::I64;
  Name picked = writer.add("Where", {values.get(op.getCondition(), layout),
                                     getAs(op.getOnTrue(), work, layout),
                                     getAs(op.getOnFalse(), work, layout)});
  return finish(op, picked, work, layout);
}

OnnxExporter::Result OnnxExporter::emit(CastOp op) {
  Layout layout = chooseLayout(op);
  return OnnxTensor{getAs(op.getInput(), getDataType(op), layout), layout};
}

/// ONNX cannot read the bits of a float, but it can compute its sign, which is
/// all that Keras wants of them. The sign of a NaN is not defined there.
OnnxExporter::Result OnnxExporter::emit(BitcastOp op) {
  auto keepsOnlySign = [&](Operation *user) {
    auto masking = dyn_cast<BinaryOp>(user);
    if (!masking || masking.getKind() != BinaryKind::BitwiseAnd)
      return false;
    Tensor mask = readOtherOperand(masking, op);
    return mask && mask.size() == 1 && mask.getInt(0) == INT32_MIN;
  };
  if (getDataType(op) != ScalarType::I32 ||
      getDataType(op.getInput()) != ScalarType::F32 ||
      !llvm::all_of(op->getUsers(), keepsOnlySign))
    return refuse(op) << "the bits of a float";
  Layout layout = chooseLayout(op);
  Name x = values.get(op.getInput(), layout);
  // The reciprocal has the sign of a zero, and the number that of an infinity.
  Name both = writer.add("Add", {x, writer.add("Reciprocal", x)});
  Name isNegative =
      writer.add("Less", {both, writer.addScalar(0, ScalarType::F32)});
  return OnnxTensor{writer.add("Neg", writer.cast(isNegative, ScalarType::Bool,
                                                  ScalarType::I32)),
                    layout};
}
