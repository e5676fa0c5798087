// Converts TensorProtos. One that is spelled as the exporter would spell it
// becomes a plain elements attribute; any other keeps its encoding.

#include "Proto.h"

#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

/// A larger splat is exported as one listed value.
static constexpr int64_t kLargestPackedSplat = 16;

/// Calls `visit(list, entryType)` on the typed list that serves `type`.
template <typename Visitor>
static auto visitList(proto::Tensor &tensor, ScalarType type, Visitor visit) {
  switch (type) {
  case ScalarType::Bool:
    return visit(*tensor.mutable_bool_val(), type);
  case ScalarType::F32:
    return visit(*tensor.mutable_float_val(), type);
  case ScalarType::F64:
    return visit(*tensor.mutable_double_val(), type);
  case ScalarType::I64:
    return visit(*tensor.mutable_int64_val(), type);
  case ScalarType::U32:
    return visit(*tensor.mutable_uint32_val(), type);
  case ScalarType::U64:
    return visit(*tensor.mutable_uint64_val(), type);
  case ScalarType::F16:
  case ScalarType::BF16:
    return visit(*tensor.mutable_half_val(), ScalarType::I32);
  default:
    return visit(*tensor.mutable_int_val(), ScalarType::I32);
  }
}

static bool isListed(ElementsAttr elements) {
  return elements.getNumElements() == 1 ||
         (isa<SplatElementsAttr>(elements) &&
          elements.getNumElements() > kLargestPackedSplat);
}

static void setHeader(proto::Tensor &tensor, int32_t dtype,
                      ArrayRef<int64_t> shape) {
  tensor.set_dtype(proto::DataType(dtype));
  proto::Shape &dims = *tensor.mutable_tensor_shape();
  for (int64_t size : shape)
    dims.add_dim()->set_size(size);
}

static std::string formatShape(ArrayRef<int64_t> shape) {
  return llvm::formatv("[{0}]", llvm::make_range(shape.begin(), shape.end()));
}

//===----------------------------------------------------------------------===//
// Import
//===----------------------------------------------------------------------===//

/// Moves `tensor_content` into an attribute. Null for booleans other than 0 and
/// 1, which no attribute holds.
static ElementsAttr takeContent(proto::Tensor &tensor, ScalarType type,
                                ArrayRef<int64_t> shape, MLIRContext *context) {
  if (type == ScalarType::Bool &&
      llvm::any_of(tensor.tensor_content(),
                   [](char byte) { return byte & ~1; }))
    return nullptr;
  auto owner = std::make_shared<std::string>(
      std::move(*tensor.mutable_tensor_content()));
  tensor.clear_tensor_content();
  return Tensor(type, shape, {owner, owner->data()}).toAttr(context);
}

/// Moves the typed list into an attribute; null if it is empty.
static ElementsAttr takeList(proto::Tensor &tensor, ScalarType type,
                             MLIRContext *context) {
  return visitList(tensor, type, [&](auto &list, ScalarType entryType) {
    if (list.empty())
      return ElementsAttr();
    Tensor entries(entryType, {list.size()});
    MutableArrayRef<char> bytes = entries.getMutableBytes();
    std::memcpy(bytes.data(), list.data(), bytes.size());
    std::decay_t<decltype(list)>().Swap(&list);
    return entries.toAttr(context);
  });
}

static ArrayAttr takeStrings(proto::Tensor &tensor, MLIRContext *context) {
  SmallVector<StringRef> strings(tensor.string_val().begin(),
                                 tensor.string_val().end());
  ArrayAttr result = Builder(context).getStrArrayAttr(strings);
  tensor.clear_string_val();
  return result;
}

/// What is left of `tensor`, unless that is only the dtype and the shape.
static StringAttr getHeader(const proto::Tensor &tensor,
                            ArrayRef<int64_t> shape, MLIRContext *context) {
  proto::Tensor usual;
  setHeader(usual, tensor.dtype(), shape);
  std::string header = tensor.SerializeAsString();
  return header == usual.SerializeAsString() ? nullptr
                                             : StringAttr::get(context, header);
}

/// The plain attribute that is exported as `encoded` is, or else `encoded`.
static Attribute simplify(EncodedAttr encoded) {
  RankedTensorType type = encoded.getTensorType();
  auto values = dyn_cast_or_null<ElementsAttr>(encoded.getValues());
  if (encoded.getHeader() || !values ||
      values.getElementType() != type.getElementType())
    return encoded;
  if (encoded.getPacked())
    return isListed(values) ? Attribute(encoded) : values;
  if (values.getNumElements() != 1)
    return encoded;
  ElementsAttr elements = readElements(encoded);
  return elements && isListed(elements) ? Attribute(elements) : encoded;
}

/// The real and the imaginary part of each entry in turn.
static ElementsAttr takeParts(proto::Tensor &tensor, ComplexType dtype,
                              MLIRContext *context) {
  ScalarType part = *getScalarType(dtype.getElementType());
  if (size_t bytes = tensor.tensor_content().size())
    return bytes % getByteSize(part) != 0
               ? nullptr
               : takeContent(tensor, part, int64_t(bytes / getByteSize(part)),
                             context);
  proto::Tensor parts;
  if (part == ScalarType::F32)
    parts.mutable_float_val()->Swap(tensor.mutable_scomplex_val());
  else
    parts.mutable_double_val()->Swap(tensor.mutable_dcomplex_val());
  return takeList(parts, part, context);
}

