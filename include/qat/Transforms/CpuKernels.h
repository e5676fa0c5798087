// Makes a frozen graph one that TensorFlow can run on a CPU.

#ifndef QAT_TRANSFORMS_CPUKERNELS_H
#define QAT_TRANSFORMS_CPUKERNELS_H

#include "qat/Dialect/GraphOps.h"

namespace mlir::qat {

/// TensorFlow's CPU kernels lack some layouts, groups and dilations. Keras runs
/// those in functions that XLA compiles, and freezing inlines the functions.
/// This asks for XLA on each such node, and keeps TensorFlow's optimizer from
/// fusing a grouped convolution into a kernel that has no groups.
void adaptToCpuKernels(GraphOp graph);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_CPUKERNELS_H
