// Concatenation and padding, as copies into parts of the result.

#include "Kernels/Kernels.h"
#include "Kernels/MapKernel.h"

using namespace mlir;
using namespace mlir::qat;

void qat::emitConcat(Program &program, ConcatOp op) {
  View part = program.getView(op);
  for (Value input : op.getInputs()) {
    Index size = program.getSizes(input)[op.getAxis()];
    part.sizes[op.getAxis()] = size;
    emitCopy(program, op, input, part);
    part.offset = part.offset + size * part.strides[op.getAxis()];
  }
}

void qat::emitPad(Program &program, PadOp op) {
  View inside = program.getView(op);
  emitCopy(program, op, op.getValue(), inside);
  inside.sizes = program.getSizes(op.getInput());
  for (auto [stride, low, interior] :
       llvm::zip_equal(inside.strides, op.getLow(), op.getInterior())) {
    inside.offset = inside.offset + stride * low;
    stride = stride * (interior + 1);
  }
  emitCopy(program, op, op.getInput(), inside);
}

void qat::emitDynamicPad(Program &program, DynamicPadOp op) {
  View inside = program.getView(op);
  emitCopy(program, op, op.getValue(), inside);
  inside.sizes = program.getSizes(op.getInput());
  inside.offset = inside.offset +
                  inside.strides[op.getAxis()] * program.getIndex(op.getLow());
  emitCopy(program, op, op.getInput(), inside);
}

void qat::emitStretch(Program &program, StretchOp op) {
  Emitter &e = program.e;
  View source = program.getView(op.getInput()), result = program.getView(op);
  for (int64_t axis : op.getAxes())
    source.strides[axis] =
        e.select(e.isAtLeast(source.sizes[axis], 2), source.strides[axis], 0);
  Index &size = result.sizes[op.getAxes().front()];
  size = e.select(program.emitIsCopied(op), size, 0);
  source.sizes = result.sizes;
  MapKernel kernel(program, op, result);
  kernel.addLeaf(op, source);
  kernel.emit(op);
}
