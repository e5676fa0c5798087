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
  auto inputs = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return values.get(operand, layout);
  });
  return {writer.add(opType, inputs), layout};
}

OnnxExporter::Result OnnxExporter::emit(UnaryOp op) {
  // In the order of `UnaryKind`.
  constexpr StringLiteral kOpTypes[] = {
      "Abs",  "Neg", "Sign", "Floor", "Ceil",    "",    "Round", "",    "Sqrt",
      "Sqrt", "Exp", "Log",  "Tanh",  "Sigmoid", "Erf", "Sin",   "Cos", "Not"};
  StringRef opType = kOpTypes[size_t(op.getKind())];
  if (opType.empty())
    return refuse(op) << "the function " << stringifyEnum(op.getKind());
  OnnxTensor result = emitPointwise(op, opType);
  if (op.getKind() == UnaryKind::Rsqrt)
    result.name = writer.add("Reciprocal", result.name);
  return result;
}

/// The operand of `op` and the scalar that bounds it, for `kind` min or max.
static std::pair<Value, const KnownTensor *>
matchBound(BinaryOp op, BinaryKind kind, const OnnxValues &values) {
  if (op && op.getKind() == kind)
    for (unsigned side : {0, 1})
      if (const KnownTensor *bound = values.getKnown(op->getOperand(side)))
        if (bound->values.getRank() == 0)
          return {op->getOperand(1 - side), bound};
  return {};
}

/// Runtimes fold Relu and Clip into a quantizer, but not Min and Max. ONNX
/// Runtime fails in doing so for one of 4 bits.
std::optional<OnnxTensor> OnnxExporter::emitClip(BinaryOp op) {
  for (Operation *user : op->getUsers())
    if (auto quantizer = dyn_cast<FakeQuantOp>(user);
        quantizer && quantizer.getNumBits() == 4)
      return std::nullopt;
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

  Layout layout = values.getLayout(input);
  SmallVector<Name> inputs = {values.get(input, layout)};
  if (!high && low->values.getFloat(0) == 0)
    return {{writer.add("Relu", inputs), layout}};
  inputs.push_back(writer.addConstant(low->values));
  if (high)
    inputs.push_back(writer.addConstant(high->values));
  return {{writer.add("Clip", inputs), layout}};
}

OnnxTensor OnnxExporter::emitFloorDiv(Operation *op, ScalarType type) {
  Layout layout = chooseLayout(op);
  Name lhs = values.get(op->getOperand(0), layout);
  Name rhs = values.get(op->getOperand(1), layout);
  if (isFloat(type))
    return {writer.add("Floor", writer.add("Div", {lhs, rhs})), layout};
  // Div truncates, and Mod has the divisor's sign.
  Name multiple = writer.add("Sub", {lhs, writer.add("Mod", {lhs, rhs})});
  return {writer.add("Div", {multiple, rhs}), layout};
}

OnnxExporter::Result OnnxExporter::emit(BinaryOp op) {
  // In the order of `BinaryKind`.
  constexpr StringLiteral kOpTypes[] = {"Add", "Sub", "Mul", "Div", "",  "Mod",
                                        "Min", "Max", "Pow", "And", "Or"};
  ScalarType type = getDataType(op);
  if (op.getKind() == BinaryKind::FloorDiv)
    return emitFloorDiv(op, type);
  if (op.getKind() == BinaryKind::FloorMod && isFloat(type))
    return refuse(op) << "a floored remainder of floats";
  if (std::optional<OnnxTensor> clipped = emitClip(op))
    return *clipped;
  // ONNX Runtime would take an Add as the product's bias and round it to 32
  // bits, even where `addBias` has found that it does not bear that.
  if (op.getKind() == BinaryKind::Add && isFloat(type) && !widths.empty() &&
      (op.getLhs().getDefiningOp<MatMulOp>() ||
       op.getRhs().getDefiningOp<MatMulOp>()))
    return emitPointwise(op, "Sum");
  return emitPointwise(op, kOpTypes[size_t(op.getKind())]);
}

OnnxExporter::Result OnnxExporter::emit(CompareOp op) {
  // In the order of `Predicate`.
  constexpr StringLiteral kOpTypes[] = {
      "Equal", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"};
  OnnxTensor result = emitPointwise(op, kOpTypes[size_t(op.getKind())]);
  if (op.getKind() == Predicate::Ne)
    result.name = writer.add("Not", result.name);
  return result;
}

OnnxExporter::Result OnnxExporter::emit(CastOp op) {
  Layout layout = chooseLayout(op);
  return OnnxTensor{
      writer.add("Cast", values.get(op.getInput(), layout),
                 {{"to", OnnxWriter::getTypeCode(getDataType(op))}}),
      layout};
}
