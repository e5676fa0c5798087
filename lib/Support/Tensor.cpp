#include "qat/Support/Tensor.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/Support/ErrorHandling.h"

#include <cmath>
#include <cstdlib>

using namespace mlir;
using namespace mlir::qat;

namespace {
struct ScalarInfo {
  StringLiteral name;
  uint8_t bytes;
};
} // namespace

static constexpr ScalarInfo kScalarInfos[] = {
    {"bool", 1},   {"int8", 1},    {"int16", 2},    {"int32", 4},
    {"int64", 8},  {"uint8", 1},   {"uint16", 2},   {"uint32", 4},
    {"uint64", 8}, {"float16", 2}, {"bfloat16", 2}, {"float32", 4},
    {"float64", 8}};

size_t qat::getByteSize(ScalarType type) {
  return kScalarInfos[size_t(type)].bytes;
}

bool qat::isFloat(ScalarType type) { return type >= ScalarType::F16; }

StringRef qat::getName(ScalarType type) {
  return kScalarInfos[size_t(type)].name;
}

Type qat::getElementType(MLIRContext *context, ScalarType type) {
  switch (type) {
  case ScalarType::Bool:
    return IntegerType::get(context, 1);
  case ScalarType::F16:
    return Float16Type::get(context);
  case ScalarType::BF16:
    return BFloat16Type::get(context);
  case ScalarType::F32:
    return Float32Type::get(context);
  case ScalarType::F64:
    return Float64Type::get(context);
  default:
    return IntegerType::get(context, getByteSize(type) * 8,
                            type >= ScalarType::U8 ? IntegerType::Unsigned
                                                   : IntegerType::Signless);
  }
}

static std::optional<ScalarType> getIntegerType(unsigned width, bool isSigned) {
  if (width < 8 || width > 64 || !llvm::isPowerOf2_32(width))
    return std::nullopt;
  ScalarType narrowest = isSigned ? ScalarType::I8 : ScalarType::U8;
  return ScalarType(unsigned(narrowest) + llvm::Log2_32(width / 8));
}

std::optional<ScalarType> qat::getScalarType(Type elementType) {
  if (auto quantized = dyn_cast<quant::QuantizedType>(elementType))
    return getIntegerType(quantized.getStorageTypeIntegralWidth(),
                          quantized.isSigned());
  if (elementType.isInteger(1))
    return ScalarType::Bool;
  if (auto integer = dyn_cast<IntegerType>(elementType))
    return getIntegerType(integer.getWidth(), !integer.isUnsigned());
  if (elementType.isF16())
    return ScalarType::F16;
  if (elementType.isBF16())
    return ScalarType::BF16;
  if (elementType.isF32())
    return ScalarType::F32;
  if (elementType.isF64())
    return ScalarType::F64;
  return std::nullopt;
}

static std::shared_ptr<char> allocateZeros(size_t bytes) {
  // calloc leaves large blocks untouched until they are written.
  void *block = std::calloc(bytes + Tensor::kAlignment, 1);
  if (!block)
    llvm::report_bad_alloc_error("out of memory for a tensor");
  auto address = llvm::alignAddr(block, llvm::Align(Tensor::kAlignment));
  return {reinterpret_cast<char *>(address),
          [block](char *) { std::free(block); }};
}

Tensor::Tensor(ScalarType type, ArrayRef<int64_t> shape)
    : Tensor(type, shape,
             allocateZeros(llvm::product_of(shape) * getByteSize(type))) {}

Tensor::Tensor(ScalarType type, ArrayRef<int64_t> shape,
               std::shared_ptr<char> data)
    : type(type), shape(shape), count(llvm::product_of(shape)),
      storage(std::move(data)) {}

Tensor Tensor::fromFloats(ArrayRef<int64_t> shape, ArrayRef<float> values,
                          ScalarType type) {
  Tensor tensor(type, shape);
  assert(size_t(tensor.size()) == values.size() && "wrong number of values");
  if (type == ScalarType::F32)
    llvm::copy(values, tensor.getMutableValues<float>().begin());
  else
    for (auto [index, value] : llvm::enumerate(values))
      tensor.setFloat(index, value);
  return tensor;
}

Tensor Tensor::fromInts(ArrayRef<int64_t> shape, ArrayRef<int64_t> values,
                        ScalarType type) {
  Tensor tensor(type, shape);
  assert(size_t(tensor.size()) == values.size() && "wrong number of values");
  for (auto [index, value] : llvm::enumerate(values))
    tensor.setInt(index, value);
  return tensor;
}

