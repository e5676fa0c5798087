// The outputs of those ops of TensorFlow that the op table does not have. The
// body of a function refers to an output by its name, not by its port.

#ifndef QAT_LIB_FORMATS_OPOUTPUTS_H
#define QAT_LIB_FORMATS_OPOUTPUTS_H

#include "Proto.h"

#include "qat/TensorFlow/OpTable.h"

namespace mlir::qat {

/// On a graph: the outputs of each custom op that its MetaGraph defines.
inline constexpr StringLiteral kCustomOutputsAttr = "qat.custom_outputs";

/// Sets that attribute, if any of `definitions` is of a custom op.
void recordCustomOutputs(GraphOp graph,
                         const Repeated<proto::OpDef> &definitions);

/// Whether a node is known to have one port and no more.
bool hasOnePort(StringRef opName, DictionaryAttr attrs);

/// The outputs of a node that has several, with unknown dtypes. Fails for an op
/// that neither TensorFlow nor `customOutputs`, which may be null, defines.
FailureOr<SmallVector<OpOutput>> lookupOutputs(StringRef opName,
                                               DictionaryAttr attrs,
                                               DictionaryAttr customOutputs);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_OPOUTPUTS_H
