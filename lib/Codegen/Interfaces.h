// What code generation asks of an op. One that offers none of it is refused.

#ifndef QAT_LIB_CODEGEN_INTERFACES_H
#define QAT_LIB_CODEGEN_INTERFACES_H

#include "mlir/IR/OpDefinition.h"

namespace mlir::qat {

class Emitter;
class Program;
struct Step;
struct TargetInfo;

enum class Fusion {
  None,
  /// The op reads its operands through the element-wise emitter.
  Operands,
  /// Pointwise ops can be applied to the op's accumulators.
  Results
};

void attachElementModels(MLIRContext *context);
void attachKernelModels(MLIRContext *context);

} // namespace mlir::qat

#include "CodegenInterfaces.h.inc"

#endif // QAT_LIB_CODEGEN_INTERFACES_H
