// `qat export`.

#include "ModelFlags.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Onnx/Export.h"
#include "qat/Pipelines/Boundary.h"
#include "qat/Quantization/LevelMatrices.h"
#include "qat/TfLite/Export.h"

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

/// The signature's key for each tensor, or else the name of its node.
static SmallVector<std::string> getPortNames(const Model &model,
                                             func::FuncOp function, Side side) {
  std::vector<Signature::Entry> keys;
  if (model.signature)
    keys = side == Side::Input ? model.signature->inputs
                               : model.signature->outputs;
  SmallVector<std::string> names;
  for (StringRef tensor : getTensorNames(function, side)) {
    tensor.consume_back(":0");
    auto entry = llvm::find_if(keys, [&](const Signature::Entry &key) {
      return (key.tensor == tensor || key.tensor == tensor.str() + ":0") &&
             !llvm::is_contained(names, key.key);
    });
    std::string name = entry == keys.end() ? tensor.str() : entry->key;
    while (llvm::is_contained(names, name))
      name += "_1";
    names.push_back(name);
  }
  return names;
}

namespace {
class ExportCommand : public Command {
public:
  ExportCommand()
      : Command({"export", "write a model for LiteRT or ONNX Runtime",
                 "qat export quantized.pb -o model.tflite"}) {}

  void addFlags(Flags &flags) override {
    modelFlags.addModel(flags);
    flags
        .add("o", "FILE",
             "For LiteRT if it ends in .tflite, and otherwise an ONNX model",
             path)
        .required = true;
    modelFlags.addBoundary(flags);
    flags.addSwitch("integer-io", "For LiteRT: take and give int8, not float",
                    integerIO);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    if (integerIO && !isForLiteRt())
      return llvm::createStringError(
          "--integer-io needs an output that ends in .tflite");
    return llvm::Error::success();
  }

  LogicalResult run(const Console &console) override {
    FailureOr<OpenedModel> model = modelFlags.open(console);
    if (failed(model))
      return failure();
    model->options.unrollsLoops = true;
    return isForLiteRt() ? writeTfLite(*model, console)
                         : writeOnnx(*model, console);
  }

private:
  bool isForLiteRt() const {
    return StringRef(path).ends_with_insensitive(".tflite");
  }

  LogicalResult writeTfLite(OpenedModel &model, const Console &console) const {
    // A layer that stays in float is refused, with the remark's reason.
    ScopedDiagnosticHandler quiet(console.context, [](Diagnostic &diagnostic) {
      return success(diagnostic.getSeverity() == DiagnosticSeverity::Remark);
    });
    FailureOr<func::FuncOp> function =
        prepareFunction(*model.module, model.options);
    if (failed(function) || failed(verifyIsChain(*function)))
      return failure();
    TfLiteOptions options = {integerIO,
                             getPortNames(model, *function, Side::Input),
                             getPortNames(model, *function, Side::Output)};
    return console.writeFile(path, [&](raw_ostream &os) {
      return exportTfLite(*function, options, os);
    });
  }

  LogicalResult writeOnnx(OpenedModel &model, const Console &console) const {
    if (failed(freezeModel(*model.module, model.options)))
      return failure();
    FailureOr<func::FuncOp> function =
        convertModel(*model.module, model.options);
    if (failed(function) || failed(verifyIsChain(*function)))
      return failure();
    exposeLevelMatrices(*function);
    return console.writeFile(
        path, [&](raw_ostream &os) { return exportOnnx(*function, os); });
  }

  ModelFlags modelFlags;
  std::string path;
  bool integerIO = false;
};
} // namespace

std::unique_ptr<Command> qat::createExportCommand() {
  return std::make_unique<ExportCommand>();
}
