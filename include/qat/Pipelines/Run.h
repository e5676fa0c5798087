// Runs a model on arrays, in as many batches as it needs.

#ifndef QAT_PIPELINES_RUN_H
#define QAT_PIPELINES_RUN_H

#include "qat/Formats/Npy.h"
#include "qat/Pipelines/Inference.h"
#include "qat/Target/Profile.h"

namespace mlir::qat {

/// The array for an input, in the input's dtype and, but for
/// an extra axis of samples, its rank.
struct Feed {
  /// `node:port`.
  std::string tensor;
  Tensor data;
  /// What the model says of the input; unranked if nothing.
  TensorType declared;

  /// Whether the input has no batch axis, and `data` has one to stack samples.
  bool hasExtraAxis() const {
    return declared.hasRank() && data.getRank() > declared.getRank();
  }
};

struct RunOptions {
  int threads = 1;
  /// Uses the reference interpreter, and not native code.
  bool interprets = false;
  std::function<void(int64_t done, int64_t total)> progress = [](int64_t,
                                                                 int64_t) {};
  /// Empty for the host's.
  std::string cpu;
  /// Unless it is null, this gets a profile of the last batch, on one thread.
  SmallVector<KernelProfile> *profile = nullptr;
};

/// Returns all the outputs of the function that `module` becomes. Where the
/// model fixes its batch size, a short last batch is filled up only if the
/// samples provably do not mix. The batches pass through the state in order.
FailureOr<SmallVector<NamedTensor>> runModel(ModuleOp module,
                                             InferenceOptions options,
                                             ArrayRef<Feed> feeds,
                                             const RunOptions &how);

} // namespace mlir::qat

#endif // QAT_PIPELINES_RUN_H
