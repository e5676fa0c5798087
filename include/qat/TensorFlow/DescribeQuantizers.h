// What can be told of a graph's quantizers, raised or not.

#ifndef QAT_TENSORFLOW_DESCRIBEQUANTIZERS_H
#define QAT_TENSORFLOW_DESCRIBEQUANTIZERS_H

#include "qat/Dialect/GraphOps.h"

#include "llvm/Support/JSON.h"

namespace mlir::qat {

/// The `quantizers` of `qat inspect --json`.
llvm::json::Array describeQuantizers(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_DESCRIBEQUANTIZERS_H
