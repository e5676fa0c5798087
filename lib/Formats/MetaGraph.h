// What a MetaGraph says about its graph.

#ifndef QAT_LIB_FORMATS_METAGRAPH_H
#define QAT_LIB_FORMATS_METAGRAPH_H

#include "saved_model.pb.h"

#include "qat/Formats/Model.h"

namespace mlir::qat {

/// Records on the model's graph the ops that TensorFlow runs to load it, and
/// the outputs of its custom ops.
void annotateGraph(const proto::MetaGraph &meta, const Model &model);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_METAGRAPH_H
