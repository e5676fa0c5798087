// `qat export`.

#include "ModelFlags.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Onnx/Export.h"
#include "qat/Quantization/LevelMatrices.h"

using namespace mlir;
using namespace mlir::qat;

/// Reports state, a loop or a branch, none of which is exported.
static LogicalResult verifyIsChain(func::FuncOp function) {
  if (countStates(function) > 0)
    return emitError(function.getLoc(),
                     "an exported model keeps no variables from call to call; "
                     "make them inputs and outputs of the model");
  for (Operation &op : function.front())
    if (isControl(&op))
      return emitError(op.getLoc(),
                       "to be exported, a branch or the length of a loop must "
                       "follow from constants and static shapes; give the "
                       "shapes of the inputs, or bind them with --const");
  return success();
}

namespace {
class ExportCommand : public Command {
public:
  ExportCommand()
      : Command({"export", "write an ONNX model with QDQ nodes",
                 "qat export quantized.pb -o model.onnx"}) {}

  void addFlags(Flags &flags) override {
    modelFlags.addModel(flags);
    flags.add("o", "FILE", "The ONNX model", path).required = true;
    modelFlags.addBoundary(flags);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    if (StringRef(path).ends_with(".tflite"))
      return llvm::createStringError(
          "qat export writes ONNX; docs/other-runtimes.md shows the way to "
          "TFLite");
    return llvm::Error::success();
  }

  LogicalResult run(const Console &console) override {
    FailureOr<OpenedModel> model = modelFlags.open(console);
    if (failed(model))
      return failure();
    model->options.unrollsLoops = true;
    if (failed(freezeModel(*model->module, model->options)))
      return failure();
    FailureOr<func::FuncOp> function =
        convertModel(*model->module, model->options);
    if (failed(function) || failed(verifyIsChain(*function)))
      return failure();
    exposeLevelMatrices(*function);
    return console.writeFile(
        path, [&](raw_ostream &os) { return exportOnnx(*function, os); });
  }

private:
  ModelFlags modelFlags;
  std::string path;
};
} // namespace

std::unique_ptr<Command> qat::createExportCommand() {
  return std::make_unique<ExportCommand>();
}
