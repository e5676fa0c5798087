// What `qat quantize` and `qat report` share.

#ifndef QAT_LIB_DRIVER_CALIBRATING_H
#define QAT_LIB_DRIVER_CALIBRATING_H

#include "ModelFlags.h"

#include "qat/Calibration/Samples.h"
#include "qat/Dialect/Graph.h"

namespace mlir::qat {

inline SmallVector<NamedTensor> getSampleArrays(const OpenedModel &model) {
  return llvm::map_to_vector(model.feeds, [](const Feed &feed) {
    return NamedTensor{feed.tensor, feed.data};
  });
}

/// Freezes the model and folds its norms. The sizes that a placeholder leaves
/// open stay open, unless a loop needs those of the samples to be unrolled.
FailureOr<GraphOp> freezeForSamples(OpenedModel &model);

inline ProgressFn showProgress(const Console &console) {
  auto shown =
      std::make_shared<std::pair<std::string, std::optional<Progress>>>();
  return [shown, &console](StringRef step, int64_t done, int64_t total) {
    if (std::exchange(shown->first, step.str()) != step)
      shown->second.emplace(console, step);
    shown->second->update(done, total);
    if (done + 1 == total)
      shown->first.clear(), shown->second.reset();
  };
}

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_CALIBRATING_H
