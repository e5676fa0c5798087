#include "Kernels.h"

#include <cmath>
#include <cstring>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::kernels;

/// A tensor of `type`, stored as `T`, whose elements are `element(index)`.
template <typename T, typename Element>
static Tensor generate(ScalarType type, Shape shape, Element element) {
  Tensor result(type, shape);
  T *values = result.getMutableValues<T>().data();
  for (int64_t index = 0, count = result.size(); index < count; ++index)
    values[index] = element(index);
  return result;
}

template <typename T, typename Element>
static Tensor generateLike(const Tensor &model, Element element) {
  return convert(generate<T>(kScalarTypeOf<T>, model.getShape(), element),
                 model.getType());
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static bool isHalf(ScalarType type) {
  return type == ScalarType::F16 || type == ScalarType::BF16;
}

/// Calls `compute` with a zero of the C++ type that stores `type`.
template <typename Compute>
static Tensor withStorageType(ScalarType type, Compute compute) {
  switch (type) {
  case ScalarType::I8:
    return compute(int8_t(0));
  case ScalarType::I16:
    return compute(int16_t(0));
  case ScalarType::I32:
    return compute(int32_t(0));
  case ScalarType::Bool:
  case ScalarType::U8:
    return compute(uint8_t(0));
  case ScalarType::U16:
    return compute(uint16_t(0));
  case ScalarType::U32:
    return compute(uint32_t(0));
  default:
    return withWorkType(type, compute);
  }
}

template <typename To, typename From>
static To convertValue(From value) {
  // C++ leaves a float that does not fit undefined.
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (value >= From(0x1p63) && value < From(0x1p64))
      return To(uint64_t(value));
    return std::abs(value) < From(0x1p63) ? To(int64_t(value)) : 0;
  }
  return To(value);
}

/// Converts exactly to the work type.
static Tensor widen(const Tensor &input) {
  if (isHalf(input.getType()))
    return generate<float>(ScalarType::F32, input.getShape(),
                           [&](int64_t i) { return input.getFloat(i); });
  if (isFloat(input.getType()) || getByteSize(input.getType()) == 8)
    return input;
  return withStorageType(input.getType(), [&]<typename T>(T) {
    const T *values = input.getValues<T>().data();
    return generate<int64_t>(ScalarType::I64, input.getShape(),
                             [&](int64_t i) { return values[i]; });
  });
}

Tensor kernels::convert(const Tensor &input, ScalarType type) {
  if (input.getType() == type)
    return input;
  Tensor wide = widen(input);
  if (wide.getType() == type)
    return wide;
  if (isHalf(type)) {
    Tensor result(type, wide.getShape());
    for (int64_t index = 0; index < wide.size(); ++index)
      result.setFloat(index, wide.getFloat(index));
    return result;
  }
  return withWorkType(wide.getType(), [&]<typename From>(From) {
    const From *values = wide.getValues<From>().data();
    if (type == ScalarType::Bool)
      return generate<uint8_t>(type, wide.getShape(),
                               [&](int64_t i) { return values[i] != 0; });
    return withStorageType(type, [&]<typename To>(To) {
      return generate<To>(type, wide.getShape(), [&](int64_t i) {
        return convertValue<To>(values[i]);
      });
    });
  });
}

//===----------------------------------------------------------------------===//
// Functions of values
//===----------------------------------------------------------------------===//

template <std::floating_point T>
static T apply(UnaryKind kind, T x) {
  switch (kind) {
  case UnaryKind::Abs:
    return std::abs(x);
  case UnaryKind::Neg:
    return -x;
  case UnaryKind::Sign:
    return x > 0 ? 1 : x < 0 ? -1 : x;
  case UnaryKind::Floor:
    return std::floor(x);
  case UnaryKind::Ceil:
    return std::ceil(x);
  case UnaryKind::Trunc:
    return std::trunc(x);
  case UnaryKind::RoundEven:
    return std::nearbyint(x);
  case UnaryKind::RoundAway:
    return std::round(x);
  case UnaryKind::Sqrt:
    return std::sqrt(x);
  case UnaryKind::Rsqrt:
    return 1 / std::sqrt(x);
  case UnaryKind::Exp:
    return std::exp(x);
  case UnaryKind::Log:
    return std::log(x);
  case UnaryKind::Tanh:
    return std::tanh(x);
  case UnaryKind::Sigmoid:
    return 1 / (1 + std::exp(-x));
  case UnaryKind::Erf:
    return std::erf(x);
  case UnaryKind::Sin:
    return std::sin(x);
  case UnaryKind::Cos:
    return std::cos(x);
  case UnaryKind::LogicalNot:
    break;
  }
  llvm_unreachable("not defined on floats");
}

template <std::integral T>
static T apply(UnaryKind kind, T x) {
  switch (kind) {
  case UnaryKind::Abs:
    return x > 0 ? x : T(-uint64_t(x));
  case UnaryKind::Neg:
    return T(-uint64_t(x));
  case UnaryKind::Sign:
    return x > 0 ? 1 : x == 0 ? 0 : T(-1);
  case UnaryKind::LogicalNot:
    return !x;
  default:
    llvm_unreachable("not defined on integers");
  }
}

