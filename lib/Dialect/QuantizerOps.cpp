// Syntax, builders and result types of the quantizers.

#include "qat/Dialect/QuantizerOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// `8`, or `(%bits : tensor<i32>)`.
static ParseResult
parseBits(OpAsmParser &parser, IntegerAttr &bits,
          std::optional<OpAsmParser::UnresolvedOperand> &operand, Type &type) {
  if (failed(parser.parseOptionalLParen()))
    return parser.parseAttribute(bits, parser.getBuilder().getI32Type());
  bits = parser.getBuilder().getI32IntegerAttr(0);
  return failure(parser.parseOperand(operand.emplace()) ||
                 parser.parseColonType(type) || parser.parseRParen());
}

static void printBits(OpAsmPrinter &printer, Operation *, IntegerAttr bits,
                      Value operand, Type type) {
  if (operand)
    printer << '(' << operand << " : " << type << ')';
  else
    printer << bits.getInt();
}

#define GET_OP_CLASSES
#include "qat/Dialect/QuantizerOps.cpp.inc"

void QatDialect::registerQuantizerOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/QuantizerOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// Specs
//===----------------------------------------------------------------------===//

int64_t FakeQuantSpec::getLowestLevel() const {
  if (formula != FakeQuantFormula::Qdq)
    return narrowRange;
  return signedInput ? llvm::minIntN(numBits) + narrowRange : 0;
}

int64_t FakeQuantSpec::getHighestLevel() const {
  return formula == FakeQuantFormula::Qdq && signedInput
             ? llvm::maxIntN(numBits)
             : int64_t(llvm::maxUIntN(numBits));
}

int64_t CodeSpec::getLowestCode() const {
  return isSigned() ? llvm::minIntN(getByteSize(type) * 8) : 0;
}

int64_t CodeSpec::getHighestCode() const {
  return getLowestCode() + int64_t(llvm::maxUIntN(getByteSize(type) * 8));
}

std::optional<ScalarType> qat::getCodeStorage(Type dtype) {
  if (!isa<QInt8Type, QUInt8Type, QInt16Type, QUInt16Type, QInt32Type>(dtype))
    return std::nullopt;
  return getScalarType(getValueType(dtype));
}

Type qat::getCodeType(MLIRContext *context, ScalarType storage) {
  switch (storage) {
  case ScalarType::I8:
    return QInt8Type::get(context);
  case ScalarType::U8:
    return QUInt8Type::get(context);
  case ScalarType::I16:
    return QInt16Type::get(context);
  case ScalarType::U16:
    return QUInt16Type::get(context);
  case ScalarType::I32:
    return QInt32Type::get(context);
  default:
    return {};
  }
}

template <typename OpT>
static FakeQuantSpec getCommonFakeQuantSpec(OpT op) {
  return {op.getFormula(), op.getNumBits(), op.getNarrowRange(), op.getAxis()};
}

FakeQuantSpec FakeQuantOp::getSpec() {
  FakeQuantSpec spec = getCommonFakeQuantSpec(*this);
  spec.signedInput = getSignedInput();
  spec.rounding = getRounding().value_or(Rounding::HalfEven);
  spec.fused = getFused();
  return spec;
}

FakeQuantSpec FakeQuantGradOp::getSpec() {
  return getCommonFakeQuantSpec(*this);
}

template <typename OpT>
static CodeSpec getCommonCodeSpec(OpT op) {
  CodeSpec spec{op.getMode(), *getCodeStorage(op.getCodeType()),
                op.getNarrowRange(), op.getAxis()};
  spec.fused = op.getFused();
  return spec;
}

CodeSpec EncodeOp::getSpec() {
  CodeSpec spec = getCommonCodeSpec(*this);
  spec.rounding = getRounding();
  spec.minimumRange = getMinimumRange().convertToFloat();
  return spec;
}

CodeSpec DecodeOp::getSpec() { return getCommonCodeSpec(*this); }

