// Creates typed ops from operands that come from a file and may be wrong.

#ifndef QAT_LIB_TENSORFLOW_TENSORBUILDER_H
#define QAT_LIB_TENSORFLOW_TENSORBUILDER_H

#include "ConstantFolder.h"

#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/SizeResolver.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::qat {

using Ints = SmallVector<int64_t>;
/// Static and dynamic sizes, in the terms of a `SizeResolver`.
using Sizes = SmallVector<OpFoldResult>;

constexpr int64_t kMaxRank = 32;
constexpr int64_t kMaxElements = int64_t(1) << 36;

/// The first error is kept. From then on every method does nothing and returns
/// null or an empty list, and accepts the same, so a caller checks `failed`
/// only before it looks into a result.
class TensorBuilder {
public:
  explicit TensorBuilder(Block *block);

  template <typename... Args>
  Value fail(const char *format, Args &&...args) {
    return failed() ? Value()
                    : fail(llvm::createStringError(
                          llvm::formatv(format, std::forward<Args>(args)...)));
  }
  /// `cause` is a failure.
  Value fail(llvm::Error cause);
  bool failed() const { return bool(error); }
  llvm::Error takeError() {
    return error ? llvm::Error(std::move(error)) : llvm::Error::success();
  }

  /// Fails unless `condition` holds; returns whether all is well so far.
  template <typename... Args>
  bool require(bool condition, const char *format, Args &&...args) {
    if (!condition)
      fail(format, std::forward<Args>(args)...);
    return !failed();
  }

  /// Creates an op whose result type follows from `args`.
  template <typename OpT, typename... Args>
  Value infer(Args &&...args) {
    return create<OpT>(builder.getNoneType(), std::forward<Args>(args)...);
  }
  template <typename OpT, typename... Args>
  Value create(Args &&...args) {
    if (failed())
      return {};
    return finish(OpT::create(builder, loc, std::forward<Args>(args)...));
  }

  // Constants.
  Value constant(ElementsAttr value);
  Value constant(const Tensor &value);
  Value ints(ArrayRef<int64_t> shape, ArrayRef<int64_t> values,
             ScalarType type = ScalarType::I32);
  /// A scalar with the element type of `like`.
  Value scalar(double value, Value like);
  /// 0 to `count - 1`.
  Value iota(int64_t count, ScalarType type = ScalarType::I32);
  Value iota(OpFoldResult count, ScalarType type = ScalarType::I32);
  /// Whether a table of `elements` may be made at compile time.
  bool reserve(int64_t elements);

  // Pointwise ops.
  Value unary(UnaryKind kind, Value x) { return infer<UnaryOp>(kind, x); }
  Value binary(BinaryKind kind, Value x, Value y) {
    return infer<BinaryOp>(kind, x, y);
  }
  Value add(Value x, Value y) { return binary(BinaryKind::Add, x, y); }
  Value sub(Value x, Value y) { return binary(BinaryKind::Sub, x, y); }
  Value mul(Value x, Value y) { return binary(BinaryKind::Mul, x, y); }
  Value div(Value x, Value y) { return binary(BinaryKind::Div, x, y); }
  Value both(Value x, Value y) { return binary(BinaryKind::LogicalAnd, x, y); }
  Value compare(Predicate kind, Value x, Value y) {
    return infer<CompareOp>(kind, x, y);
  }
  Value select(Value condition, Value x, Value y) {
    return infer<SelectOp>(condition, x, y);
  }
  Value convert(Value x, Type elementType);
  /// Converts `f16` and `bf16` to `f32`, and leaves other types.
  Value widenHalves(Value x);

  // Data movement. Each returns `x` where it would change nothing.
  Value reshape(Value x, ArrayRef<OpFoldResult> shape);
  Value reshape(Value x, ArrayRef<int64_t> shape);
  Value insertAxis(Value x, int64_t axis);
  Value dropAxis(Value x, int64_t axis);
  /// Shapes a vector so that it broadcasts along `axis` of `rank` axes.
  Value alignVector(Value vector, int64_t axis, int64_t rank);
  Value broadcast(Value x, ArrayRef<OpFoldResult> shape);
  Value transpose(Value x, ArrayRef<int64_t> permutation);
  Value slice(Value x, ArrayRef<int64_t> begin, ArrayRef<int64_t> counts,
              ArrayRef<int64_t> strides);
  Value sliceAxis(Value x, int64_t axis, int64_t begin, int64_t count,
                  int64_t stride = 1);
  Value sliceAxis(Value x, int64_t axis, OpFoldResult begin, OpFoldResult count,
                  int64_t stride = 1);
  Value reverse(Value x, int64_t axis);
  Value concat(ArrayRef<Value> parts, int64_t axis);
  Value pad(Value x, Value value, ArrayRef<int64_t> low, ArrayRef<int64_t> high,
            ArrayRef<int64_t> interior = {});
  Value padAxis(Value x, Value value, int64_t axis, OpFoldResult low,
                OpFoldResult high);
  /// `margins` has a low and a high entry for each axis from `first` on.
  Value padAxes(Value x, Value value, ArrayRef<OpFoldResult> margins,
                int64_t first = 0);
  /// Broadcasts those open sizes of `x` that turn out to be 1 to `shape`, which
  /// ends before the last `skipped` axes.
  Value stretch(Value x, ArrayRef<OpFoldResult> shape, int64_t skipped = 0);
  /// Stretches each to the shape that they broadcast to.
  void stretchTogether(MutableArrayRef<Value> operands, int64_t skipped = 0);
  Value gather(Value x, Value indices, int64_t axis) {
    return infer<GatherOp>(x, indices, uint64_t(axis));
  }

