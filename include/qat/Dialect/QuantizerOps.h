#ifndef QAT_DIALECT_QUANTIZEROPS_H
#define QAT_DIALECT_QUANTIZEROPS_H

#include "qat/Dialect/QuantizerSpecs.h"

#define GET_OP_CLASSES
#include "qat/Dialect/QuantizerOps.h.inc"

namespace mlir::qat {

inline bool isQuantizer(Operation *op) {
  return isa<FakeQuantOp, FakeQuantGradOp, EncodeOp, DecodeOp>(op);
}

/// Copies a graph's quantizer for use in a function: on ranked `operands`, with
/// ranked results and without a name. Operands that break a rule are reported.
FailureOr<Operation *> cloneQuantizer(OpBuilder &builder, Operation *quantizer,
                                      ValueRange operands);

} // namespace mlir::qat

#endif // QAT_DIALECT_QUANTIZEROPS_H
