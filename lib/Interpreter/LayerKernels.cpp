// Reductions, pools, convolutions and matrix products.

#include "Kernels.h"

#include <limits>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::kernels;

/// Floats are summed with room to spare, and integers wrap.
template <typename T>
using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

/// The value that a `min`, or else a `max`, of `type` starts from.
template <typename T>
static T getExtremeStart(ScalarType type, bool isMin) {
  if constexpr (std::is_floating_point_v<T>)
    return std::numeric_limits<T>::infinity() * (isMin ? 1 : -1);
  int64_t bits = type == ScalarType::Bool ? 1 : int64_t(getByteSize(type)) * 8;
  if (type == ScalarType::Bool || type >= ScalarType::U8)
    return T(isMin ? llvm::maxUIntN(bits) : 0);
  return T(isMin ? llvm::maxIntN(bits) : llvm::minIntN(bits));
}

template <typename T>
static T reduce(ReduceKind kind, ScalarType type, ArrayRef<T> values) {
  if (kind == ReduceKind::Min || kind == ReduceKind::Max) {
    T best = getExtremeStart<T>(type, kind == ReduceKind::Min);
    for (T value : values)
      best = kind == ReduceKind::Min ? std::min(best, value)
                                     : std::max(best, value);
    return best;
  }
  Sum<T> total = kind == ReduceKind::Prod;
  for (T value : values)
    total = kind == ReduceKind::Prod ? total * Sum<T>(value)
                                     : total + Sum<T>(value);
  if (kind != ReduceKind::Mean)
    return T(total);
  if constexpr (std::is_integral_v<T>)
    return values.empty() ? 0 : T(total) / T(values.size());
  else
    return T(total / double(values.size()));
}

Tensor kernels::reduceRows(ReduceKind kind, const Tensor &matrix) {
  int64_t rows = matrix.getShape()[0], columns = matrix.getShape()[1];
  return withWorkType(matrix.getType(), [&]<typename T>(T) {
    Values<T> values(matrix);
    Tensor result(kScalarTypeOf<T>, rows);
    for (int64_t row = 0; row < rows; ++row)
      result.getMutableValues<T>()[row] = reduce(
          kind, matrix.getType(), ArrayRef(&values[row * columns], columns));
    return convert(result, matrix.getType());
  });
}

Tensor kernels::argReduceRows(ReduceKind kind, const Tensor &matrix) {
  int64_t rows = matrix.getShape()[0], columns = matrix.getShape()[1];
  return withWorkType(matrix.getType(), [&]<typename T>(T) {
    Values<T> values(matrix);
    Tensor result(ScalarType::I64, rows);
    for (int64_t row = 0; row < rows; ++row) {
      T best = getExtremeStart<T>(matrix.getType(), kind == ReduceKind::Min);
      for (int64_t column = 0; column < columns; ++column) {
        T value = values[row * columns + column];
        if (kind == ReduceKind::Min ? value < best : value > best) {
          best = value;
          result.getMutableValues<int64_t>()[row] = column;
        }
      }
    }
    return result;
  });
}

/// Calls `visit(pixel, tap)` for the taps that lie inside the image, of the
/// window of output pixel `output`. All three count in row-major order.
template <typename Visit>
static void forEachTap(const Window &window, int64_t output, Visit visit) {
  const auto &[rows, columns] = window;
  int64_t outputX = output % columns.getOutput();
  int64_t outputY = output / columns.getOutput() % rows.getOutput();
  int64_t image = output / columns.getOutput() / rows.getOutput();
  for (int64_t tapY = 0; tapY < rows.taps; ++tapY) {
    int64_t y = outputY * rows.stride + tapY * rows.dilation - rows.padBefore;
    if (y < 0 || y >= rows.input)
      continue;
    for (int64_t tapX = 0; tapX < columns.taps; ++tapX) {
      int64_t x = outputX * columns.stride + tapX * columns.dilation -
                  columns.padBefore;
      if (x >= 0 && x < columns.input)
        visit((image * rows.input + y) * columns.input + x,
              tapY * columns.taps + tapX);
    }
  }
}