//===----------------------------------------------------------------------===//
// Result types
//===----------------------------------------------------------------------===//

static Type getShapedLike(Value tensor, Type elementType) {
  auto ranked = dyn_cast<RankedTensorType>(tensor.getType());
  if (!ranked)
    return UnrankedTensorType::get(elementType);
  return ranked.clone(elementType);
}

/// The float type of a fake quantizer, whose input may be a reference.
static Type getFakeQuantType(Value input) {
  Type type = getValueType(getElementTypeOrSelf(input));
  return getShapedLike(input, isa<FloatType>(type)
                                  ? type
                                  : Float32Type::get(input.getContext()));
}

/// One value for all of `data`, or one for each channel.
static Type getRangeType(Value data, std::optional<int64_t> axis, Type type) {
  auto ranked = dyn_cast<RankedTensorType>(data.getType());
  if (!ranked)
    return UnrankedTensorType::get(type);
  axis = resolveAxis(axis, ranked.getRank());
  if (!axis || *axis < 0 || *axis >= ranked.getRank())
    return RankedTensorType::get({}, type);
  return RankedTensorType::get(ranked.getDimSize(*axis), type);
}

static SmallVector<Type> getGradientTypes(Value input,
                                          const FakeQuantSpec &spec) {
  Type f32 = Float32Type::get(input.getContext());
  SmallVector<Type> types = {getShapedLike(input, f32)};
  if (spec.formula != FakeQuantFormula::Args)
    types.append(2, getRangeType(input, spec.getAxis(), f32));
  return types;
}

static SmallVector<Type> getEncodeTypes(Value input, Type codeType,
                                        std::optional<int64_t> axis) {
  Type f32 = Float32Type::get(input.getContext());
  Type range = getRangeType(input, axis, f32);
  // TensorFlow gives a lone channel a scalar range.
  if (range == RankedTensorType::get(1, f32))
    range = RankedTensorType::get({}, f32);
  bool ranked = isa<RankedTensorType>(input.getType());
  return {getShapedLike(input, ranked ? getValueType(codeType) : codeType),
          range, range};
}

static SmallVector<Type> getResultTypes(Operation *quantizer) {
  if (auto op = dyn_cast<FakeQuantGradOp>(quantizer))
    return getGradientTypes(op.getInput(), op.getSpec());
  if (auto op = dyn_cast<EncodeOp>(quantizer))
    return getEncodeTypes(op.getInput(), op.getCodeType(), op.getAxis());
  if (auto op = dyn_cast<DecodeOp>(quantizer))
    return {getShapedLike(op.getInput(), op.getType().getElementType())};
  return {getFakeQuantType(quantizer->getOperand(0))};
}

FailureOr<Operation *> qat::cloneQuantizer(OpBuilder &builder,
                                           Operation *quantizer,
                                           ValueRange operands) {
  Operation *copy = quantizer->clone();
  copy->setOperands(operands);
  auto node = cast<NodeInterface>(copy);
  node.setNodeNameAttr({});
  node.setDeviceAttr({});
  node.setAfterAttr({});
  for (auto [result, type] : zip(copy->getResults(), getResultTypes(copy)))
    result.setType(type);
  if (succeeded(copy->getName().verifyInvariants(copy)))
    return builder.insert(copy);
  copy->erase();
  return failure();
}

//===----------------------------------------------------------------------===//
// Builders
//===----------------------------------------------------------------------===//

static UnitAttr getFlag(Builder &builder, bool set) {
  return set ? builder.getUnitAttr() : UnitAttr();
}

static IntegerAttr getAxisAttr(Builder &builder, std::optional<int64_t> axis) {
  return axis ? builder.getIntegerAttr(builder.getIntegerType(64, true), *axis)
              : IntegerAttr();
}

