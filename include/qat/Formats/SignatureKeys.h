// Carries a signature's keys in a GraphDef, which has no signatures.

#ifndef QAT_FORMATS_SIGNATUREKEYS_H
#define QAT_FORMATS_SIGNATUREKEYS_H

#include "qat/Formats/Model.h"

namespace mlir::qat {

/// Notes each key on the node of its tensor, if that is left, in an attribute
/// that TensorFlow ignores. So it does for the list of outputs, where that is
/// not what the graph alone suggests.
void storeSignatureKeys(Model &model);

/// Gives a model that has no signature the one noted on its nodes. `loadModel`
/// calls this.
void restoreSignatureKeys(Model &model);

} // namespace mlir::qat

#endif // QAT_FORMATS_SIGNATUREKEYS_H
