// `qat rewrite`.

#include "ModelFlags.h"

#include "qat/Transforms/Rewrite.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class RewriteCommand : public Command {
public:
  RewriteCommand()
      : Command({"rewrite", "add quantizers for quantization-aware training",
                 "qat rewrite model.meta -o quantized.meta --num-bits=4"}) {}

  void addFlags(Flags &flags) override;
  llvm::Error checkUsage(const Flags &flags) override;
  LogicalResult run(const Console &console) override;

private:
  void addVariableFlags(Flags &flags);

  ModelFlags model;
  BitWidthFlags bits;
  RewriteOptions options;
  std::string outputPath;
  std::string scheme = "full";
  std::string mode = "train";
};

} // namespace

void RewriteCommand::addVariableFlags(Flags &flags) {
  flags.addSwitch("resource-variables", "Keep ranges in resource variables",
                  options.resource);
  flags.addSwitch("separate-towers", "Give each tower ranges of its own",
                  options.separateTowers);
  flags.add("variable-scope", "SCOPE", "A prefix for the checkpoint keys",
            options.variableScope);
  flags.add("name-scope", "SCOPE", "A prefix to drop from the checkpoint keys",
            options.nameScope);
  flags.addSwitch("in-place",
                  "Only add nodes and move edges, as a live graph allows",
                  options.inPlace);
}

void RewriteCommand::addFlags(Flags &flags) {
  constexpr int64_t kLongestDelay = std::numeric_limits<int64_t>::max();
  model.addModel(flags);
  flags
      .add("o", "OUT",
           "The result: a MetaGraph if named .meta, a GraphDef if .pb or "
           ".pbtxt, and otherwise of the model's own kind",
           outputPath)
      .required = true;
  flags.addChoice("scheme", "Where quantizers go", scheme,
                  {"inputs", "layers", "full"});
  flags.addChoice("mode", "Whether runs update the ranges", mode,
                  {"train", "eval"});
  bits.add(flags, 1, 63);
  flags.addInteger("edge-bits",
                   "Scheme full: the least width of the inputs, the outputs "
                   "and the first and last weights",
                   options.widths.edgeBits, kFewestBits, kMostBits);
  flags.add("output", "TENSOR", "Scheme full: quantize only what this needs",
            model.outputs);
  flags.addChoice("quant-op", "Scheme inputs: the quantizer", options.quantOp,
                  {"QuantizeAndDequantizeV2", "FakeQuantWithMinMaxVars"});
  flags.addSwitch("symmetric", "Scheme layers: make zero the middle level",
                  options.symmetric);
  flags.add("scope", "SCOPE", "Scheme layers: quantize only this name scope",
            options.scope);
  flags.addInteger("quant-delay", "The run from which quantizers act",
                   options.delay, 0, kLongestDelay);
  flags.addInteger("freeze-bn-delay",
                   "The run from which norms use their moving statistics",
                   options.freezeDelay, 0, kLongestDelay);
  addVariableFlags(flags);
}

llvm::Error RewriteCommand::checkUsage(const Flags &flags) {
  options.scheme = *parseScheme(scheme);
  options.training = mode == "train";
  options.widths.weightBits = bits.getWeightBits();
  options.widths.activationBits = bits.getActivationBits();
  if (!options.scope.empty() && !options.scope.ends_with('/'))
    options.scope += '/';
  for (StringRef name : {"edge-bits", "output"})
    if (options.scheme != Scheme::Full && flags.isGiven(name))
      return llvm::createStringError("--" + name + " needs --scheme=full");
  return options.verify();
}

LogicalResult RewriteCommand::run(const Console &console) {
  model.load.readVariables = false;
  FailureOr<OpenedModel> opened = model.open(console);
  if (failed(opened))
    return failure();
  FailureOr<GraphOp> graph = getOnlyGraph(*opened->module);
  if (failed(graph))
    return failure();
  if (ArrayRef<std::string> outputs = opened->options.outputs; !outputs.empty())
    graph->setOutputsAttr(
        Builder(console.context)
            .getStrArrayAttr(llvm::to_vector_of<StringRef>(outputs)));

  ProtoFormat format = getProtoFormat(outputPath);
  bool isMetaGraph =
      outputPath.ends_with(".meta") ||
      (!opened->metaGraph.empty() && format == ProtoFormat::Binary &&
       !outputPath.ends_with(".pb"));
  ExpandOptions expandOptions{.requireRestore =
                                  options.scheme == Scheme::Inputs,
                              .hasCollections = isMetaGraph || options.inPlace,
                              .inPlace = options.inPlace};
  if (failed(rewriteGraph(*graph, options, expandOptions)))
    return failure();

  return console.writeFile(
      outputPath,
      [&](raw_ostream &os) {
        return isMetaGraph ? exportMetaGraph(*opened, os)
                           : exportGraphDef(*graph, os, format);
      },
      FileKind::Model);
}

std::unique_ptr<Command> qat::createRewriteCommand() {
  return std::make_unique<RewriteCommand>();
}
