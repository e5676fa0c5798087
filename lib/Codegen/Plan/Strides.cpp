// Leaves out the pixels that nothing reads.
//
// A strided window of one tap, like a strided slice, reads only every n-th
// pixel. If all users of an image do, the stride moves to the op that makes it.

#include "Plan/Legalize.h"

#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qat;

/// For rows and for columns. Zero stands for any step.
using Steps = std::array<int64_t, 2>;

static bool areAllOne(ArrayRef<int64_t> strides) {
  return llvm::all_of(strides, [](int64_t stride) { return stride == 1; });
}

template <typename Result, typename Fn>
static Result visitWindowOp(Operation *op, Fn visit, Result otherwise) {
  return TypeSwitch<Operation *, Result>(op)
      .template Case<Conv2DOp, DepthwiseConv2DOp, Pool2DOp>(visit)
      .Default(otherwise);
}

static std::optional<Window> getWindowOf(Operation *op) {
  return visitWindowOp<std::optional<Window>>(
      op, [](auto layer) { return layer.getWindow(); }, std::nullopt);
}

static Steps getStepsRead(OpOperand &use) {
  Operation *user = use.getOwner();
  Steps steps = {1, 1};
  if (auto size = dyn_cast<tensor::DimOp>(user))
    return size.getConstantIndex() == 0 ? Steps{0, 0} : steps;
  auto slice = dyn_cast<SliceOp>(user);
  std::optional<Window> window =
      use.getOperandNumber() == 0 ? getWindowOf(user) : std::nullopt;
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
    return true;
  };
  if (visitWindowOp(user, [&](auto layer) { return divide(layer, 0); }, false))
    return;
  auto slice = dyn_cast<SliceOp>(user);
  if (slice && divide(slice, 1) &&
      slice.getType() == slice.getInput().getType() &&
      areAllOne(slice.getStrides())) {
    slice.replaceAllUsesWith(slice.getInput());
    slice.erase();
  }
}

/// Slices an operand that broadcasts to an image.
static Value takeEvery(OpBuilder &builder, Value operand, Steps steps) {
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
  // Floats that each user would make for itself are not to be stored.
  if (auto shared = operand.getDefiningOp<DequantizeOp>();
      shared && !shared->hasOneUse())
    operand = builder.clone(*shared)->getResult(0);
  return builder.createOrFold<SliceOp>(operand.getLoc(), operand, begin, sizes,
                                       strides);
}

static bool hasFixedSides(Value tensor) {
  return ShapedType::isStaticShape(getShape(tensor).take_back(3));
}

static void takeOverStrides(Operation *op) {
  if (!op->hasTrait<Pointwise>() &&
      !isa<Conv2DOp, DepthwiseConv2DOp, Pool2DOp>(op))
    return;
  Value image = op->getResult(0);
  SmallVector<int64_t> shape(getShape(image));
  if (shape.size() != 4 || llvm::is_contained(shape, 0) ||
      !llvm::all_of(op->getOperands(), hasFixedSides))
    return;
  Steps steps = {0, 0};
  for (OpOperand &use : image.getUses())
    for (auto [step, read] : llvm::zip_equal(steps, getStepsRead(use)))
      step = std::gcd(step, read);
  if (llvm::all_of(steps, [](int64_t step) { return step <= 1; }))
    return;

  auto multiplyStrides = [&](auto layer) {
    auto [rows, columns] = layer.getWindow();
    layer.setPadding(ArrayRef<int64_t>{rows.padBefore, rows.padAfter,
                                       columns.padBefore, columns.padAfter});
    layer.setStrides({rows.stride * steps[0], columns.stride * steps[1]});
    return true;
  };
  OpBuilder builder(op);
  if (!visitWindowOp(op, multiplyStrides, false))
    for (OpOperand &operand : op->getOpOperands())
      operand.set(takeEvery(builder, operand.get(), steps));

  for (auto [axis, step] : llvm::enumerate(steps))
    shape[axis + 1] = llvm::divideCeil(shape[axis + 1], step);
  image.setType(getRankedType(image).clone(shape));
  for (Operation *user : llvm::to_vector(image.getUsers()))
    divideStrides(user, steps);
}

void qat::hoistStrides(func::FuncOp function) {
  for (Operation *op = function.front().getTerminator(); op;
       op = op->getPrevNode())
    takeOverStrides(op);
}
