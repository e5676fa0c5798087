#include "Kernels/CodeProduct.h"

#include "Emit/Arithmetic.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"

using namespace mlir;
using namespace mlir::qat;

CodeProduct CodeProduct::choose(const TargetInfo &target, Value input,
                                const PackedMatrix &matrix) {
  CodeProduct plain;
  auto levels =
      dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(input));
  if (!levels) {
    plain.operand = ScalarType::F32;
    return plain;
  }
  plain.shift = plain.zeroPoint = levels.getZeroPoint();
  if (!target.vectorBytes)
    return plain;

  int64_t lowest = std::min(levels.getStorageTypeMin(), plain.zeroPoint);
  int64_t highest = std::max(levels.getStorageTypeMax(), plain.zeroPoint);
  for (const DotInstruction &instruction :
       target.instructions->getDotInstructions()) {
    auto bits = unsigned(8 * getByteSize(instruction.weight));
    if (!llvm::isUIntN(bits, highest - lowest) || matrix.bits > bits)
      continue;
    CodeProduct product = plain;
    product.instruction = instruction;
    product.group = instruction.group;
    product.operand = instruction.weight;
    if (!llvm::isIntN(bits, lowest - plain.shift) ||
        !llvm::isIntN(bits, highest - plain.shift))
      product.shift = lowest - llvm::minIntN(bits);
    if (matrix.bits == bits && !isUnsigned(instruction.operand))
      product.codeShift = -llvm::minIntN(bits);
    if (!product.isNarrow())
      return product;
    product.narrowSteps =
        INT16_MAX / (2 * matrix.highestCode *
                     std::max(highest - product.shift, product.shift - lowest));
    if (product.narrowSteps > 0)
      return product;
  }
  return plain;
}

Value CodeProduct::emitStep(Emitter &e, Value sums, Value operands,
                            Value weights, bool narrow) const {
  // The codes go to the side that may be unsigned.
  if (isNarrow()) {
    Value pairs = instruction->emitNarrowPairs(e, weights, operands);
    return narrow ? e.emit<arith::AddIOp>(sums, pairs)
                  : instruction->emitWiden(e, sums, pairs);
  }
  if (instruction)
    return instruction->emitStep(e, sums, weights, operands);
  if (isFloat() && e.instructions.hasMultiplyAdd(operand))
    return e.emit<LLVM::FMAOp>(operands, weights, sums);
  return emitBinary(e, BinaryKind::Add, operand, sums,
                    emitBinary(e, BinaryKind::Mul, operand, operands, weights));
}
