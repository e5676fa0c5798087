#include "Evaluate.h"
#include "qat/Dialect/ControlOps.h"

using namespace mlir;
using namespace mlir::qat;

static Results scatter(ScatterOp op, ArrayRef<Tensor> operands) {
  const Tensor &input = operands[0], &indices = operands[1];
  const Tensor &updates = operands[2];
  ArrayRef<int64_t> shape = input.getShape();
  SmallVector<int64_t> expected(shape.take_front(op.getAxis()));
  int64_t outer = llvm::product_of(expected), choices = shape[op.getAxis()];
  shape = shape.drop_front(op.getAxis() + 1);
  llvm::append_range(expected, indices.getShape());
  llvm::append_range(expected, shape);
  if (updates.getShape() != ArrayRef(expected))
    return op.emitError("the updates must have the shape [") << expected << "]";

  Tensor result(input.getType(), input.getShape());
  llvm::copy(input.getBytes(), result.getMutableBytes().begin());
  int64_t run = llvm::product_of(shape) * int64_t(getByteSize(input.getType()));
  for (int64_t row : llvm::seq(outer))
    for (auto [number, pick] : llvm::enumerate(indices.toInts()))
      if (pick >= 0 && pick < choices)
        llvm::copy(
            updates.getBytes().slice((row * indices.size() + number) * run,
                                     run),
            result.getMutableBytes().begin() + (row * choices + pick) * run);
  return SmallVector<Tensor>{result};
}

void qat::attachControlOpEvaluations(MLIRContext *context) {
  attachEvaluation<ScatterOp>(context, [](ScatterOp op, ArrayRef<Tensor> in) {
    return scatter(op, in);
  });
  attachEvaluation<CopyOp>(context, [](CopyOp, ArrayRef<Tensor> in) -> Results {
    return SmallVector<Tensor>(in);
  });
}
