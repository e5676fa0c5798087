#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

#include "qat/Dialect/Dialect.cpp.inc"
#include "qat/Dialect/Enums.cpp.inc"
#include "qat/Dialect/Interfaces.cpp.inc"

void QatDialect::initialize() {
  getContext()->loadDialect<scf::SCFDialect>();
  registerTypes();
  registerAttributes();
  registerGraphOps();
  registerTensorOps();
  registerSizeOps();
  registerOrderOps();
  registerQuantizerOps();
  registerTrainingOps();
  registerIntegerOps();
  registerKernelOps();
  registerAliases();
}

Operation *QatDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                           Type type, Location loc) {
  auto elements = dyn_cast<ElementsAttr>(value);
  auto tensorType = dyn_cast<RankedTensorType>(type);
  if (!elements || !tensorType || !tensorType.hasStaticShape())
    return nullptr;
  return ConstantOp::create(builder, loc, type, elements);
}
