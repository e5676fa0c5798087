#include "Calibrating.h"

#include "qat/Calibration/Prepare.h"
#include "qat/Dialect/Graph.h"
#include "qat/TensorFlow/GraphOrder.h"

using namespace mlir;
using namespace mlir::qat;

SmallVector<NamedTensor> qat::getSampleArrays(const OpenedModel &model) {
  return llvm::map_to_vector(model.feeds, [](const Feed &feed) {
    return NamedTensor{feed.tensor, feed.data};
  });
}

ProgressFn qat::showProgress(const Console &console) {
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

void qat::addFloorFlag(Flags &flags, std::optional<double> &target) {
  flags.add("min-snr", "DB",
            "Fails below this score; by default 15, or 10 with a width below 8 "
            "bits. -inf accepts any",
            [&target](StringRef text) -> llvm::Error {
              if (llvm::to_float(text, target.emplace()) &&
                  !std::isnan(*target))
                return llvm::Error::success();
              return llvm::createStringError(
                  "must be a number of decibels, not '" + text + "'");
            });
}

FailureOr<ModelPair> ModelPair::open(const ModelFlags &floatFlags,
                                     StringRef quantizedPath,
                                     const Console &console) {
  FailureOr<OpenedModel> floatFile = floatFlags.open(console);
  if (failed(floatFile))
    return failure();
  FailureOr<Model> quantizedFile = loadModel(quantizedPath, console.context);
  if (failed(quantizedFile))
    return failure();
  FailureOr<GraphOp> graph = getOnlyGraph(*quantizedFile->module);
  if (failed(graph))
    return failure();

  // The float model has resolved the names, and has constants still to bind.
  SmallVector<NamedTensor> samples = getSampleArrays(*floatFile);
  InferenceOptions options = floatFile->options;
  NodeIndex index(*graph);
  llvm::erase_if(options.consts, [&](const auto &binding) {
    return !index.lookupTensor(binding.first);
  });
  auto quantized =
      prepareForCalibration(*quantizedFile->module, options, samples);
  if (failed(quantized))
    return failure();
  floatFile->options.outputs =
      llvm::map_to_vector(*getGraphOutputs(*graph), getTensorName);
  auto exact =
      prepareForCalibration(*floatFile->module, floatFile->options, samples);
  if (failed(exact))
    return failure();
  return ModelPair{std::move(*floatFile), std::move(*quantizedFile),
                   std::move(*exact), std::move(*quantized)};
}
