#include "qat/Transforms/Passes.h"

#include "mlir/Pass/PassRegistry.h"

namespace mlir::qat {
#define GEN_PASS_REGISTRATION
#include "qat/Transforms/Passes.h.inc"

void registerTransformPasses() { registerQatTransformsPasses(); }
} // namespace mlir::qat
