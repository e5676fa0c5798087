#include "qat/Conversion/Passes.h"

#include "mlir/Pass/PassRegistry.h"

namespace mlir::qat {
#define GEN_PASS_REGISTRATION
#include "qat/Conversion/Passes.h.inc"

void registerConversionPasses() { registerQatConversionPasses(); }
} // namespace mlir::qat
