// `qat run`.

#include "ModelFlags.h"

#include "qat/Formats/Npy.h"
#include "qat/Pipelines/Boundary.h"
#include "qat/Support/Files.h"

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
  ModelFlags modelFlags;
  int threads = 1;
  bool useInterpreter = false;
};
} // namespace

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
  bool hadGraph = model->getGraph() != nullptr;
  std::optional<Progress> progress(std::in_place, console, "batch");
  FailureOr<SmallVector<NamedTensor>> results =
      runModel(*model->module, model->options, model->feeds,
               {threads, useInterpreter, [&](int64_t done, int64_t total) {
                  progress->update(done, total);
                }});
  progress.reset();
  if (failed(results))
    return failure();
  auto names = llvm::map_to_vector(
      *results, [](const NamedTensor &result) { return result.name; });
  auto selected = selectResults(*model, names, hadGraph, console);
  if (failed(selected))
    return failure();
  if (model->outputFiles.empty())
    for (const auto &[name, result] : *results)
      printTensor(console.out, name, result, console.context);
  return console.report(writeOutputs(
      model->outputFiles, llvm::map_to_vector(*selected, [&](size_t position) {
        return (*results)[position].tensor;
      })));
}

std::unique_ptr<Command> qat::createRunCommand() {
  return std::make_unique<RunCommand>();
}
