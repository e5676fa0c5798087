#include "Targets/InstructionSet.h"

#include "Emit/Arithmetic.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA1.h"

using namespace mlir;
using namespace mlir::qat;

SmallVector<Value> InstructionSet::emitTileLoop(Emitter &, const TileLoop &,
                                                Value, Value, int64_t,
                                                int64_t) const {
  llvm::reportFatalInternalError("the target has no loop for tiles");
}

Value InstructionSet::emitRoundEven(Emitter &e, Value input) const {
  return e.emit<math::RoundEvenOp>(input);
}

Value InstructionSet::emitRoundToInt(Emitter &e, Value input) const {
  return emitCast(e, emitRoundEven(e, input), ScalarType::F32, ScalarType::I32);
}

Value InstructionSet::emitSaturate(Emitter &e, Value input,
                                   bool isUnsigned) const {
  int64_t lowest = isUnsigned ? 0 : INT8_MIN;
  input = e.emit<arith::MaxSIOp>(input, e.getInt(input.getType(), lowest));
  input = e.emit<arith::MinSIOp>(input,
                                 e.getInt(input.getType(), lowest + UINT8_MAX));
  return e.resize(input, 8, isUnsigned);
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

Value qat::emitRoundToLevelByAdding(Emitter &e, Value input) {
  // The last place of the sum is 1, so its bits count in whole numbers.
  constexpr float kCentre = 0x1.8p23;
  Value bits = e.bitcast(
      e.emit<arith::AddFOp>(input, e.getFloat(input.getType(), kCentre)),
      e.getI32Type());
  bits = e.emit<arith::MaxSIOp>(bits, e.getInt(bits.getType(), 0));
  return e.emit<arith::SubIOp>(
      bits, e.getInt(bits.getType(), llvm::bit_cast<int32_t>(kCentre)));
}

Value qat::emitTableInMemory(Emitter &e, ArrayRef<int8_t> entries) {
  auto module =
      e.getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto type = MemRefType::get(std::ssize(entries), e.getI8Type());
  std::string name =
      "qat.table." +
      llvm::toHex(llvm::SHA1::hash(
          {reinterpret_cast<const uint8_t *>(entries.data()), entries.size()}));
  if (!module.lookupSymbol(name)) {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(module.getBody());
    memref::GlobalOp::create(
        e, name, e.getStringAttr("private"), type,
        DenseElementsAttr::get(
            RankedTensorType::get(type.getShape(), e.getI8Type()), entries),
        /*constant=*/true, IntegerAttr());
  }
  return e.emit<memref::GetGlobalOp>(type, name);
}

Value qat::emitTableEntries(Emitter &e, ArrayRef<int8_t> entries, int64_t first,
                            int64_t count, int64_t lanes) {
  SmallVector<int8_t> bytes;
  for (int64_t lane = 0; lane < lanes; ++lane)
    bytes.push_back(entries[first + lane % count]);
  return e.emit<arith::ConstantOp>(DenseElementsAttr::get(
      VectorType::get(lanes, e.getI8Type()), ArrayRef(bytes)));
}
