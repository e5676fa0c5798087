// The vocabulary that kernels are written in: index arithmetic, loops, and
// vectors that degrade to scalars when they have one lane.

#ifndef QAT_LIB_CODEGEN_EMIT_EMITTER_H
#define QAT_LIB_CODEGEN_EMIT_EMITTER_H

#include "Targets/InstructionSet.h"
#include "qat/Codegen/TargetInfo.h"
#include "qat/Support/Tensor.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qat {

class Emitter;

/// Of a cache.
constexpr int64_t kLineBytes = 64;

/// A size or an offset: a constant times some `index` values. Products emit
/// nothing until they are used, so dynamic strides can be compared.
class Index {
public:
  Index(int64_t constant = 0) : coefficient(constant) {}
  Index(Emitter &emitter, Value value);

  bool isStatic() const { return factors.empty(); }
  int64_t getStatic() const {
    assert(isStatic() && "dynamic index");
    return coefficient;
  }
  /// True only if the two are known to be equal.
  bool operator==(const Index &other) const {
    return coefficient == other.coefficient &&
           std::ranges::is_permutation(factors, other.factors);
  }

  Index operator+(const Index &other) const;
  Index operator-(const Index &other) const { return *this + other * -1; }
  Index operator*(const Index &other) const;
  /// Division and remainder are for non-negative values.
  Index operator/(const Index &other) const;
  Index operator%(const Index &other) const;
  Index ceilDiv(const Index &other) const {
    return (*this + other - 1) / other;
  }
  Index min(const Index &other) const;
  Index max(const Index &other) const;

private:
  friend class Emitter;
  template <typename OpT>
  Index emit(const Index &other) const;

  int64_t coefficient = 1;
  SmallVector<Value, 2> factors;
  Emitter *emitter = nullptr;
};

Index getProduct(ArrayRef<Index> factors);

/// The width of a vector, and how many of its leading lanes hold data.
struct Lanes {
  Lanes(int64_t width) : width(width), active(width) {}
  Lanes(int64_t width, Index active)
      : width(width), active(std::move(active)) {}

  bool isFull() const { return active == width; }

  int64_t width;
  Index active;
};

/// A flat memref.
struct Buffer {
  /// How many bytes past the end of a padded buffer may be read.
  static int64_t getPadding(const TargetInfo &target) {
    return target.hasLittleMemory ? std::max<int64_t>(8, 4 * target.vectorBytes)
                                  : 256;
  }

  Value memref;
  bool padded = false;

  Type getElementType() const { return getElementTypeOrSelf(memref); }
  int64_t getElementBytes() const {
    return getElementType().getIntOrFloatBitWidth() / 8;
  }
};

/// The signless type that holds an element in memory. Halves are their bits.
Type getStorageType(MLIRContext *context, ScalarType type);
/// The scalar type of a tensor's elements.
ScalarType getScalarTypeOf(Value tensor);
/// Whether integers of this type extend with zeros.
bool isUnsigned(ScalarType type);

int64_t getLaneCount(Value value);

class Emitter : public ImplicitLocOpBuilder {
public:
  Emitter(Location loc, const TargetInfo &target)
      : ImplicitLocOpBuilder(loc, loc.getContext()), target(target),
        instructions(*target.instructions) {}

  const TargetInfo &target;
  const InstructionSet &instructions;

  template <typename OpT, typename... Args>
  Value emit(Args &&...args) {
    return OpT::create(*this, std::forward<Args>(args)...)->getResult(0);
  }
  Value callIntrinsic(const Twine &name, Type resultType, ValueRange operands);

  // Indices and control flow.

  Value materialize(const Index &index);
  /// A signed integer as an `index`. With 32 bits it saturates, at a number
  /// that no size reaches and that can still be added to one.
  Index toIndex(Value integer);
  Value compare(arith::CmpIPredicate predicate, const Index &lhs,
                const Index &rhs);
  /// Whether `0 <= index < size`.
  Value isWithin(const Index &index, const Index &size);
  Value isAtLeast(const Index &index, const Index &bound) {
    return compare(arith::CmpIPredicate::sge, index, bound);
  }
  /// Folds where a condition is constant.
  Value both(Value lhs, Value rhs) {
    return createOrFold<arith::AndIOp>(lhs, rhs);
  }
  Index select(Value condition, const Index &onTrue, const Index &onFalse);
  /// The row-major coordinates of a position.
  SmallVector<Index> delinearize(Index position, ArrayRef<Index> sizes);

  using Values = SmallVector<Value>;
  /// An `affine.for`, unless the bounds are not affine or allow one trip only.
  Values loop(const Index &begin, const Index &end, int64_t step,
              ValueRange initial, function_ref<Values(Index, ValueRange)> body);
  void loop(const Index &begin, const Index &end, int64_t step,
            function_ref<void(Index)> body);
  /// Covers `[begin, begin + count)` with full vectors and one partial vector.
  Values vectorLoop(const Index &begin, const Index &count, int64_t width,
                    ValueRange initial,
                    function_ref<Values(Index, Lanes, ValueRange)> body);
  void vectorLoop(const Index &begin, const Index &count, int64_t width,
                  function_ref<void(Index, Lanes)> body);
  void branch(Value condition, function_ref<void()> onTrue,
              function_ref<void()> onFalse = nullptr);
  /// Gives the values of the side that is taken.
  Values choose(Value condition, TypeRange types, function_ref<Values()> onTrue,
                function_ref<Values()> onFalse);

  // Vectors.

  Type getVectorType(Type element, int64_t lanes);
  /// `like`'s lanes, of another element type.
  Type getTypeLike(Value like, Type element);
  /// Constants of a scalar or vector type.
  Value getInt(Type type, int64_t value);
  Value getFloat(Type type, double value);
  Value splat(Value scalar, int64_t lanes);
  /// Lane `i` of the result is lane `pick(i)` of `first` followed by `second`.
  Value shuffle(Value first, Value second, int64_t lanes,
                function_ref<int64_t(int64_t)> pick);
  /// `lanes` lanes from `first`; those past the end are undefined.
  Value slice(Value vector, int64_t first, int64_t lanes);
  /// Gives each undefined lane some value. LLVM deletes code that takes such a
  /// lane for an address or a divisor.
  Value settle(Value vector);
  /// Joins vectors of one type.
  Value concat(ArrayRef<Value> vectors);
  Value bitcast(Value vector, Type element);
  /// True in the active lanes.
  Value getMask(const Lanes &lanes);
  /// Extends or truncates integers.
  Value resize(Value integers, unsigned bits, bool isUnsigned);

  // Memory.

  /// Inactive lanes hold unspecified values.
  Value load(const Buffer &buffer, const Index &offset, const Lanes &lanes,
             const Index &stride = 1);
  void store(Value value, const Buffer &buffer, const Index &offset,
             const Lanes &lanes, const Index &stride = 1);
  /// Asks for the cache lines a fixed distance past `count` elements.
  void prefetchAhead(const Buffer &buffer, const Index &offset, int64_t count);
  /// Stores past the caches, at an address that is a multiple of the size of a
  /// register. Other threads see the data after `emitStreamFence`.
  void stream(Value vector, const Buffer &buffer, const Index &offset);
  Index getAddress(const Buffer &buffer, const Index &offset);
  /// Stack memory, aligned and padded. Call it outside loops.
  Buffer allocateScratch(Type element, int64_t count);
  /// The elements of `buffer` from `offset` on. Unlike offsets into different
  /// buffers, such windows can be selected between.
  Buffer getWindow(const Buffer &buffer, const Index &offset);
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_EMITTER_H
