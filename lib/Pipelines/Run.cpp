#include "qat/Pipelines/Run.h"

#include "Batches.h"
#include "qat/Codegen/Passes.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Pipelines/Boundary.h"
#include "qat/Target/NativeModel.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// Whether the open axes all hold the same number of samples, and several. A
/// size of 1 must be static to stretch in a broadcast.
static bool hasOpenBatch(ArrayRef<Feed> feeds, const Batches &batches) {
  SetVector<int64_t> counts;
  for (const Feed &feed : feeds)
    if (feed.data.getRank() > 0 &&
        (!feed.declared.hasRank() || feed.declared.isDynamicDim(0)))
      counts.insert(batches.slice(feed, 0).getShape()[0]);
  return batches.size() == 1 && counts.size() == 1 && counts.front() > 1;
}

static bool canLoopOverSamples(ModuleOp module,
                               const InferenceOptions &options) {
  ScopedDiagnosticHandler quiet(module.getContext(), [](Diagnostic &) {});
  OwningOpRef<ModuleOp> trial = module.clone();
  FailureOr<func::FuncOp> function = convertModel(*trial, options);
  return succeeded(function) && loopsOverSamples(*function);
}

/// The batch axis stays open if the code can then loop over samples, in a small
/// arena. Otherwise static sizes give better code.
static FailureOr<func::FuncOp> prepare(ModuleOp module,
                                       InferenceOptions options,
                                       ArrayRef<Feed> feeds,
                                       const Batches &batches, bool keepOpen) {
  if (keepOpen && hasOpenBatch(feeds, batches)) {
    if (failed(freezeModel(module, options)))
      return failure();
    options.consts.clear();
    if (canLoopOverSamples(module, options) &&
        failed(convertModel(module, options)))
      return failure();
  }
  for (InputSpec &input : options.inputs)
    for (const Feed &feed : feeds)
      if (feed.tensor == input.name)
        input.shape.emplace(batches.slice(feed, 0).getShape());
  return prepareFunction(module, options);
}

static FailureOr<SmallVector<const Feed *>>
matchArguments(func::FuncOp function, ArrayRef<Feed> feeds,
               const Batches &batches) {
  MLIRContext *context = function.getContext();
  SmallVector<const Feed *> matched;
  for (auto [name, argument] : llvm::zip(getTensorNames(function, Side::Input),
                                         function.getArgumentTypes())) {
    const Feed *feed =
        llvm::find_if(feeds, [&, &name = name](const Feed &feed) {
          return feed.tensor == name;
        });
    if (feed == feeds.end())
      return emitError(UnknownLoc::get(context), "input '")
             << name << "' has no data; give it with --input NAME=FILE.npy or "
             << "--const NAME=VALUE";
    Tensor data = batches.slice(*feed, 0);
    auto type = dyn_cast<TensorType>(argument);
    if (!type || getScalarType(type.getElementType()) != data.getType() ||
        failed(verifyCompatibleShape(type, data.getTensorType(context))))
      return emitError(UnknownLoc::get(context), "input '")
             << name << "' is " << argument << ", but the array is "
             << formatType(data.getTensorType(context));
    matched.push_back(feed);
  }
  return matched;
}

FailureOr<SmallVector<NamedTensor>> qat::runModel(ModuleOp module,
                                                  InferenceOptions options,
                                                  ArrayRef<Feed> feeds,
                                                  const RunOptions &how) {
  Location nowhere = UnknownLoc::get(module.getContext());
  FailureOr<Batches> batches = Batches::plan(feeds, nowhere);
  if (failed(batches))
    return failure();
  ResourceReleaser releaser(module);
  FailureOr<func::FuncOp> function =
      prepare(module, std::move(options), feeds, *batches, !how.interprets);
  if (failed(function))
    return failure();
  releaser.release();
  auto arguments = matchArguments(*function, feeds, *batches);
  if (failed(arguments) || failed(batches->verifyFilling(*function)))
    return failure();
  auto outputs = llvm::map_to_vector(
      getTensorNames(*function, Side::Output),
      [](const std::string &name) { return NamedTensor{name}; });
  SmallVector<Tensor> state;
  for (Attribute first :
       how.interprets ? getInitialState(*function) : ArrayRef<Attribute>())
    state.push_back(Tensor::fromAttr(first).value_or(Tensor()));
  CodegenOptions codegen{.cpu = how.cpu, .profile = how.profile != nullptr};
  FailureOr<NativeModel> native;
  if (!how.interprets &&
      failed(native = NativeModel::compile(module, codegen, how.threads)))
    return failure();

  for (int64_t batch : llvm::seq(batches->size())) {
    how.progress(batch, batches->size());
    auto inputs = llvm::map_to_vector(*arguments, [&](const Feed *feed) {
      return batches->slice(*feed, batch);
    });
    inputs.append(state);
    FailureOr<SmallVector<Tensor>> results =
        how.interprets ? interpret(*function, inputs) : native->run(inputs);
    if (failed(results))
      return failure();
    state.assign(ArrayRef(*results).drop_front(outputs.size()));
    for (auto [result, output] : llvm::zip(*results, outputs))
      if (failed(batches->collect(result, batch, output.tensor)))
        return emitError(nowhere, "output '")
               << output.name << "' has no batch axis, so the input must hold "
               << "exactly as many samples as the model takes";
    if (how.profile && batch == batches->size() - 1) {
      auto kernels = profileModel(*native, inputs);
      if (failed(kernels))
        return failure();
      *how.profile = std::move(*kernels);
    }
  }
  return outputs;
}
