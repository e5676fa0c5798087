// Tables and blocks, for those who do not want the rest in integers.

#ifndef QAT_QUANTIZATION_LEVELMATRICES_H
#define QAT_QUANTIZATION_LEVELMATRICES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Turns quantized tables into `qat.lookup`s, and the layers that share one or
/// have a scale for each block into `qat.block_matmul`s of their float inputs.
void exposeLevelMatrices(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_LEVELMATRICES_H
