#include "TensorBuilder.h"

#include "qat/Dialect/Constants.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

TensorBuilder::TensorBuilder(Block *block)
    : entry(block), builder(OpBuilder::atBlockEnd(block)),
      loc(builder.getUnknownLoc()), sizes(block) {}

void TensorBuilder::within(Block *block, function_ref<void()> build) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(block);
  llvm::SaveAndRestore ownPairs(checkedPairs);
  llvm::SaveAndRestore ownScalars(scalars);
  llvm::SaveAndRestore ownSizes(equalSizes);
  build();
}

static LogicalResult inferResultType(Operation *op) {
  auto inferred = dyn_cast<InferTypeOpInterface>(op);
  if (!inferred)
    return success();
  SmallVector<Type, 1> types;
  if (failed(inferred.inferReturnTypes(
          op->getContext(), op->getLoc(), op->getOperands(),
          op->getRawDictionaryAttrs(), op->getPropertiesStorage(),
          op->getRegions(), types)))
    return failure();
  op->getResult(0).setType(types.front());
  return success();
}

/// Diagnostics go to the translator, which passes them to `fail`.
Value TensorBuilder::finish(Operation *op) {
  if (mlir::failed(inferResultType(op)) ||
      !checkType(getRankedType(op->getResult(0))) ||
      mlir::failed(op->getName().verifyInvariants(op))) {
    op->erase();
    return fail("the operands do not suit the op");
  }
  Value folded = foldSplat(op);
  if (!folded)
    folded = foldSizes(op);
  if (folded || failed()) {
    op->erase();
    return folded;
  }
  checkOperandSizes(op);
  folder.classify(op);
  return failed() ? Value() : op->getResult(0);
}

Value TensorBuilder::fail(llvm::Error cause) {
  llvm::handleAllErrors(std::move(cause),
                        [&](std::unique_ptr<llvm::ErrorInfoBase> info) {
                          if (!error)
                            error = std::move(info);
                        });
  return {};
}

