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
    flags.add("cpu", "NAME",
              "Run the code for this CPU; the host's own by default", cpu);
    flags.addSwitch(
        "profile", "Print each kernel's time, and its share of the CPU's limit",
        profiles);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    for (StringRef output : modelFlags.outputs)
      if (auto [name, file] = splitNameAndFile(output);
          name.empty() ? modelFlags.outputs.size() > 1 ||
                             !(file.ends_with(".npy") || file == "-")
                       : file.empty())
        return llvm::createStringError(
            "--output must be TENSOR=FILE.npy, not '" + output + "'");
    if (profiles &&
        (useInterpreter || threads > 1 || StringRef(cpu).contains(',')))
      return llvm::createStringError(
          "--profile times the native code for one CPU, on one thread");
    if (useInterpreter && !cpu.empty())
      return llvm::createStringError("--interpret runs no code for a --cpu");
    return modelFlags.checkUsage();
  }

  LogicalResult run(const Console &console) override;

private:
  ModelFlags modelFlags;
  int threads = 1;
  std::string cpu;
  bool useInterpreter = false, profiles = false;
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

static void printProfile(raw_ostream &os, ArrayRef<KernelProfile> kernels) {
  double total = 0;
  for (const KernelProfile &kernel : kernels)
    total += kernel.seconds;
  os << "  time, us   share   GMAC/s    GB/s  of the limit   op                "
        "layer\n";
  for (const KernelProfile &kernel : kernels) {
    double seconds = kernel.seconds;
    double limit = std::max(kernel.productSeconds, kernel.copySeconds);
    os << llvm::formatv(
        "{0,10:f1} {1,7:p1} {2,8:f1} {3,7:f1} {4,5:p0} {5,-9} {6,-17} {7}\n",
        1e6 * seconds, seconds / total,
        1e-9 * double(kernel.products) / seconds,
        1e-9 * double(kernel.bytes) / seconds, limit / seconds,
        limit == kernel.copySeconds ? "memory" : "products", kernel.label.op,
        escapeForDisplay(kernel.label.node));
  }
  os << llvm::formatv("{0,10:f1} in {1} kernels\n", 1e6 * total,
                      kernels.size());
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
  SmallVector<KernelProfile> kernels;
  std::optional<Progress> progress(std::in_place, console, "batch");
  FailureOr<SmallVector<NamedTensor>> results = runModel(
      *model->module, model->options, model->feeds,
      {threads, useInterpreter,
       [&](int64_t done, int64_t total) { progress->update(done, total); }, cpu,
       profiles ? &kernels : nullptr});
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
  if (profiles)
    printProfile(llvm::any_of(model->outputFiles, isStandardOutput)
                     ? console.err
                     : console.out,
                 kernels);
  return console.report(writeOutputs(
      model->outputFiles, llvm::map_to_vector(*selected, [&](size_t position) {
        return (*results)[position].tensor;
      })));
}

std::unique_ptr<Command> qat::createRunCommand() {
  return std::make_unique<RunCommand>();
}