llvm::Expected<Attribute> qat::importTensor(proto::Tensor &tensor,
                                            MLIRContext *context) {
  if (tensor.tensor_shape().dim_size() > kMaxRank)
    return llvm::createStringError("has more than %d dimensions", kMaxRank);
  SmallVector<int64_t> shape;
  for (const proto::Shape::Dim &dim : tensor.tensor_shape().dim())
    shape.push_back(dim.size());
  Type dtype = getDType(context, tensor.dtype());
  std::optional<ScalarType> scalar = getScalarType(getValueType(dtype));
  std::optional<int64_t> bytes =
      getCheckedByteSize(shape, scalar ? getByteSize(*scalar) : 1);
  if (!bytes)
    return llvm::createStringError("has the shape " + formatShape(shape) +
                                   ", whose size is negative or overflows");

  size_t contentBytes = tensor.tensor_content().size();
  bool packed = contentBytes != 0;
  if (scalar && packed && contentBytes != size_t(*bytes))
    return llvm::createStringError(llvm::formatv(
        "holds {0} bytes, but {1} of shape {2} takes {3}", contentBytes,
        getDTypeName(dtype), formatShape(shape), *bytes));

  Attribute values;
  if (scalar)
    values = packed ? takeContent(tensor, *scalar, shape, context)
                    : takeList(tensor, *scalar, context);
  else if (auto complex = dyn_cast<ComplexType>(dtype))
    values = takeParts(tensor, complex, context);
  else if (isa<StringType>(dtype) && !packed)
    values = takeStrings(tensor, context);
  return simplify(EncodedAttr::get(context, RankedTensorType::get(shape, dtype),
                                   packed, values,
                                   getHeader(tensor, shape, context)));
}

//===----------------------------------------------------------------------===//
// Export
//===----------------------------------------------------------------------===//

static LogicalResult setContent(proto::Tensor &tensor, Attribute elements) {
  FailureOr<Tensor> data = readTensor(elements);
  if (failed(data))
    return failure();
  tensor.set_tensor_content(data->getBytes().data(), data->getBytes().size());
  return success();
}

static LogicalResult setList(proto::Tensor &tensor, ScalarType type,
                             const Tensor &entries) {
  return visitList(tensor, type, [&](auto &list, ScalarType entryType) {
    if (entries.getType() != entryType || entries.size() > INT32_MAX)
      return failure();
    list.Resize(int(entries.size()), {});
    llvm::copy(entries.getBytes(),
               reinterpret_cast<char *>(list.mutable_data()));
    return success();
  });
}

/// The one entry that stands for a splat, in the type of its list.
static Tensor widenToEntry(const Tensor &element) {
  ScalarType type = element.getType();
  if (type == ScalarType::Bool || getByteSize(type) >= 4)
    return element;
  int64_t value =
      isFloat(type) ? element.getValues<uint16_t>()[0] : element.getInt(0);
  return Tensor::fromInts({}, value);
}

static LogicalResult setElements(proto::Tensor &tensor, ElementsAttr elements) {
  if (!isListed(elements))
    return setContent(tensor, elements);
  if (auto splat = dyn_cast<SplatElementsAttr>(elements))
    elements =
        splat.resizeSplat(RankedTensorType::get({}, splat.getElementType()));
  FailureOr<Tensor> element = readTensor(elements);
  if (failed(element))
    return failure();
  return setList(tensor, element->getType(), widenToEntry(*element));
}

static LogicalResult setEncoded(proto::Tensor &tensor, EncodedAttr encoded) {
  Attribute values = encoded.getValues();
  if (!values)
    return success();
  if (encoded.getPacked())
    return setContent(tensor, values);
  if (auto strings = dyn_cast<ArrayAttr>(values)) {
    if (!llvm::all_of(strings, llvm::IsaPred<StringAttr>))
      return failure();
    for (StringRef string : strings.getAsValueRange<StringAttr>())
      tensor.add_string_val(string.str());
    return success();
  }
  Type dtype = getValueType(encoded.getTensorType().getElementType());
  auto complex = dyn_cast<ComplexType>(dtype);
  std::optional<ScalarType> type =
      getScalarType(complex ? complex.getElementType() : dtype);
  FailureOr<Tensor> entries = readTensor(values);
  proto::Tensor parts;
  if (!type || failed(entries) ||
      failed(setList(complex ? parts : tensor, *type, *entries)))
    return failure();
  tensor.mutable_scomplex_val()->MergeFrom(parts.float_val());
  tensor.mutable_dcomplex_val()->MergeFrom(parts.double_val());
  return success();
}

LogicalResult qat::exportTensor(Attribute value, Type dtype,
                                proto::Tensor &tensor) {
  RankedTensorType type = getTensorType(value);
  if (!type || !type.hasStaticShape())
    return failure();
  auto encoded = dyn_cast<EncodedAttr>(value);
  if (encoded || !dtype || isa<RefType>(dtype) ||
      !isa<QatDialect>(dtype.getDialect()) ||
      getValueType(dtype) != type.getElementType())
    dtype = type.getElementType();
  std::optional<int32_t> number = getDTypeNumber(dtype);
  if (!number)
    return failure();

  if (!encoded || !encoded.getHeader())
    setHeader(tensor, *number, type.getShape());
  else if (!parseBinary(encoded.getHeader(), tensor))
    return failure();
  return encoded ? setEncoded(tensor, encoded)
                 : setElements(tensor, cast<ElementsAttr>(value));
}
