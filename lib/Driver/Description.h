// What `qat inspect` says about a model, as JSON.

#ifndef QAT_LIB_DRIVER_DESCRIPTION_H
#define QAT_LIB_DRIVER_DESCRIPTION_H

#include "ModelFlags.h"

#include "llvm/Support/JSON.h"

namespace mlir::qat {

/// Consumes a model that was loaded without its variables.
FailureOr<llvm::json::Object> describeModel(OpenedModel &model);

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_DESCRIPTION_H