template <typename Properties>
static void setCommon(Builder &builder, Properties &properties,
                      const FakeQuantSpec &spec) {
  properties.formula =
      FakeQuantFormulaAttr::get(builder.getContext(), spec.formula);
  properties.num_bits = builder.getI32IntegerAttr(int32_t(spec.numBits));
  properties.axis = getAxisAttr(builder, spec.getAxis());
  properties.narrow_range = getFlag(builder, spec.narrowRange);
}

template <typename Properties>
static void setCommon(Builder &builder, Properties &properties,
                      const CodeSpec &spec) {
  MLIRContext *context = builder.getContext();
  properties.mode = QuantizeModeAttr::get(context, spec.mode);
  properties.code_type = TypeAttr::get(getCodeType(context, spec.type));
  properties.axis = getAxisAttr(builder, spec.axis);
  properties.narrow_range = getFlag(builder, spec.narrowRange);
  properties.fused = getFlag(builder, spec.fused);
}

void FakeQuantOp::build(OpBuilder &builder, OperationState &state, Value input,
                        const FakeQuantSpec &spec, Value min, Value max) {
  state.addOperands(input);
  if (min)
    state.addOperands({min, max});
  state.addTypes(getFakeQuantType(input));
  auto &properties = state.getOrAddProperties<Properties>();
  properties.operandSegmentSizes = {1, bool(min), bool(min), 0};
  setCommon(builder, properties, spec);
  properties.fused = getFlag(builder, spec.fused);
  if (spec.formula != FakeQuantFormula::Qdq)
    return;
  properties.signed_input = getFlag(builder, spec.signedInput);
  if (spec.rounding != Rounding::HalfEven)
    properties.rounding =
        RoundingAttr::get(builder.getContext(), spec.rounding);
}

void FakeQuantOp::build(OpBuilder &builder, OperationState &state, Value input,
                        const FakeQuantSpec &spec, const Tensor &min,
                        const Tensor &max) {
  build(builder, state, input, spec);
  auto &properties = state.getOrAddProperties<Properties>();
  properties.static_min = min.toAttr(builder.getContext());
  properties.static_max = max.toAttr(builder.getContext());
}

void FakeQuantOp::setRange(const Tensor &min, const Tensor &max) {
  getMinMutable().clear();
  getMaxMutable().clear();
  setStaticMinAttr(min.toAttr(getContext()));
  setStaticMaxAttr(max.toAttr(getContext()));
}

void FakeQuantGradOp::build(OpBuilder &builder, OperationState &state,
                            Value gradient, Value input,
                            const FakeQuantSpec &spec, Value min, Value max) {
  state.addOperands({gradient, input});
  if (min)
    state.addOperands({min, max});
  state.addTypes(getGradientTypes(input, spec));
  setCommon(builder, state.getOrAddProperties<Properties>(), spec);
}

void EncodeOp::build(OpBuilder &builder, OperationState &state, Value input,
                     Value min, Value max, const CodeSpec &spec) {
  MLIRContext *context = builder.getContext();
  state.addOperands({input, min, max});
  state.addTypes(
      getEncodeTypes(input, qat::getCodeType(context, spec.type), spec.axis));
  auto &properties = state.getOrAddProperties<Properties>();
  setCommon(builder, properties, spec);
  properties.rounding = RoundingAttr::get(context, spec.rounding);
  properties.minimum_range = builder.getF32FloatAttr(spec.minimumRange);
}

void DecodeOp::build(OpBuilder &builder, OperationState &state, Value input,
                     Value min, Value max, const CodeSpec &spec,
                     Type floatType) {
  state.addOperands({input, min, max});
  state.addTypes(
      getShapedLike(input, floatType ? floatType : builder.getF32Type()));
  setCommon(builder, state.getOrAddProperties<Properties>(), spec);
}

void MinMaxOp::build(OpBuilder &builder, OperationState &state, Value input,
                     std::optional<int64_t> axis) {
  Type type = getRangeType(input, axis, getElementTypeOrSelf(input));
  build(builder, state, type, type, input,
        axis ? builder.getI64IntegerAttr(*axis) : IntegerAttr());
}
