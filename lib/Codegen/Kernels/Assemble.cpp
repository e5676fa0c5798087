// Concatenation and padding, as copies into parts of the result.

#include "Kernels/Kernels.h"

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