  Value reduce(ReduceKind kind, Value x, ArrayRef<int64_t> axes,
               bool keepAxes = false);

  /// Fails now if the condition is constant, and otherwise fails the run.
  void check(Value condition, const Twine &message);
  void checkEqual(OpFoldResult lhs, OpFoldResult rhs, const Twine &message);
  void checkAtLeast(OpFoldResult lhs, OpFoldResult rhs, const Twine &message);

  // Sizes.
  int64_t getRank(Value x) { return x ? getRankedType(x).getRank() : 0; }
  Sizes getSizes(Value x) { return x ? sizes.getSizes(x) : Sizes(); }
  OpFoldResult size(int64_t value) { return sizes.getConstant(value); }
  /// Like `require`, for what static input shapes might bring about.
  bool requireStatic(bool condition, const Twine &message);
  /// The size of an axis that must be static.
  int64_t getStaticSize(Value x, int64_t axis);
  /// Fails on a shape that is negative or too large.
  bool checkShape(ArrayRef<OpFoldResult> shape);
  bool checkType(RankedTensorType type);
  /// An integer tensor of `shape` that holds `elements`.
  Value packSizes(ArrayRef<OpFoldResult> elements, ArrayRef<int64_t> shape,
                  Type elementType);
  /// The elements of a small integer tensor that depends on shapes at most.
  std::optional<Sizes> unpackSizes(Value tensor);
  /// The same for one that may depend on data, whose elements then may have no
  /// bound. It looks through `depth` ops.
  std::optional<Sizes> readSizes(Value tensor, unsigned depth = 32);
  /// A size as a scalar of any type.
  Value toScalar(OpFoldResult size, Type elementType);
  /// The size that two broadcast to, if they do.
  OpFoldResult joinSizes(OpFoldResult lhs, OpFoldResult rhs);
  /// How many of `flags` are true, which is at most `most`.
  OpFoldResult countTrue(Value flags, OpFoldResult most);
  /// The nearest of 0 to `most`.
  OpFoldResult clamp(OpFoldResult value, OpFoldResult most);
  /// `extent`, which fails the run beyond `maxSize` unless it has a bound.
  OpFoldResult bound(OpFoldResult extent);

  /// Has `build` append to a block of a loop or branch. What it checks or makes
  /// there does not count elsewhere.
  void within(Block *block, function_ref<void()> build);

  /// That of the function.
  Block *entry;
  OpBuilder builder;
  Location loc;
  SizeResolver sizes;
  ConstantFolder folder;
  /// What the user has stated of the sizes that depend on data.
  std::optional<int64_t> maxSize;

private:
  Value finish(Operation *op);
  Value foldSplat(Operation *op);
  Value foldSizes(Operation *op);
  std::optional<Sizes> moveSizes(Operation *op, ArrayRef<Sizes> operands);
  static bool canHoldSizes(Type type);
  Sizes deriveSizes(Operation *op,
                    function_ref<std::optional<Sizes>(Value)> getElements);
  OpFoldResult toSize(Value scalar);
  Sizes readScaledSizes(Value tensor, unsigned depth);
  void keepBetween(MutableArrayRef<OpFoldResult> elements, SelectOp choice,
                   unsigned depth);
  bool isInScope(Value value) const;
  bool areEqual(OpFoldResult lhs, OpFoldResult rhs);
  static RankedTensorType resizeAxis(Value x, int64_t axis,
                                     OpFoldResult extent);
  void checkOperandSizes(Operation *op);
  template <typename OpT>
  Value createSized(Value x, ArrayRef<OpFoldResult> shape);

  std::unique_ptr<llvm::ErrorInfoBase> error;
  DenseSet<std::pair<Value, Value>> checkedPairs;
  DenseMap<Attribute, Value> scalars;
  /// By the checks so far.
  llvm::EquivalenceClasses<Value> equalSizes;
  /// What each result of `joinSizes` stands for; its own operands come first.
  llvm::MapVector<Value, SmallVector<Value>> joinedSizes;
  DenseMap<Value, Sizes> sizesRead;
};

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_TENSORBUILDER_H