static SmallVector<int64_t>
getOutputShape(const Tensor &image, const Window &window, int64_t channels) {
  return {image.getShape()[0], window[0].getOutput(), window[1].getOutput(),
          channels};
}

Tensor kernels::pool(PoolKind kind, const Tensor &image, const Window &window) {
  int64_t channels = image.getShape()[3];
  ReduceKind reduction =
      kind == PoolKind::Max ? ReduceKind::Max : ReduceKind::Mean;
  return withWorkType(image.getType(), [&]<typename T>(T) {
    Values<T> values(image);
    Tensor result(kScalarTypeOf<T>, getOutputShape(image, window, channels));
    SmallVector<T> inside;
    for (int64_t index = 0; index < result.size(); ++index) {
      inside.clear();
      forEachTap(window, index / channels, [&](int64_t pixel, int64_t) {
        inside.push_back(values[pixel * channels + index % channels]);
      });
      // An average rounds after each addition, which decides ties after it.
      T &out = result.getMutableValues<T>()[index];
      if constexpr (std::is_floating_point_v<T>)
        if (kind == PoolKind::Average) {
          out = llvm::sum_of(inside) / T(inside.size());
          continue;
        }
      out = reduce<T>(reduction, image.getType(), inside);
    }
    return convert(result, image.getType());
  });
}

/// Adds `vector` times `matrix`, whose rows lie `rowStride` apart, to `sums`.
template <typename T>
static void addProduct(const T *vector, const T *matrix, int64_t rows,
                       int64_t columns, int64_t rowStride, Sum<T> *sums) {
  for (int64_t row = 0; row < rows; ++row, matrix += rowStride) {
    auto factor = Sum<T>(vector[row]);
    for (int64_t column = 0; column < columns; ++column)
      sums[column] += factor * Sum<T>(matrix[column]);
  }
}

Tensor kernels::convolve(const Tensor &image, const Tensor &filter,
                         const Window &window) {
  int64_t inputs = image.getShape()[3], outputs = filter.getShape()[3];
  int64_t groupInputs = filter.getShape()[2], groups = inputs / groupInputs;
  int64_t groupOutputs = outputs / groups;
  return withWorkType(image.getType(), [&]<typename T>(T) {
    Values<T> data(image), weights(filter);
    Tensor result(kScalarTypeOf<Sum<T>>,
                  getOutputShape(image, window, outputs));
    Sum<T> *sums = result.getMutableValues<Sum<T>>().data();
    for (int64_t output = 0; output < result.size() / outputs; ++output)
      forEachTap(window, output, [&](int64_t pixel, int64_t tap) {
        for (int64_t group = 0; group < groups; ++group)
          addProduct(
              &data[pixel * inputs + group * groupInputs],
              &weights[tap * groupInputs * outputs + group * groupOutputs],
              groupInputs, groupOutputs, outputs,
              &sums[output * outputs + group * groupOutputs]);
      });
    return convert(result, image.getType());
  });
}

Tensor kernels::matmul(const Tensor &lhs, const Tensor &rhs, Shape shape) {
  int64_t rows = shape.end()[-2], columns = shape.back();
  int64_t depth = lhs.getShape().back();
  return withWorkType(lhs.getType(), [&]<typename T>(T) {
    Values<T> left(lhs), right(rhs);
    Tensor result(kScalarTypeOf<Sum<T>>, shape);
    Sum<T> *sums = result.getMutableValues<Sum<T>>().data();
    for (int64_t row = 0; row * columns < result.size(); ++row)
      addProduct(&left[row * depth], &right[row / rows * depth * columns],
                 depth, columns, columns, &sums[row * columns]);
    return convert(result, lhs.getType());
  });
}
