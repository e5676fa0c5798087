// Spending a number of bytes on the widths of weights.

#ifndef QAT_LIB_CALIBRATION_BUDGET_H
#define QAT_LIB_CALIBRATION_BUDGET_H

#include "qat/Calibration/Quantize.h"

namespace mlir::qat {

struct Allocation {
  /// Widths per layer, from measured sensitivity.
  Widths mixed;
  /// The one width throughout that fits.
  Widths uniform;
};

/// Two ways for the float `graph` to meet `options.targetSize`.
FailureOr<Allocation> allocateWidths(GraphOp graph,
                                     ArrayRef<NamedTensor> samples,
                                     const QuantizeOptions &options);

/// A copy of a graph, in a module of its own.
struct GraphCopy {
  explicit GraphCopy(GraphOp original);

  OwningOpRef<ModuleOp> module;
  GraphOp graph;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_BUDGET_H
