// `qat run`.

#include "Batches.h"

#include "qat/Codegen/Passes.h"
#include "qat/Formats/Npy.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Pipelines/Boundary.h"
#include "qat/Support/Files.h"
#include "qat/Target/NativeModel.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class RunCommand : public Command {
public:
  RunCommand()
      : Command(
            {"run", "compute outputs from .npy inputs",
             "qat run model.pb --input images=x.npy --output logits=y.npy"}) {}

  void addFlags(Flags &flags) override {
    modelFlags.addModel(flags);
    modelFlags.addBoundary(flags, ModelFlags::Outputs::Files);
    modelFlags.addArithmetic(flags);
    flags.addInteger("threads", "Threads for the native code; 1 by default",
                     threads, 1, 1024);
    flags.addSwitch("interpret", "Use the slow reference interpreter",
                    useInterpreter);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    for (StringRef output : modelFlags.outputs)
      if (auto [name, file] = splitNameAndFile(output);
          name.empty() ? modelFlags.outputs.size() > 1 ||
                             !(file.ends_with(".npy") || file == "-")
                       : file.empty())
        return llvm::createStringError(
            "--output must be TENSOR=FILE.npy, not '" + output + "'");
    return modelFlags.checkUsage();
  }

  LogicalResult run(const Console &console) override;

private:
  FailureOr<SmallVector<Tensor>> execute(OpenedModel &model,
                                         func::FuncOp function,
                                         const Batches &batches,
                                         const Console &console);

  ModelFlags modelFlags;
  int threads = 1;
  bool useInterpreter = false;
};
} // namespace

/// The options with each fed input at the size of its batches.
static InferenceOptions withStaticSizes(const OpenedModel &model,
                                        const Batches &batches) {
  InferenceOptions options = model.options;
  for (InputSpec &input : options.inputs)
    for (const Feed &feed : model.feeds)
      if (feed.tensor == input.name)
        input.shape.emplace(batches.slice(feed, 0).getShape());
  return options;
}

