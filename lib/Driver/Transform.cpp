// `qat transform`.

#include "Command.h"

#include "qat/Dialect/Graph.h"
#include "qat/Formats/Model.h"
#include "qat/Transforms/GraphTransforms.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class TransformCommand : public Command {
public:
  TransformCommand()
      : Command({"transform", "stand in for TensorFlow's graph transform tool",
                 "qat transform --in_graph=in.pb --out_graph=out.pb --inputs=x "
                 "--outputs=y --transforms=fold_constants"}) {}

  void addFlags(Flags &flags) override {
    flags.add("in-graph", "FILE", "The model", inputPath).required = true;
    flags.add("out-graph", "FILE", "The result", outputPath).required = true;
    flags.add("inputs", "A,B", "The nodes that are fed", inputs);
    flags.add("outputs", "A,B", "The nodes that are fetched", outputs);
    flags
        .add("transforms", "LIST", "Names, each perhaps with (arg=value, ...)",
             [this](StringRef text) {
               return parseTransforms(text).moveInto(transforms);
             })
        .required = true;
    flags.addSwitch("output-as-text", "Write a text GraphDef", asText);
  }

  LogicalResult run(const Console &console) override;

private:
  std::string inputPath, outputPath, inputs, outputs;
  std::vector<TransformCall> transforms;
  bool asText = false;
};

} // namespace

/// Null for an empty list, which leaves the choice to the graph.
static ArrayAttr parseNames(MLIRContext *context, StringRef list) {
  SmallVector<StringRef> names;
  for (StringRef name : llvm::split(list, ','))
    if (!name.trim().empty())
      names.push_back(name.trim());
  return names.empty() ? nullptr : Builder(context).getStrArrayAttr(names);
}

LogicalResult TransformCommand::run(const Console &console) {
  FailureOr<Model> model =
      loadModel(inputPath, console.context, {.readVariables = false});
  if (failed(model))
    return failure();
  FailureOr<GraphOp> graph = getOnlyGraph(*model->module);
  if (failed(graph))
    return failure();
  if (ArrayAttr names = parseNames(console.context, inputs))
    graph->setInputsAttr(names);
  if (ArrayAttr names = parseNames(console.context, outputs))
    graph->setOutputsAttr(names);
  if (failed(applyTransforms(*model->module, transforms)))
    return failure();

  return console.writeFile(
      outputPath,
      [&](raw_ostream &os) {
        return exportGraphDef(*getOnlyGraph(*model->module), os,
                              asText ? ProtoFormat::Text : ProtoFormat::Binary);
      },
      FileKind::Model);
}

std::unique_ptr<Command> qat::createTransformCommand() {
  return std::make_unique<TransformCommand>();
}
