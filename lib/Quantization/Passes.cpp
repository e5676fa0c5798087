#include "qat/Quantization/Passes.h"

#include "mlir/Pass/PassRegistry.h"

namespace mlir::qat {
#define GEN_PASS_REGISTRATION
#include "qat/Quantization/Passes.h.inc"

void registerQuantizationPasses() { registerQatQuantizationPasses(); }
} // namespace mlir::qat
