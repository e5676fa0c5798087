// How each pointwise op computes its elements.

#include "Emit/Arithmetic.h"
#include "Interfaces.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qat;

static Value emit(Emitter &e, UnaryOp op, ArrayRef<Value> in) {
  return emitUnary(e, op.getKind(), getScalarTypeOf(op.getInput()), in[0]);
}

static Value emit(Emitter &e, BinaryOp op, ArrayRef<Value> in) {
  return emitBinary(e, op.getKind(), getScalarTypeOf(op.getLhs()), in[0],
                    in[1]);
}

static Value emit(Emitter &e, CompareOp op, ArrayRef<Value> in) {
  return emitCompare(e, op.getKind(), getScalarTypeOf(op.getLhs()), in[0],
                     in[1]);
}

static Value emit(Emitter &e, SelectOp, ArrayRef<Value> in) {
  return e.emit<arith::SelectOp>(in[0], in[1], in[2]);
}

static Value emit(Emitter &e, FmaOp, ArrayRef<Value> in) {
  return e.emit<math::FmaOp>(in[0], in[1], in[2]);
}

static Value emit(Emitter &e, CastOp op, ArrayRef<Value> in) {
  return emitCast(e, in[0], getScalarTypeOf(op.getInput()),
                  getScalarTypeOf(op));
}

static Value emit(Emitter &e, BitcastOp op, ArrayRef<Value> in) {
  Type stored = getStorageType(e.getContext(), getScalarTypeOf(op));
  return e.createOrFold<arith::BitcastOp>(e.getTypeLike(in[0], stored), in[0]);
}

namespace {
template <typename OpT>
struct ElementModel : ElementInterface::ExternalModel<ElementModel<OpT>, OpT> {
  Value emitOnElements(Operation *op, Emitter &e, ArrayRef<Value> in) const {
    return emit(e, cast<OpT>(op), in);
  }
};
} // namespace

template <typename... OpTs>
static void attach(MLIRContext *context) {
  (OpTs::template attachInterface<ElementModel<OpTs>>(*context), ...);
}

void qat::attachElementModels(MLIRContext *context) {
  attach<UnaryOp, BinaryOp, CompareOp, SelectOp, FmaOp, CastOp, BitcastOp>(
      context);
}
