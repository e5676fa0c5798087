// How each pointwise op computes its elements.

#include "Emit/Arithmetic.h"
#include "Interfaces.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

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

/// False for an op that moves bits, and so passes denormals on every CPU.
static bool doesArithmetic(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return unary.getKind() != UnaryKind::Abs &&
           unary.getKind() != UnaryKind::Neg;
  return !isa<SelectOp, BitcastOp>(op);
}

static bool isBasic(Operation *op) {
  if (auto binary = dyn_cast<BinaryOp>(op))
    return !llvm::is_contained(
        {BinaryKind::FloorDiv, BinaryKind::FloorMod, BinaryKind::Pow},
        binary.getKind());
  return isa<CompareOp, FmaOp>(op);
}

/// Turns denormals into zeros of their sign, unless the CPU does that in `op`.
static Value emitFlush(Emitter &e, Operation *op, Value input, Value tensor) {
  ScalarType type = getScalarTypeOf(tensor);
  if ((type != ScalarType::F32 && type != ScalarType::F64) ||
      e.instructions.flushesDenormals(type, isBasic(op)))
    return input;
  // The location tells a value that is flushed already.
  StringAttr mark = e.getStringAttr("flushed");
  APFloat constant(0.0);
  if (auto name = dyn_cast<NameLoc>(input.getLoc());
      (name && name.getName() == mark) ||
      (matchPattern(input, m_ConstantFloat(&constant)) &&
       !constant.isDenormal()))
    return input;

  // Integers do this, since floats may be emulated.
  auto real = cast<FloatType>(getElementTypeOrSelf(input));
  Value bits = e.bitcast(input, e.getIntegerType(real.getWidth()));
  auto number = [&](int64_t value) { return e.getInt(bits.getType(), value); };
  Value exponent = e.emit<arith::AndIOp>(
      bits, number(APFloat::getInf(real.getFloatSemantics())
                       .bitcastToAPInt()
                       .getSExtValue()));
  Value isTiny =
      e.emit<arith::CmpIOp>(arith::CmpIPredicate::eq, exponent, number(0));
  Value sign =
      e.emit<arith::AndIOp>(bits, number(llvm::minIntN(real.getWidth())));
  Value result = e.bitcast(e.emit<arith::SelectOp>(isTiny, sign, bits), real);
  result.getDefiningOp()->setLoc(NameLoc::get(mark, e.getLoc()));
  return result;
}

namespace {
template <typename OpT>
struct ElementModel : ElementInterface::ExternalModel<ElementModel<OpT>, OpT> {
  Value emitOnElements(Operation *op, Emitter &e, ArrayRef<Value> in) const {
    if (!doesArithmetic(op))
      return emit(e, cast<OpT>(op), in);
    auto flushed = llvm::to_vector(in);
    for (auto [value, tensor] : llvm::zip(flushed, op->getOperands()))
      value = emitFlush(e, op, value, tensor);
    return emitFlush(e, op, emit(e, cast<OpT>(op), flushed), op->getResult(0));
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
