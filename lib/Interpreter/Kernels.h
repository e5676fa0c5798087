// The typed ops as loops over tensors whose shapes are known to fit.

#ifndef QAT_LIB_INTERPRETER_KERNELS_H
#define QAT_LIB_INTERPRETER_KERNELS_H

#include "qat/Dialect/Dialect.h"
#include "qat/Dialect/Shapes.h"

namespace mlir::qat::kernels {

using Shape = ArrayRef<int64_t>;

// Pointwise. The operands of one call have the same shape.

Tensor convert(const Tensor &input, ScalarType type);
Tensor bitcast(const Tensor &input, ScalarType type);
Tensor unary(UnaryKind kind, const Tensor &input);
Tensor binary(BinaryKind kind, const Tensor &lhs, const Tensor &rhs);
Tensor compare(Predicate kind, const Tensor &lhs, const Tensor &rhs);
Tensor select(const Tensor &condition, const Tensor &onTrue,
              const Tensor &onFalse);
Tensor fma(const Tensor &a, const Tensor &b, const Tensor &c);

// Data movement.

Tensor broadcast(const Tensor &input, Shape shape);
Tensor transpose(const Tensor &input, ArrayRef<int64_t> permutation);
Tensor slice(const Tensor &input, ArrayRef<int64_t> begin,
             ArrayRef<int64_t> steps, Shape shape);
Tensor concat(ArrayRef<Tensor> inputs, int64_t axis, Shape shape);
Tensor pad(const Tensor &input, const Tensor &value, ArrayRef<int64_t> low,
           ArrayRef<int64_t> interior, Shape shape);
Tensor gather(const Tensor &input, const Tensor &indices, int64_t axis,
              Shape shape);

// Many elements to one. Each result has the type of the first operand; floats
// are summed as `f64` and rounded at the end.

/// Reduces each row of a matrix.
Tensor reduceRows(ReduceKind kind, const Tensor &matrix);
Tensor argReduceRows(ReduceKind kind, const Tensor &matrix);
/// Takes an HWIO filter, in groups if it has fewer channels than the image.
Tensor convolve(const Tensor &image, const Tensor &filter,
                const Window &window);
/// The operands have the same leading sizes.
Tensor matmul(const Tensor &lhs, const Tensor &rhs, Shape shape);
Tensor pool(PoolKind kind, const Tensor &image, const Window &window);

// A matrix of levels, with a row of scales for each block of its rows.

Tensor scaleBlocks(const Tensor &levels, const Tensor &scales,
                   int64_t blockSize);
/// `lhs` is a matrix of floats, or of integers of the type of `levels`.
Tensor blockMatmul(const Tensor &lhs, const Tensor &levels,
                   const Tensor &scales, int64_t blockSize);

template <typename T>
constexpr ScalarType kScalarTypeOf =
    std::is_same_v<T, float>     ? ScalarType::F32
    : std::is_same_v<T, double>  ? ScalarType::F64
    : std::is_same_v<T, int64_t> ? ScalarType::I64
                                 : ScalarType::U64;

/// Calls `compute` with a zero of the C++ type in which `type` is computed:
/// `float`, `double`, `int64_t` or `uint64_t`. It holds every value of `type`.
template <typename Compute>
Tensor withWorkType(ScalarType type, Compute compute) {
  if (type == ScalarType::F64)
    return compute(double(0));
  if (isFloat(type))
    return compute(float(0));
  return type == ScalarType::U64 ? compute(uint64_t(0)) : compute(int64_t(0));
}

/// A tensor's values as `T`s.
template <typename T>
class Values {
public:
  explicit Values(const Tensor &tensor)
      : owner(convert(tensor, kScalarTypeOf<T>)),
        data(owner.getValues<T>().data()) {}
  const T &operator[](int64_t index) const { return data[index]; }

private:
  Tensor owner;
  const T *data;
};

} // namespace mlir::qat::kernels

#endif // QAT_LIB_INTERPRETER_KERNELS_H
