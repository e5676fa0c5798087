#include "qat/Dialect/Constants.h"

#include "qat/Dialect/Graph.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr StringLiteral kVariableValueAttr = "qat.value";
static constexpr int32_t kRefOffset = 100;

/// Indexed by dtype number.
static constexpr StringLiteral kDTypeNames[] = {"invalid",
                                                "float32",
                                                "float64",
                                                "int32",
                                                "uint8",
                                                "int16",
                                                "int8",
                                                "string",
                                                "complex64",
                                                "int64",
                                                "bool",
                                                "qint8",
                                                "quint8",
                                                "qint32",
                                                "bfloat16",
                                                "qint16",
                                                "quint16",
                                                "uint16",
                                                "complex128",
                                                "float16",
                                                "resource",
                                                "variant",
                                                "uint32",
                                                "uint64",
                                                "float8_e5m2",
                                                "float8_e4m3fn",
                                                "float8_e4m3fnuz",
                                                "float8_e4m3b11fnuz",
                                                "float8_e5m2fnuz",
                                                "int4",
                                                "uint4"};
static constexpr int32_t kNamedDTypes = std::size(kDTypeNames);

static Type getPlainDType(MLIRContext *context, int32_t number) {
  Builder builder(context);
  // clang-format off
  switch (number) {
  case 1: return builder.getF32Type();
  case 2: return builder.getF64Type();
  case 3: return builder.getI32Type();
  case 4: return builder.getIntegerType(8, /*isSigned=*/false);
  case 5: return builder.getI16Type();
  case 6: return builder.getI8Type();
  case 7: return StringType::get(context);
  case 8: return ComplexType::get(builder.getF32Type());
  case 9: return builder.getI64Type();
  case 10: return builder.getI1Type();
  case 11: return QInt8Type::get(context);
  case 12: return QUInt8Type::get(context);
  case 13: return QInt32Type::get(context);
  case 14: return builder.getBF16Type();
  case 15: return QInt16Type::get(context);
  case 16: return QUInt16Type::get(context);
  case 17: return builder.getIntegerType(16, /*isSigned=*/false);
  case 18: return ComplexType::get(builder.getF64Type());
  case 19: return builder.getF16Type();
  case 20: return ResourceType::get(context);
  case 21: return VariantType::get(context);
  case 22: return builder.getIntegerType(32, /*isSigned=*/false);
  case 23: return builder.getIntegerType(64, /*isSigned=*/false);
  case 24: return Float8E5M2Type::get(context);
  case 25: return Float8E4M3FNType::get(context);
  case 26: return Float8E4M3FNUZType::get(context);
  case 27: return Float8E4M3B11FNUZType::get(context);
  case 28: return Float8E5M2FNUZType::get(context);
  case 29: return builder.getI4Type();
  case 30: return builder.getIntegerType(4, /*isSigned=*/false);
  default: return DTypeType::get(context, number);
  }
  // clang-format on
}

Type qat::getDType(MLIRContext *context, int32_t number) {
  if (number > kRefOffset && number < kRefOffset + kNamedDTypes)
    return RefType::get(context, getPlainDType(context, number - kRefOffset));
  return getPlainDType(context, number);
}

static std::optional<int32_t> getNamedDTypeNumber(Type dtype) {
  for (int32_t number = 1; number < kNamedDTypes; ++number)
    if (getPlainDType(dtype.getContext(), number) == dtype)
      return number;
  return std::nullopt;
}

std::optional<int32_t> qat::getDTypeNumber(Type dtype) {
  if (auto numbered = dyn_cast<DTypeType>(dtype))
    return numbered.getNumber();
  auto ref = dyn_cast<RefType>(dtype);
  std::optional<int32_t> number =
      getNamedDTypeNumber(ref ? ref.getValueType() : dtype);
  return number && ref ? *number + kRefOffset : number;
}

std::string qat::getDTypeName(Type dtype) {
  if (auto ref = dyn_cast<RefType>(dtype))
    return getDTypeName(ref.getValueType()) + "_ref";
  if (auto numbered = dyn_cast<DTypeType>(dtype))
    return "dtype" + std::to_string(numbered.getNumber());
  std::optional<int32_t> number = getNamedDTypeNumber(dtype);
  return number ? kDTypeNames[*number].str() : "unknown";
}

std::optional<int64_t> qat::getCheckedByteSize(ArrayRef<int64_t> shape,
                                               int64_t elementBytes) {
  // Sizes beside a zero count too, since strides are their products.
  std::optional<int64_t> bytes = elementBytes;
  for (int64_t size : shape) {
    if (size < 0 || !bytes)
      return std::nullopt;
    bytes = llvm::checkedMul(*bytes, std::max<int64_t>(size, 1));
  }
  return bytes && llvm::is_contained(shape, 0) ? 0 : bytes;
}

RankedTensorType qat::getTensorType(Attribute value) {
  if (auto encoded = dyn_cast_or_null<EncodedAttr>(value))
    return encoded.getTensorType();
  auto elements = dyn_cast_or_null<ElementsAttr>(value);
  return elements ? dyn_cast<RankedTensorType>(elements.getType()) : nullptr;
}