RankedTensorType Tensor::getTensorType(MLIRContext *context) const {
  return RankedTensorType::get(shape, getElementType(context, type));
}

static const llvm::fltSemantics &getHalfSemantics(ScalarType type) {
  return type == ScalarType::F16 ? APFloat::IEEEhalf() : APFloat::BFloat();
}

double Tensor::getFloat(int64_t index) const {
  switch (type) {
  case ScalarType::F32:
    return getValues<float>()[index];
  case ScalarType::F64:
    return getValues<double>()[index];
  case ScalarType::F16:
  case ScalarType::BF16:
    return APFloat(getHalfSemantics(type),
                   APInt(16, getValues<uint16_t>()[index]))
        .convertToDouble();
  case ScalarType::U64:
    return double(getValues<uint64_t>()[index]);
  default:
    return double(getInt(index));
  }
}

/// Truncates, without the undefined behaviour of a bare conversion.
static int64_t truncateToInt(double value) {
  return std::abs(value) < 0x1p63 ? int64_t(value) : INT64_MIN;
}

int64_t Tensor::getInt(int64_t index) const {
  switch (type) {
  case ScalarType::Bool:
    return getValues<uint8_t>()[index] != 0;
  case ScalarType::I8:
    return getValues<int8_t>()[index];
  case ScalarType::I16:
    return getValues<int16_t>()[index];
  case ScalarType::I32:
    return getValues<int32_t>()[index];
  case ScalarType::I64:
  case ScalarType::U64:
    return getValues<int64_t>()[index];
  case ScalarType::U8:
    return getValues<uint8_t>()[index];
  case ScalarType::U16:
    return getValues<uint16_t>()[index];
  case ScalarType::U32:
    return getValues<uint32_t>()[index];
  default:
    return truncateToInt(getFloat(index));
  }
}

void Tensor::setFloat(int64_t index, double value) {
  if (type == ScalarType::F32) {
    getMutableValues<float>()[index] = float(value);
  } else if (type == ScalarType::F64) {
    getMutableValues<double>()[index] = value;
  } else if (isFloat(type)) {
    APFloat half(value);
    bool losesInfo = false;
    half.convert(getHalfSemantics(type), APFloat::rmNearestTiesToEven,
                 &losesInfo);
    getMutableValues<uint16_t>()[index] = half.bitcastToAPInt().getZExtValue();
  } else {
    setInt(index, type == ScalarType::Bool ? value != 0 : truncateToInt(value));
  }
}

void Tensor::setInt(int64_t index, int64_t value) {
  if (isFloat(type))
    return setFloat(index, double(value));
  switch (getByteSize(type)) {
  case 1:
    getMutableValues<uint8_t>()[index] =
        type == ScalarType::Bool ? value != 0 : value;
    return;
  case 2:
    getMutableValues<uint16_t>()[index] = value;
    return;
  case 4:
    getMutableValues<uint32_t>()[index] = value;
    return;
  default:
    getMutableValues<int64_t>()[index] = value;
  }
}

SmallVector<int64_t> Tensor::toInts() const {
  SmallVector<int64_t> values(count);
  for (int64_t index = 0; index < count; ++index)
    values[index] = getInt(index);
  return values;
}

Tensor Tensor::reshape(ArrayRef<int64_t> newShape) const {
  assert(llvm::product_of(newShape) == count && "wrong number of elements");
  Tensor result = *this;
  result.shape.assign(newShape.begin(), newShape.end());
  return result;
}

Tensor Tensor::sliceRows(int64_t first, int64_t rows) const {
  assert(first + rows <= shape.front() && "rows out of range");
  int64_t rowSize = llvm::product_of(getShape().drop_front());
  Tensor result = *this;
  result.shape.front() = rows;
  result.count = rows * rowSize;
  result.storage = {storage,
                    storage.get() + first * rowSize * getByteSize(type)};
  return result;
}

Tensor Tensor::gatherRows(int64_t rows,
                          llvm::function_ref<int64_t(int64_t)> source) const {
  auto gatheredShape = shape;
  gatheredShape.front() = rows;
  Tensor result(type, gatheredShape);
  for (int64_t row = 0; row < rows; ++row)
    llvm::copy(sliceRows(source(row), 1).getBytes(),
               result.sliceRows(row, 1).getMutableBytes().begin());
  return result;
}
