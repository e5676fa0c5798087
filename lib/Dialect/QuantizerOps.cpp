#include "qat/Dialect/QuantizerOps.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/QuantizerOps.cpp.inc"

void QatDialect::registerQuantizerOps() {
  addOperations<
#define GET_OP_LIST
#include "qat/Dialect/QuantizerOps.cpp.inc"
      >();
}
