// How a TensorFlow graph and its nodes look to placement.

#ifndef QAT_TENSORFLOW_PLACEMENTMODELS_H
#define QAT_TENSORFLOW_PLACEMENTMODELS_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::qat {

/// Attaches `GraphInterface` to `qat.graph`, and `RoleInterface` to `qat.node`.
void registerGraphPlacementModels(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_TENSORFLOW_PLACEMENTMODELS_H
