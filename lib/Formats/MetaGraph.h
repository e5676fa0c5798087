// What a MetaGraph says about its graph.

#ifndef QAT_LIB_FORMATS_METAGRAPH_H
#define QAT_LIB_FORMATS_METAGRAPH_H

#include "saved_model.pb.h"

#include "qat/Formats/Model.h"

namespace mlir::qat {

/// Names in the model's graph the ops that TensorFlow runs to load it.
void recordLoadingOps(const proto::MetaGraph &meta, const Model &model);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_METAGRAPH_H
