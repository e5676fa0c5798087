// Hands a model to other runtimes as ONNX.

#ifndef QAT_ONNX_EXPORT_H
#define QAT_ONNX_EXPORT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Writes a function of typed ops, before integer conversion, as an ONNX model
/// whose quantizers are QuantizeLinear and DequantizeLinear nodes. What ONNX
/// cannot express is reported, and then nothing is written.
LogicalResult exportOnnx(func::FuncOp function, raw_ostream &os);

} // namespace mlir::qat

#endif // QAT_ONNX_EXPORT_H
