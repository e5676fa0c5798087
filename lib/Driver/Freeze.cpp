// `qat freeze`.

#include "ModelFlags.h"

#include "qat/Dialect/Graph.h"
#include "qat/Formats/SignatureKeys.h"
#include "qat/Transforms/CpuKernels.h"
#include "qat/Transforms/Training.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class FreezeCommand : public Command {
public:
  FreezeCommand()
      : Command({"freeze", "write the inference graph, with constant weights",
                 "qat freeze model.ckpt.meta -o frozen.pb --output logits "
                 "--const keep_prob=1"}) {}

  void addFlags(Flags &flags) override {
    modelFlags.addModel(flags);
    flags.add("o", "FILE", "The GraphDef; as text if it ends in .pbtxt", path)
        .required = true;
    modelFlags.addBoundary(flags);
    flags.addSwitch("fold-batch-norm", "Also fold batch norms into the weights",
                    foldBatchNorm);
  }

  LogicalResult run(const Console &console) override {
    FailureOr<OpenedModel> model = modelFlags.open(console);
    if (failed(model))
      return failure();
    model->options.arithmetic =
        foldBatchNorm ? Arithmetic::Integer : Arithmetic::Float;
    FailureOr<GraphOp> graph = getOnlyGraph(*model->module);
    if (failed(graph) || failed(freezeModel(*model->module, model->options)))
      return failure();
    adaptToCpuKernels(*graph);
    if (failed(expandToTensorFlow(*graph)))
      return failure();
    storeSignatureKeys(*model);
    return console.writeFile(
        path,
        [&](raw_ostream &os) {
          return exportGraphDef(*graph, os, getProtoFormat(path));
        },
        FileKind::Model);
  }

private:
  ModelFlags modelFlags;
  std::string path;
  bool foldBatchNorm = false;
};
} // namespace

std::unique_ptr<Command> qat::createFreezeCommand() {
  return std::make_unique<FreezeCommand>();
}