static bool isWithinLimit(ArrayRef<int64_t> shape, int64_t elementBytes) {
  std::optional<int64_t> bytes = getCheckedByteSize(shape, elementBytes);
  return bytes && *bytes <= kMaxTensorBytes;
}

static FailureOr<Tensor> expandElements(Attribute elements) {
  RankedTensorType type = getTensorType(elements);
  if (!type)
    return failure();
  std::optional<ScalarType> scalar = getScalarType(type.getElementType());
  if (!scalar || !isWithinLimit(type.getShape(), getByteSize(*scalar)))
    return failure();
  return Tensor::fromAttr(elements);
}

/// Expands a typed list. An entry wider than an element is cut to its low
/// bytes, which also yields the bits of a half.
static FailureOr<Tensor> expandList(Attribute values, ScalarType type,
                                    ArrayRef<int64_t> shape) {
  size_t width = getByteSize(type);
  if (!isWithinLimit(shape, width))
    return failure();
  if (!values)
    return Tensor(type, shape);
  FailureOr<Tensor> list = expandElements(values);
  if (failed(list) || list->size() == 0 || getByteSize(list->getType()) < width)
    return failure();
  if (list->getType() == type && list->size() == llvm::product_of(shape))
    return list->reshape(shape);

  Tensor tensor(type, shape);
  size_t stride = getByteSize(list->getType());
  const char *from = list->getBytes().data();
  char *to = tensor.getMutableBytes().data();
  for (int64_t index = 0; index < tensor.size(); ++index)
    std::memcpy(to + index * width,
                from + std::min(index, list->size() - 1) * stride, width);
  return tensor;
}

static std::optional<ScalarType> getStoredType(EncodedAttr encoded) {
  return getScalarType(getValueType(encoded.getTensorType().getElementType()));
}

FailureOr<Tensor> qat::readTensor(Attribute value) {
  auto encoded = dyn_cast_or_null<EncodedAttr>(value);
  if (!encoded)
    return expandElements(value);
  std::optional<ScalarType> type = getStoredType(encoded);
  if (!type)
    return failure();
  return expandList(encoded.getValues(), *type,
                    encoded.getTensorType().getShape());
}

ElementsAttr qat::readElements(Attribute value) {
  auto encoded = dyn_cast_or_null<EncodedAttr>(value);
  if (!encoded)
    return dyn_cast_or_null<ElementsAttr>(value);
  std::optional<ScalarType> scalar = getStoredType(encoded);
  ArrayRef<int64_t> shape = encoded.getTensorType().getShape();
  if (!scalar || !getCheckedByteSize(shape, getByteSize(*scalar)))
    return nullptr;

  MLIRContext *context = value.getContext();
  auto type = RankedTensorType::get(shape, getElementType(context, *scalar));
  Attribute values = encoded.getValues();
  if (getTensorType(values) == type)
    return dyn_cast<ElementsAttr>(values);
  bool isSplat =
      (!values || isa<SplatElementsAttr>(values)) && type.getNumElements() > 0;
  FailureOr<Tensor> tensor =
      expandList(values, *scalar, isSplat ? ArrayRef<int64_t>() : shape);
  if (failed(tensor))
    return nullptr;
  ElementsAttr elements = tensor->toAttr(context);
  if (isSplat)
    return cast<DenseElementsAttr>(elements).resizeSplat(type);
  return elements;
}

FailureOr<SmallVector<StringRef>> qat::readStrings(Attribute value) {
  auto encoded = dyn_cast_or_null<EncodedAttr>(value);
  if (!encoded || encoded.getPacked())
    return failure();
  RankedTensorType type = encoded.getTensorType();
  if (!isa<StringType>(type.getElementType()) ||
      !isWithinLimit(type.getShape(), /*elementBytes=*/256))
    return failure();
  SmallVector<StringRef> strings;
  if (auto list = dyn_cast_or_null<ArrayAttr>(encoded.getValues()))
    for (Attribute entry : list) {
      auto string = dyn_cast<StringAttr>(entry);
      if (!string)
        return failure();
      strings.push_back(string.getValue());
    }
  strings.resize(type.getNumElements(), strings.empty() ? "" : strings.back());
  return strings;
}

Attribute qat::getStringTensor(MLIRContext *context, ArrayRef<int64_t> shape,
                               ArrayRef<StringRef> strings) {
  return EncodedAttr::get(
      context, RankedTensorType::get(shape, StringType::get(context)),
      /*packed=*/false, Builder(context).getStrArrayAttr(strings),
      /*header=*/nullptr);
}

FailureOr<Tensor> qat::readConst(Value tensor) {
  NodeOp node = matchNode(tensor, "Const");
  if (!node)
    return failure();
  return readTensor(node.lookup("value"));
}

bool qat::isVariable(NodeOp node) {
  return node.is("VariableV2") || node.is("VarHandleOp") || node.is("Variable");
}

ElementsAttr qat::getVariableValue(Operation *variable) {
  return dyn_cast_or_null<ElementsAttr>(
      variable->getDiscardableAttr(kVariableValueAttr));
}

void qat::setVariableValue(Operation *variable, ElementsAttr value) {
  if (value)
    variable->setDiscardableAttr(kVariableValueAttr, value);
  else
    variable->removeDiscardableAttr(kVariableValueAttr);
}
