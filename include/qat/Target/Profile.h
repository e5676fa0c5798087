// The time of each kernel, against what the CPU could do.

#ifndef QAT_TARGET_PROFILE_H
#define QAT_TARGET_PROFILE_H

#include "qat/Codegen/EntryPoint.h"

namespace mlir::qat {

class NativeModel;
class Tensor;

struct KernelProfile {
  KernelLabel label;
  /// Of one call of the model.
  double seconds = 0;
  int64_t products = 0;
  int64_t bytes = 0;
  /// What the products alone, and copying the bytes alone, would take.
  double productSeconds = 0;
  double copySeconds = 0;
};

/// Calls `model`, which was compiled for a profile, for about a second. Gives
/// the least time of each kernel that runs. Each call starts from a new state.
FailureOr<SmallVector<KernelProfile>> profileModel(NativeModel &model,
                                                   ArrayRef<Tensor> inputs);

} // namespace mlir::qat

#endif // QAT_TARGET_PROFILE_H
