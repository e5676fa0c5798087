// Carries a signature's keys in a GraphDef, which has no signatures.

#ifndef QAT_LIB_DRIVER_SIGNATUREKEYS_H
#define QAT_LIB_DRIVER_SIGNATUREKEYS_H

#include "qat/Formats/Model.h"

namespace mlir::qat {

/// Notes each key on the node of its tensor, if that is left, in an attribute
/// that TensorFlow ignores.
void storeSignatureKeys(Model &model);

/// Gives a model that has no signature the keys noted on its nodes.
void restoreSignatureKeys(Model &model);

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_SIGNATUREKEYS_H
