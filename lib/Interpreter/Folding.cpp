// Constant folding of the typed ops, by the interpreter.

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Interpreter/Interpreter.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FoldInterfaces.h"

using namespace mlir;
using namespace mlir::qat;

/// A fold may handle tensors of this many elements, or of as many as its
/// operands store, if that is more.
static constexpr int64_t kSmallElements = 1 << 14;

static int64_t getStoredElements(Attribute constant) {
  auto elements = dyn_cast<ElementsAttr>(constant);
  return !elements || isa<SplatElementsAttr>(constant)
             ? 1
             : elements.getNumElements();
}

static bool isPlainWithin(Type type, int64_t mostElements) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return type.isIndex();
  return tensor.hasStaticShape() && tensor.getElementType().isIntOrFloat() &&
         getScalarType(tensor.getElementType()) &&
         getCheckedByteSize(tensor.getShape(), 1).value_or(INT64_MAX) <=
             mostElements;
}

static bool isFoldable(Operation *op, ArrayRef<Attribute> operands) {
  // A quantizer must reach integer conversion, constant data or not.
  if (isQuantizer(op) || isa<NodeInterface>(op) || op->getNumResults() == 0 ||
      llvm::is_contained(operands, Attribute()))
    return false;
  int64_t budget = kSmallElements;
  for (Attribute operand : operands)
    budget += getStoredElements(operand);
  auto isPlain = [&](Type type) { return isPlainWithin(type, budget); };
  return llvm::all_of(op->getOperandTypes(), isPlain) &&
         llvm::all_of(op->getResultTypes(), isPlain) &&
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<IndexType>);
}

namespace {
struct InterpreterFolding : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  LogicalResult fold(Operation *op, ArrayRef<Attribute> operands,
                     SmallVectorImpl<OpFoldResult> &results) const override {
    if (!isFoldable(op, operands))
      return failure();
    SmallVector<Tensor> tensors;
    for (Attribute operand : operands) {
      auto index = dyn_cast<IntegerAttr>(operand);
      FailureOr<Tensor> tensor =
          index ? Tensor::fromInts({}, index.getInt(), ScalarType::I64)
                : Tensor::fromAttr(operand);
      if (failed(tensor))
        return failure();
      tensors.push_back(*tensor);
    }
    FailureOr<SmallVector<Tensor>> values = evaluate(op, tensors);
    if (failed(values))
      return failure();
    for (const Tensor &value : *values)
      results.push_back(value.toAttr(op->getContext()));
    return success();
  }
};
} // namespace

void qat::registerConstantFolding(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, QatDialect *dialect) {
    dialect->addInterfaces<InterpreterFolding>();
  });
}
