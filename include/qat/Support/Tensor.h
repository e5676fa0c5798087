// The one class for tensor data, in memory and in attributes.

#ifndef QAT_SUPPORT_TENSOR_H
#define QAT_SUPPORT_TENSOR_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"

#include <cstdint>
#include <memory>

namespace mlir::qat {

enum class ScalarType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64
};

size_t getByteSize(ScalarType type);
bool isFloat(ScalarType type);
/// NumPy's name, such as `float32`.
StringRef getName(ScalarType type);
Type getElementType(MLIRContext *context, ScalarType type);
/// How a builtin or `!quant` element type is stored, if it is a plain number.
std::optional<ScalarType> getScalarType(Type elementType);

/// A dense row-major tensor with one byte per boolean. Copies share their data,
/// so write only to a tensor that you have just allocated.
class Tensor {
public:
  Tensor() = default;
  /// Allocates zeros, aligned to `kAlignment`.
  Tensor(ScalarType type, ArrayRef<int64_t> shape);
  /// Wraps memory that `data` keeps alive.
  Tensor(ScalarType type, ArrayRef<int64_t> shape, std::shared_ptr<char> data);

  static constexpr size_t kAlignment = 64;

  /// Copies `values`, converting each to `type`.
  static Tensor fromFloats(ArrayRef<int64_t> shape, ArrayRef<float> values,
                           ScalarType type = ScalarType::F32);
  static Tensor fromInts(ArrayRef<int64_t> shape, ArrayRef<int64_t> values,
                         ScalarType type = ScalarType::I32);

  /// Reads a dense or resource attribute of numbers; a splat is expanded. The
  /// result shares a resource's data, and must not outlive the context.
  static FailureOr<Tensor> fromAttr(Attribute attr);
  /// A small or uniform tensor becomes a dense attribute. A large one becomes a
  /// resource, which can be released; attributes live as long as the context.
  ElementsAttr toAttr(MLIRContext *context) const;

  explicit operator bool() const { return storage != nullptr; }
  ScalarType getType() const { return type; }
  ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getRank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const { return count; }
  RankedTensorType getTensorType(MLIRContext *context) const;

  ArrayRef<char> getBytes() const {
    return {storage.get(), count * getByteSize(type)};
  }
  MutableArrayRef<char> getMutableBytes() {
    return {storage.get(), count * getByteSize(type)};
  }

  template <typename T>
  ArrayRef<T> getValues() const {
    assert(sizeof(T) == getByteSize(type) && "wrong element type");
    return {reinterpret_cast<const T *>(storage.get()), size_t(count)};
  }
  template <typename T>
  MutableArrayRef<T> getMutableValues() {
    assert(sizeof(T) == getByteSize(type) && "wrong element type");
    return {reinterpret_cast<T *>(storage.get()), size_t(count)};
  }

  /// Element access that converts from and to any type.
  double getFloat(int64_t index) const;
  int64_t getInt(int64_t index) const;
  void setFloat(int64_t index, double value);
  void setInt(int64_t index, int64_t value);
  SmallVector<int64_t> toInts() const;

  /// The same data under a shape with as many elements.
  Tensor reshape(ArrayRef<int64_t> newShape) const;
  /// `rows` slices of axis 0, from `first`, sharing the data.
  Tensor sliceRows(int64_t first, int64_t rows) const;
  /// A copy of `rows` slices of axis 0, of which the i-th is `source(i)`.
  Tensor gatherRows(int64_t rows,
                    llvm::function_ref<int64_t(int64_t)> source) const;

private:
  ScalarType type = ScalarType::F32;
  SmallVector<int64_t, 4> shape;
  int64_t count = 0;
  std::shared_ptr<char> storage;
  bool borrowed = false;
};

/// A promise by the code in its scope: the resources that `toAttr` makes there,
/// on this thread, reach no caller, and no clone of the IR that holds them is
/// in use after a `ResourceReleaser` has run. MLIR does not count the users of
/// a resource, so only the code that made one can know this.
class PrivateResources {
public:
  PrivateResources();
  PrivateResources(const PrivateResources &) = delete;
  PrivateResources &operator=(const PrivateResources &) = delete;
  ~PrivateResources();

  /// Frees all that was made in this scope and that none of `roots` refers to.
  void releaseAllBut(ArrayRef<Operation *> roots);

private:
  friend class ResourceReleaser;
  friend class Tensor;

  /// The data of each resource's entry in the context.
  DenseMap<void *, std::weak_ptr<char>> owned;
  PrivateResources *outer;
};

/// Frees the data of the resources that `root` referred to when this object was
/// made, and no longer does when `release` is called. It spares all that the
/// innermost `PrivateResources` does not own, and all if there is none.
class ResourceReleaser {
public:
  explicit ResourceReleaser(Operation *root);
  void release();

private:
  Operation *root;
  SmallVector<DenseResourceElementsAttr> before;
};

} // namespace mlir::qat

#endif // QAT_SUPPORT_TENSOR_H
