#include "qat/TensorFlow/Passes.h"

#include "mlir/Pass/PassRegistry.h"

namespace mlir::qat {
#define GEN_PASS_REGISTRATION
#include "qat/TensorFlow/Passes.h.inc"

void registerTensorFlowPasses() { registerQatTensorFlowPasses(); }
} // namespace mlir::qat