template <std::floating_point T>
static T apply(BinaryKind kind, T x, T y) {
  switch (kind) {
  case BinaryKind::Add:
    return x + y;
  case BinaryKind::Sub:
    return x - y;
  case BinaryKind::Mul:
    return x * y;
  case BinaryKind::Div:
    return x / y;
  case BinaryKind::FloorDiv:
    return std::floor(x / y);
  case BinaryKind::FloorMod: {
    T rest = std::fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
  }
  case BinaryKind::Min:
    return std::min(x, y);
  case BinaryKind::Max:
    return std::max(x, y);
  case BinaryKind::Pow:
    return std::pow(x, y);
  default:
    llvm_unreachable("not defined on floats");
  }
}

template <std::integral T>
static T divide(T x, T y, bool roundDown) {
  if (y == 0)
    return 0;
  if constexpr (std::is_signed_v<T>) {
    if (y == -1)
      return T(-uint64_t(x));
    if (roundDown && x % y != 0 && (x < 0) != (y < 0))
      return x / y - 1;
  }
  return x / y;
}

template <std::integral T>
static T apply(BinaryKind kind, T x, T y) {
  switch (kind) {
  case BinaryKind::Add:
    return T(uint64_t(x) + uint64_t(y));
  case BinaryKind::Sub:
    return T(uint64_t(x) - uint64_t(y));
  case BinaryKind::Mul:
    return T(uint64_t(x) * uint64_t(y));
  case BinaryKind::Div:
  case BinaryKind::FloorDiv:
    return divide(x, y, kind == BinaryKind::FloorDiv);
  case BinaryKind::FloorMod:
    return y == 0 ? 0 : T(x - uint64_t(divide(x, y, true)) * uint64_t(y));
  case BinaryKind::Min:
    return std::min(x, y);
  case BinaryKind::Max:
    return std::max(x, y);
  case BinaryKind::LogicalAnd:
    return x && y;
  case BinaryKind::LogicalOr:
    return x || y;
  case BinaryKind::BitwiseAnd:
    return x & y;
  default:
    llvm_unreachable("not defined on integers");
  }
}

template <typename T>
static bool holds(Predicate kind, T x, T y) {
  switch (kind) {
  case Predicate::Eq:
    return x == y;
  case Predicate::Ne:
    return x != y;
  case Predicate::Lt:
    return x < y;
  case Predicate::Le:
    return x <= y;
  case Predicate::Gt:
    return x > y;
  case Predicate::Ge:
    return x >= y;
  }
  llvm_unreachable("unknown predicate");
}

//===----------------------------------------------------------------------===//
// Functions of tensors
//===----------------------------------------------------------------------===//

Tensor kernels::bitcast(const Tensor &input, ScalarType type) {
  Tensor result(type, input.getShape());
  llvm::copy(input.getBytes(), result.getMutableBytes().begin());
  return result;
}

Tensor kernels::unary(UnaryKind kind, const Tensor &input) {
  return withWorkType(input.getType(), [&]<typename T>(T) {
    Values<T> x(input);
    return generateLike<T>(input, [&](int64_t i) { return apply(kind, x[i]); });
  });
}

Tensor kernels::binary(BinaryKind kind, const Tensor &lhs, const Tensor &rhs) {
  return withWorkType(lhs.getType(), [&]<typename T>(T) {
    Values<T> x(lhs), y(rhs);
    return generateLike<T>(lhs,
                           [&](int64_t i) { return apply(kind, x[i], y[i]); });
  });
}

Tensor kernels::compare(Predicate kind, const Tensor &lhs, const Tensor &rhs) {
  return withWorkType(lhs.getType(), [&]<typename T>(T) {
    Values<T> x(lhs), y(rhs);
    return generate<uint8_t>(ScalarType::Bool, lhs.getShape(), [&](int64_t i) {
      return holds(kind, x[i], y[i]);
    });
  });
}

Tensor kernels::select(const Tensor &condition, const Tensor &onTrue,
                       const Tensor &onFalse) {
  Tensor result(onTrue.getType(), onTrue.getShape());
  size_t width = getByteSize(result.getType());
  char *to = result.getMutableBytes().data();
  const char *from[] = {onFalse.getBytes().data(), onTrue.getBytes().data()};
  for (auto [index, flag] : llvm::enumerate(condition.getValues<uint8_t>()))
    std::memcpy(to + index * width, from[flag != 0] + index * width, width);
  return result;
}

template <typename T>
static Tensor multiplyAdd(const Tensor &a, const Tensor &b, const Tensor &c) {
  Values<T> x(a), y(b), z(c);
  return generateLike<T>(a,
                         [&](int64_t i) { return std::fma(x[i], y[i], z[i]); });
}

Tensor kernels::fma(const Tensor &a, const Tensor &b, const Tensor &c) {
  return a.getType() == ScalarType::F32 ? multiplyAdd<float>(a, b, c)
                                        : multiplyAdd<double>(a, b, c);
}
