// The pipeline for opt tools, whose options are text.

#include "qat/Pipelines/Compile.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
struct TextOptions : PassPipelineOptions<TextOptions> {
  ListOption<std::string> inputs{
      *this, "inputs", llvm::cl::desc("Tensors to feed: NAME or NAME=?x28x28")};
  ListOption<std::string> outputs{*this, "outputs",
                                  llvm::cl::desc("Tensors to compute")};
  ListOption<std::string> consts{
      *this, "consts", llvm::cl::desc("Scalars to bind, such as keep_prob=1")};
  Option<std::string> checkpoint{
      *this, "checkpoint",
      llvm::cl::desc("The prefix of the variables' checkpoint")};
  Option<bool> integer{
      *this, "integer",
      llvm::cl::desc("Use integers wherever quantizers allow it"),
      llvm::cl::init(true)};
  Option<bool> integerIO{
      *this, "integer-io",
      llvm::cl::desc("Take and give quantized tensors as levels")};
  Option<bool> fusedMultiplyAdd{
      *this, "fused-multiply-add",
      llvm::cl::desc("Round the quantizers' multiply-adds once")};
  Option<std::string> triple{
      *this, "target", llvm::cl::desc("The triple; the host's by default")};
  Option<std::string> cpu{*this, "cpu",
                          llvm::cl::desc("The CPU; the host's by default")};
  Option<bool> vectorize{*this, "vectorize",
                         llvm::cl::desc("Emit vector loops"),
                         llvm::cl::init(true)};
  Option<std::string> prefix{*this, "prefix",
                             llvm::cl::desc("Starts every exported symbol"),
                             llvm::cl::init("model")};
  Option<std::string> stopAfter{*this, "stop-after",
                                llvm::cl::desc("The last phase"),
                                llvm::cl::init("llvm")};
};
} // namespace

static llvm::Expected<PipelineOptions> readOptions(const TextOptions &text) {
  PipelineOptions options = {
      .codegen = {text.triple, text.cpu, text.prefix, text.vectorize},
      .checkpoint = text.checkpoint};
  InferenceOptions &inference = options.inference;
  for (StringRef input : text.inputs)
    if (llvm::Error error =
            InputSpec::parse(input).moveInto(inference.inputs.emplace_back()))
      return error;
  inference.outputs.assign(text.outputs.begin(), text.outputs.end());
  for (StringRef binding : text.consts) {
    auto [name, value] = binding.rsplit('=');
    if (value.empty())
      return llvm::createStringError("'" + binding +
                                     "' is not of the form NAME=VALUE");
    inference.consts.emplace_back(name, value);
  }
  inference.arithmetic = text.integer ? Arithmetic::Integer : Arithmetic::Float;
  inference.fusedMultiplyAdd = text.fusedMultiplyAdd;
  inference.integerIO = text.integerIO;
  return options;
}

static LogicalResult
buildFromText(OpPassManager &manager, StringRef words,
              function_ref<LogicalResult(const Twine &)> report) {
  TextOptions text;
  if (failed(text.parseFromString(words)))
    return failure();
  std::optional<Phase> last = parsePhase(text.stopAfter);
  if (!last)
    return report("there is no phase '" + text.stopAfter + "'");
  llvm::Expected<PipelineOptions> options = readOptions(text);
  if (!options)
    return report(toString(options.takeError()));
  buildPipeline(manager, *options, Phase::Imported, *last);
  return success();
}

void qat::registerPipelines() {
  registerPassPipeline(
      "qat-compile-pipeline", "Compiles an imported graph to the LLVM dialect",
      buildFromText,
      [](function_ref<void(const mlir::detail::PassOptions &)> describe) {
        describe(TextOptions());
      });
}