Value TensorBuilder::foldSplat(Operation *op) {
  if (!isa<ReshapeOp, ViewInterface>(op))
    return {};
  RankedTensorType type = getRankedType(op->getResult(0));
  Value input = op->getOperand(0);
  if (!type.hasStaticShape() || type.getNumElements() == 0 ||
      !folder.isConstant(input) ||
      (!input.getDefiningOp<ConstantOp>() &&
       getRankedType(input).getNumElements() != 1))
    return {};
  auto splat = dyn_cast_or_null<SplatElementsAttr>(folder.getAttr(input));
  return splat ? constant(splat.resizeSplat(type)) : Value();
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

Value TensorBuilder::constant(ElementsAttr value) {
  if (failed())
    return {};
  ShapedType type = value.getShapedType();
  std::optional<ScalarType> scalar = getScalarType(type.getElementType());
  if (!scalar)
    return fail("cannot compute with {0}", getDTypeName(type.getElementType()));
  std::optional<int64_t> bytes =
      getCheckedByteSize(type.getShape(), getByteSize(*scalar));
  if (!bytes || *bytes > kMaxTensorBytes)
    return fail("a constant of type {0} is over the limit of {1} bytes", type,
                kMaxTensorBytes);
  if (type.getRank() != 0)
    return create<ConstantOp>(type, value);
  if (!scalars.contains(value)) {
    Value created = create<ConstantOp>(type, value);
    scalars[value] = created;
  }
  return scalars.lookup(value);
}

Value TensorBuilder::constant(const Tensor &value) {
  return failed() ? Value() : constant(value.toAttr(builder.getContext()));
}

Value TensorBuilder::ints(ArrayRef<int64_t> shape, ArrayRef<int64_t> values,
                          ScalarType type) {
  return failed() ? Value() : constant(Tensor::fromInts(shape, values, type));
}

Value TensorBuilder::scalar(double value, Value like) {
  if (failed())
    return {};
  Tensor tensor(*getScalarType(getElementTypeOrSelf(like)), {});
  tensor.setFloat(0, value);
  return constant(tensor);
}

Value TensorBuilder::iota(int64_t count, ScalarType type) {
  if (!reserve(count))
    return {};
  return ints(count, llvm::to_vector(llvm::seq(count)), type);
}

bool TensorBuilder::reserve(int64_t elements) {
  return !failed() &&
         require(elements >= 0 && folder.spend(double(elements)),
                 "a table of {0} elements is more than can be computed at "
                 "compile time",
                 elements);
}

Value TensorBuilder::convert(Value x, Type elementType) {
  if (failed() || getElementTypeOrSelf(x) == elementType)
    return failed() ? Value() : x;
  if (!getScalarType(elementType))
    return fail("cannot compute with {0}", getDTypeName(elementType));
  return create<CastOp>(getRankedType(x).clone(elementType), x);
}

Value TensorBuilder::widenHalves(Value x) {
  if (failed() || !isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(x)))
    return x;
  return convert(x, builder.getF32Type());
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

template <typename OpT>
Value TensorBuilder::createSized(Value x, ArrayRef<OpFoldResult> shape) {
  if (llvm::equal(shape, getSizes(x)))
    return x;
  auto [extents, dynamic] = decomposeMixedValues(shape);
  return create<OpT>(getRankedType(x).clone(extents), x, dynamic);
}

Value TensorBuilder::reshape(Value x, ArrayRef<OpFoldResult> shape) {
  if (!checkShape(shape))
    return {};
  Ints extents = decomposeMixedValues(shape).first;
  checkEqual(sizes.product(getSizes(x)), sizes.product(shape),
             llvm::formatv("cannot reshape {0} to {1}", x.getType(),
                           getRankedType(x).clone(extents)));
  if (failed())
    return {};
  if (auto inner = x.getDefiningOp<ReshapeOp>())
    x = inner.getInput();
  return createSized<ReshapeOp>(x, shape);
}

Value TensorBuilder::reshape(Value x, ArrayRef<int64_t> shape) {
  return reshape(x, getAsIndexOpFoldResult(builder.getContext(), shape));
}

Value TensorBuilder::insertAxis(Value x, int64_t axis) {
  if (failed())
    return {};
  Sizes shape = getSizes(x);
  shape.insert(shape.begin() + axis, size(1));
  return reshape(x, shape);
}

Value TensorBuilder::dropAxis(Value x, int64_t axis) {
  if (failed())
    return {};
  Sizes shape = getSizes(x);
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Value TensorBuilder::alignVector(Value vector, int64_t axis, int64_t rank) {
  if (failed() || !require(getRank(vector) == 1, "expected a vector, got {0}",
                           vector.getType()))
    return {};
  Sizes shape = getSizes(vector);
  shape.resize(rank - axis, size(1));
  return reshape(vector, shape);
}

Value TensorBuilder::broadcast(Value x, ArrayRef<OpFoldResult> shape) {
  if (!checkShape(shape))
    return {};
  Sizes source = getSizes(x), reached(shape);
  for (auto [from, to] :
       llvm::zip(llvm::reverse(source), llvm::reverse(reached))) {
    if (isOneInteger(from))
      continue;
    checkEqual(from, to, "the sizes of a broadcast differ");
    // Only a reshape can make a static size open.
    if (isa<Attribute>(from))
      to = from;
  }
  if (failed())
    return {};
  Value result = createSized<BroadcastOp>(x, reached);
  return llvm::equal(reached, shape) ? result : reshape(result, shape);
}

Value TensorBuilder::transpose(Value x, ArrayRef<int64_t> permutation) {
  if (failed())
    return {};
  int64_t rank = getRank(x);
  if (int64_t(permutation.size()) != rank ||
      llvm::any_of(permutation,
                   [&](int64_t axis) { return axis < 0 || axis >= rank; }) ||
      !isPermutationVector(permutation))
    return fail("[{0}] is not a permutation of the axes of {1}",
                llvm::iterator_range(permutation), x.getType());
  // Neighbouring channels-first ops undo each other's transposes.
  Ints order(permutation);
  if (auto inner = x.getDefiningOp<TransposeOp>()) {
    order = applyPermutation(inner.getPermutation(), permutation);
    x = inner.getInput();
  }
  if (isIdentityPermutation(order))
    return x;
  return infer<TransposeOp>(x, ArrayRef(order));
}

Value TensorBuilder::slice(Value x, ArrayRef<int64_t> begin,
                           ArrayRef<int64_t> counts,
                           ArrayRef<int64_t> strides) {
  if (failed())
    return {};
  bool whole = true;
  for (auto [extent, first, count, stride] :
       llvm::zip_equal(getShape(x), begin, counts, strides))
    whole &= first == 0 && stride == 1 && (count == -1 || count == extent);
  return whole ? x : infer<SliceOp>(x, begin, counts, strides);
}

Value TensorBuilder::sliceAxis(Value x, int64_t axis, int64_t begin,
                               int64_t count, int64_t stride) {
  if (failed())
    return {};
  int64_t rank = getRank(x);
  Ints begins(rank, 0), counts(rank, -1), strides(rank, 1);
  begins[axis] = count == 0 ? 0 : begin;
  counts[axis] = count;
  strides[axis] = stride;
  return slice(x, begins, counts, strides);
}

Value TensorBuilder::concat(ArrayRef<Value> parts, int64_t axis) {
  if (parts.size() == 1)
    return parts.front();
  return infer<ConcatOp>(ValueRange(parts), uint64_t(axis));
}

Value TensorBuilder::pad(Value x, Value value, ArrayRef<int64_t> low,
                         ArrayRef<int64_t> high, ArrayRef<int64_t> interior) {
  Ints gaps(interior);
  gaps.resize(low.size(), 0);
  auto isZero = [](int64_t amount) { return amount == 0; };
  if (llvm::all_of(low, isZero) && llvm::all_of(high, isZero) &&
      llvm::all_of(gaps, isZero))
    return x;
  return infer<PadOp>(x, value, low, high, ArrayRef(gaps));
}

Value TensorBuilder::reduce(ReduceKind kind, Value x, ArrayRef<int64_t> axes,
                            bool keepAxes) {
  if (failed() || axes.empty())
    return failed() ? Value() : x;
  Value reduced = infer<ReduceOp>(kind, x, axes);
  if (!keepAxes || failed())
    return reduced;
  Sizes shape = getSizes(x);
  for (int64_t axis : axes)
    shape[axis] = size(1);
  return reshape(reduced, shape);
}
