// The points at which floats decide what a loop does next.
//
// Once a decoder has picked another token, nothing after that can be compared.
// So a copy is scored on the float model's decisions, and on how well it
// computes the floats that these are taken from.

#ifndef QAT_LIB_CALIBRATION_DECISIONS_H
#define QAT_LIB_CALIBRATION_DECISIONS_H

#include "qat/Quantization/Placement/Dataflow.h"

namespace mlir::qat {

/// The integers and booleans that are computed from floats and steer a loop or
/// the state. With `ofBranches`, also those that choose any other branch.
SmallVector<Value> findDecisions(const Dataflow &flow, bool ofBranches);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_DECISIONS_H
