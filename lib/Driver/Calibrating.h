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
/// open stay open, whatever the samples have.
inline FailureOr<GraphOp> freezeForSamples(OpenedModel &model) {
  FailureOr<GraphOp> graph = getOnlyGraph(*model.module);
  if (failed(graph))
    return failure();
  NodeIndex index(*graph);
  for (const Feed &feed : model.feeds) {
    Value tensor = index.lookupTensor(feed.tensor);
    for (InputSpec &spec : model.options.inputs)
      if (spec.name == feed.tensor && tensor &&
          matchNode(tensor, "Placeholder"))
        spec.shape.reset();
  }
  ResourceReleaser releaser(*model.module);
  if (failed(freezeModel(*model.module, model.options)))
    return failure();
  releaser.release();
  return graph;
}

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
