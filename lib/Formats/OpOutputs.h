// The outputs of those ops of TensorFlow that the op table does not have. The
// body of a function refers to an output by its name, not by its port.

#ifndef QAT_LIB_FORMATS_OPOUTPUTS_H
#define QAT_LIB_FORMATS_OPOUTPUTS_H

#include "qat/Analysis/OpTable.h"

namespace mlir::qat {

/// Whether a node is known to have one port and no more.
bool hasOnePort(StringRef opName, DictionaryAttr attrs);

/// The outputs of a node that has several, with unknown dtypes. Fails for an op
/// that TensorFlow does not define.
FailureOr<SmallVector<OpOutput>> lookupOutputs(StringRef opName,
                                               DictionaryAttr attrs);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_OPOUTPUTS_H