/// Whether the open axes all hold the same number of samples, and several. A
/// size of 1 must be static to stretch in a broadcast.
static bool hasOpenBatch(const OpenedModel &model, const Batches &batches) {
  SetVector<int64_t> counts;
  for (const Feed &feed : model.feeds)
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
static FailureOr<func::FuncOp> prepare(OpenedModel &model,
                                       const Batches &batches, bool keepOpen) {
  ModuleOp module = *model.module;
  if (keepOpen && hasOpenBatch(model, batches)) {
    if (failed(freezeModel(module, model.options)))
      return failure();
    model.options.consts.clear();
    if (canLoopOverSamples(module, model.options) &&
        failed(convertModel(module, model.options)))
      return failure();
  }
  return prepareFunction(module, withStaticSizes(model, batches));
}

static FailureOr<SmallVector<const Feed *>>
matchArguments(func::FuncOp function, ArrayRef<Feed> feeds,
               const Batches &batches, const Console &console) {
  SmallVector<const Feed *> matched;
  for (auto [name, argument] : llvm::zip(getTensorNames(function, Side::Input),
                                         function.getArgumentTypes())) {
    const Feed *feed =
        llvm::find_if(feeds, [&, &name = name](const Feed &feed) {
          return feed.tensor == name;
        });
    if (feed == feeds.end())
      return console.emitError()
             << "input '" << name << "' has no data; give it "
             << "with --input NAME=FILE.npy or --const NAME=VALUE";
    Tensor data = batches.slice(*feed, 0);
    auto type = dyn_cast<TensorType>(argument);
    if (!type || getScalarType(type.getElementType()) != data.getType() ||
        failed(
            verifyCompatibleShape(type, data.getTensorType(console.context))))
      return console.emitError()
             << "input '" << name << "' is " << argument
             << ", but the array is "
             << formatType(data.getTensorType(console.context));
    matched.push_back(feed);
  }
  return matched;
}

FailureOr<SmallVector<Tensor>> RunCommand::execute(OpenedModel &model,
                                                   func::FuncOp function,
                                                   const Batches &batches,
                                                   const Console &console) {
  auto feeds = matchArguments(function, model.feeds, batches, console);
  if (failed(feeds))
    return failure();
  SmallVector<std::string> names = getTensorNames(function, Side::Output);
  FailureOr<NativeModel> native;
  if (!useInterpreter &&
      failed(native = NativeModel::compile(*model.module, {}, threads)))
    return failure();

  SmallVector<Tensor> outputs(names.size());
  Progress progress(console, "batch");
  for (int64_t batch = 0; batch < batches.size(); ++batch) {
    progress.update(batch, batches.size());
    auto inputs = llvm::map_to_vector(
        *feeds, [&](const Feed *feed) { return batches.slice(*feed, batch); });
    FailureOr<SmallVector<Tensor>> results =
        useInterpreter ? interpret(function, inputs) : native->run(inputs);
    if (failed(results))
      return failure();
    for (auto [name, result, output] : llvm::zip(names, *results, outputs))
      if (failed(batches.collect(result, batch, output)))
        return console.emitError()
               << "output '" << name
               << "' has no batch axis, so the input must "
               << "hold exactly as many samples as the model takes";
  }
  return outputs;
}

static void printTensor(raw_ostream &os, StringRef name, const Tensor &tensor,
                        MLIRContext *context) {
  constexpr int64_t kShownValues = 10;
  os << escapeForDisplay(name) << "  "
     << formatType(tensor.getTensorType(context)) << " ";
  for (int64_t index = 0; index < std::min(tensor.size(), kShownValues);
       ++index)
    if (isFloat(tensor.getType()))
      os << llvm::format(" %g", tensor.getFloat(index));
    else
      os << ' ' << tensor.getInt(index);
  os << (tensor.size() > kShownValues ? " ...\n" : "\n");
}

static llvm::Error writeOutputs(ArrayRef<std::string> paths,
                                ArrayRef<Tensor> outputs) {
  OutputFiles files;
  for (auto [path, output] : llvm::zip(paths, outputs)) {
    llvm::Expected<raw_ostream &> os = files.open(path, FileKind::Array);
    if (!os)
      return os.takeError();
    writeNpy(output, *os);
  }
  return files.commit();
}

/// The position among the function's results of each output asked for.
static FailureOr<SmallVector<size_t>> selectResults(const OpenedModel &model,
                                                    ArrayRef<std::string> names,
                                                    bool hadGraph,
                                                    const Console &console) {
  if (model.options.outputs.empty() && !model.outputFiles.empty() &&
      names.size() != 1)
    return console.emitError()
           << "write --output TENSOR=FILE to say which output "
           << "is wanted; the model has " << llvm::join(names, ", ");
  if (hadGraph || model.options.outputs.empty())
    return llvm::to_vector(llvm::seq(names.size()));
  return llvm::map_to_vector(model.options.outputs, [&](StringRef name) {
    return size_t(llvm::find(names, name) - names.begin());
  });
}

LogicalResult RunCommand::run(const Console &console) {
  FailureOr<OpenedModel> model = modelFlags.open(console);
  if (failed(model))
    return failure();
  FailureOr<Batches> batches = Batches::plan(model->feeds, console);
  if (failed(batches))
    return failure();
  bool hadGraph = model->getGraph() != nullptr;
  ResourceReleaser releaser(*model->module);
  FailureOr<func::FuncOp> function =
      prepare(*model, *batches, /*keepOpen=*/!useInterpreter);
  if (failed(function))
    return failure();
  releaser.release();

  SmallVector<std::string> names = getTensorNames(*function, Side::Output);
  auto selected = selectResults(*model, names, hadGraph, console);
  if (failed(selected))
    return failure();
  auto results = execute(*model, *function, *batches, console);
  if (failed(results))
    return failure();
  if (model->outputFiles.empty())
    for (auto [name, result] : llvm::zip(names, *results))
      printTensor(console.out, name, result, console.context);
  return console.report(writeOutputs(
      model->outputFiles, llvm::map_to_vector(*selected, [&](size_t position) {
        return (*results)[position];
      })));
}

std::unique_ptr<Command> qat::createRunCommand() {
  return std::make_unique<RunCommand>();
}
