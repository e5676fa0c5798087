// Whether a function treats the samples of a batch one by one.

#ifndef QAT_DIALECT_SAMPLES_H
#define QAT_DIALECT_SAMPLES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Proves that row `i` of each result depends on no other row than `i` of the
/// arguments. Rows are the slices along axis 0, in each argument and result
/// whose static size there is `batch`; any other result must depend on no row
/// at all. False means that the samples mix, or that no proof was found.
bool keepsSamplesApart(func::FuncOp function, int64_t batch);

} // namespace mlir::qat

#endif // QAT_DIALECT_SAMPLES_H
