#include "qat/InitAll.h"

#include "qat/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

void mlir::qat::registerAllDialects(DialectRegistry &registry) {
  registry.insert<QatDialect, func::FuncDialect>();
}

void mlir::qat::registerAllPasses() {}
