// The flags of `qat compile` that the file of a phase remembers, so that going
// on from it needs none of them again.

#ifndef QAT_LIB_DRIVER_SETTINGS_H
#define QAT_LIB_DRIVER_SETTINGS_H

#include "ModelFlags.h"

#include "qat/Codegen/Pipeline.h"

namespace mlir::qat {

/// Fills in the flags that are not given from what `module` records, and
/// reports a given one that comes too late for its phase. Then `module` records
/// the flags in force, and `model` has lost the boundary that is drawn already.
LogicalResult mergeSettings(ModuleOp module, const Flags &flags,
                            ModelFlags &model, CodegenOptions &codegen);

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_SETTINGS_H
