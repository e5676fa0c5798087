// Leaves out the pixels that nothing reads.
//
// A strided window of one tap, like a strided slice, reads only every n-th
// pixel. If all users of an image do, the stride moves to the op that makes it.

#include "Plan/Legalize.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qat;

/// For rows and for columns. Zero stands for any step.
using Steps = std::array<int64_t, 2>;

static bool areAllOne(ArrayRef<int64_t> strides) {
  return llvm::all_of(strides, [](int64_t stride) { return stride == 1; });
}

static Steps getStepsRead(OpOperand &use) {
  Operation *user = use.getOwner();
  Steps steps = {1, 1};
  if (auto size = dyn_cast<tensor::DimOp>(user))
    return size.getConstantIndex() == 0 ? Steps{0, 0} : steps;
  auto slice = dyn_cast<SliceOp>(user);
  std::optional<Window> window;
  if (auto layer = dyn_cast<WindowInterface>(user);
      layer && use.getOperandNumber() == 0)
    window = layer.getWindow();
  for (auto [axis, step] : llvm::enumerate(steps)) {
    if (slice && slice.getBegin()[axis + 1] == 0)
      step = std::max<int64_t>(1, slice.getStrides()[axis + 1]);
    if (const WindowAxis *along = window ? &(*window)[axis] : nullptr;
        along && along->taps == 1 && (along->padBefore | along->padAfter) == 0)
      step = along->stride;
  }
  return steps;
}

static void divideStrides(Operation *user, Steps steps) {
  auto divide = [&](auto op, size_t first) {
    SmallVector<int64_t> strides(op.getStrides());
    for (auto [axis, step] : llvm::enumerate(steps))
      strides[first + axis] /= step;
    op.setStrides(strides);
  };
  if (auto layer = dyn_cast<WindowInterface>(user))
    divide(layer, 0);
  if (auto pool = dyn_cast<Pool2DOp>(user);
      pool && areAllOne(pool.getExtent()) &&
      pool.getType() == pool.getInput().getType() &&
      areAllOne(pool.getStrides())) {
    pool.replaceAllUsesWith(pool.getInput());
    return pool.erase();
  }
  auto slice = dyn_cast<SliceOp>(user);
  if (!slice)
    return;
  divide(slice, 1);
  if (slice.getType() == slice.getInput().getType() &&
      areAllOne(slice.getStrides())) {
    slice.replaceAllUsesWith(slice.getInput());
    slice.erase();
  }
}

static bool hasFixedSides(Value tensor) {
  return ShapedType::isStaticShape(getShape(tensor).take_back(3));
}

/// Slices an operand that broadcasts to an image. Along open sides, a pool of
/// single pixels does that.
static Value takeEvery(OpBuilder &builder, Value operand, Steps steps) {
  // Floats that each user would make for itself are not to be stored.
  auto takeOwn = [&] {
    auto shared = operand.getDefiningOp<DequantizeOp>();
    return shared && !shared->hasOneUse() ? builder.clone(*shared)->getResult(0)
                                          : operand;
  };
  // The maximum would lose NaN.
  if (!hasFixedSides(operand))
    return Pool2DOp::create(builder, operand.getLoc(),
                            isa<FloatType>(getElementTypeOrSelf(operand))
                                ? PoolKind::Average
                                : PoolKind::Max,
                            takeOwn(), ArrayRef<int64_t>{1, 1},
                            ArrayRef<int64_t>(steps), DenseI64ArrayAttr());
  SmallVector<int64_t> sizes(getShape(operand));
  SmallVector<int64_t> strides(sizes.size(), 1), begin(sizes.size(), 0);
  for (auto [axis, step] : llvm::enumerate(steps)) {
    int64_t position = int64_t(sizes.size() + axis) - 3;
    if (position < 0 || sizes[position] == 1)
      continue;
    sizes[position] = llvm::divideCeil(sizes[position], step);
    strides[position] = step;
  }
  if (areAllOne(strides))
    return operand;
  llvm::replace(sizes, ShapedType::kDynamic, int64_t(-1));
  return builder.createOrFold<SliceOp>(operand.getLoc(), takeOwn(), begin,
                                       sizes, strides);
}

static bool canTakeStrides(Operation *op) {
  if (llvm::all_of(op->getOperands(), hasFixedSides))
    return true;
  // With a stride, `SAME` padding depends on an open size.
  if (auto layer = dyn_cast<WindowInterface>(op))
    return layer.getPadding() || areAllOne(layer.getStrides());
  return llvm::all_of(op->getOperands(), [](Value operand) {
    Type type = getElementTypeOrSelf(operand);
    return hasFixedSides(operand) ||
           (getShape(operand).size() == 4 && !type.isInteger(1) &&
            !isa<Float16Type, BFloat16Type>(type));
  });
}

static void takeOverStrides(Operation *op) {
  if (!op->hasTrait<Pointwise>() && !isa<WindowInterface>(op))
    return;
  Value image = op->getResult(0);
  SmallVector<int64_t> shape(getShape(image));
  if (shape.size() != 4 || llvm::is_contained(shape, 0) || !canTakeStrides(op))
    return;
  Steps steps = {0, 0};
  for (OpOperand &use : image.getUses())
    for (auto [step, read] : llvm::zip_equal(steps, getStepsRead(use)))
      step = std::gcd(step, read);
  if (llvm::all_of(steps, [](int64_t step) { return step <= 1; }))
    return;

  if (auto layer = dyn_cast<WindowInterface>(op)) {
    auto [rows, columns] = layer.getWindow();
    layer.setPadding(
        {rows.padBefore, rows.padAfter, columns.padBefore, columns.padAfter});
    layer.setStrides({rows.stride * steps[0], columns.stride * steps[1]});
  } else {
    OpBuilder builder(op);
    for (OpOperand &operand : op->getOpOperands())
      operand.set(takeEvery(builder, operand.get(), steps));
  }

  for (auto [axis, step] : llvm::enumerate(steps))
    if (ShapedType::isStatic(shape[axis + 1]))
      shape[axis + 1] = llvm::divideCeil(shape[axis + 1], step);
  image.setType(getRankedType(image).clone(shape));
  for (Operation *user : llvm::to_vector(image.getUsers()))
    divideStrides(user, steps);
}

void qat::hoistStrides(func::FuncOp function) {
  for (Block *block : getBlocks(function.front()))
    for (Operation *op = block->getTerminator(); op; op = op->getPrevNode())
      takeOverStrides(op);
}
