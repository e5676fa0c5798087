#include "Targets/InstructionSet.h"

#include "Emit/Arithmetic.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qat;

Value InstructionSet::emitRoundEven(Emitter &e, Value input) const {
  return e.emit<math::RoundEvenOp>(input);
}

Value InstructionSet::emitRoundToInt(Emitter &e, Value input) const {
  return emitCast(e, emitRoundEven(e, input), ScalarType::F32, ScalarType::I32);
}

Value InstructionSet::emitSaturate(Emitter &, Value, bool) const {
  llvm::reportFatalInternalError("the target has no saturating pack");
}

Value InstructionSet::emitNarrowOrZero(Emitter &, Value, bool,
                                       ScalarType) const {
  llvm::reportFatalInternalError("the target has no guarded conversion");
}

Value InstructionSet::emitLookup(Emitter &, ArrayRef<int8_t>, Value) const {
  llvm::reportFatalInternalError("the target has no table lookup");
}

void InstructionSet::emitStreamFence(Emitter &) const {
  llvm::reportFatalInternalError("the target has no streaming stores");
}

Value qat::emitRoundEvenByAdding(Emitter &e, Value input) {
  // From here on every float is whole, so the addition rounds.
  Value whole = e.getFloat(
      input.getType(), getElementTypeOrSelf(input).isF32() ? 0x1p23 : 0x1p52);
  Value magnitude = e.emit<math::AbsFOp>(input);
  Value rounded =
      e.emit<arith::SubFOp>(e.emit<arith::AddFOp>(magnitude, whole), whole);
  Value isSmall =
      e.emit<arith::CmpFOp>(arith::CmpFPredicate::OLT, magnitude, whole);
  return e.emit<arith::SelectOp>(
      isSmall, e.emit<math::CopySignOp>(rounded, input), input);
}

Value qat::emitTableEntries(Emitter &e, ArrayRef<int8_t> entries, int64_t first,
                            int64_t count, int64_t lanes) {
  SmallVector<int8_t> bytes;
  for (int64_t lane = 0; lane < lanes; ++lane)
    bytes.push_back(entries[first + lane % count]);
  return e.emit<arith::ConstantOp>(DenseElementsAttr::get(
      VectorType::get(lanes, e.getI8Type()), ArrayRef(bytes)));
}
