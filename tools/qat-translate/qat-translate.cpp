// Translates between TensorFlow's files and the qat dialect.

#include "../InitTool.h"

#include "qat/Dialect/Graph.h"
#include "qat/Formats/MlirText.h"
#include "qat/Formats/Model.h"
#include "qat/InitAll.h"
#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/AsmState.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;
using namespace mlir::qat;
namespace cl = llvm::cl;

namespace {
enum class Action { ImportGraphDef, ImportModel, Export, ExportText };

struct Flags {
  cl::OptionCategory category{"Translation options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<input>"), cl::init("-"),
                             cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("Output file"), cl::init("-"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<Action> action{
      cl::desc("Translation:"), cl::Required, cl::cat(category),
      cl::values(clEnumValN(Action::ImportGraphDef, "import-graphdef",
                            "Binary or text GraphDef to MLIR"),
                 clEnumValN(Action::ImportModel, "import-model",
                            "Any model to MLIR, with its variables' values"),
                 clEnumValN(Action::Export, "export-graphdef",
                            "MLIR to a binary GraphDef"),
                 clEnumValN(Action::ExportText, "export-graphdef-text",
                            "MLIR to a text GraphDef"))};
  cl::opt<std::string> checkpoint{
      "checkpoint", cl::value_desc("prefix"),
      cl::desc("For --import-model: the checkpoint"), cl::cat(category)};
  cl::opt<std::string> signature{"signature", cl::value_desc("name"),
                                 cl::desc("For --import-model: the signature"),
                                 cl::cat(category)};
  cl::list<std::string> tags{"tags", cl::CommaSeparated, cl::value_desc("tags"),
                             cl::desc("For --import-model: the graph's tags"),
                             cl::cat(category)};
  cl::opt<bool> bytecode{"emit-bytecode", cl::desc("Write MLIR as bytecode"),
                         cl::cat(category)};
};
} // namespace

static OwningOpRef<ModuleOp> read(Flags &flags, MLIRContext &context) {
  LoadOptions options = {flags.checkpoint,
                         flags.signature,
                         {flags.tags.begin(), flags.tags.end()},
                         /*readVariables=*/flags.action == Action::ImportModel};
  FailureOr<Model> model = loadModel(flags.input, &context, options);
  return succeeded(model) ? std::move(model->module) : nullptr;
}

static LogicalResult write(Flags &flags, ModuleOp module, raw_ostream &os) {
  if (flags.action == Action::Export || flags.action == Action::ExportText) {
    FailureOr<GraphOp> graph = getOnlyGraph(module);
    ProtoFormat format = flags.action == Action::Export ? ProtoFormat::Binary
                                                        : ProtoFormat::Text;
    return failed(graph) ? failure() : exportGraphDef(*graph, os, format);
  }
  if (flags.bytecode)
    return writeBytecodeToFile(module, os);
  printMlir(module, os);
  os << '\n';
  return success();
}

static LogicalResult translate(Flags &flags, MLIRContext &context) {
  InputGuard inputs;
  OwningOpRef<ModuleOp> module = read(flags, context);
  if (!module)
    return failure();
  return writeFile(&context, flags.output, FileKind::Model,
                   [&](raw_ostream &os) { return write(flags, *module, os); });
}

static int run(int argc, char **argv) {
  Flags flags;
  registerAsmPrinterCLOptions();
  cl::SetVersionPrinter(
      [](raw_ostream &os) { os << "qat-translate " QAT_VERSION "\n"; });
  cl::HideUnrelatedOptions(flags.category);
  if (!cl::ParseCommandLineOptions(argc, argv, "qat translation driver\n",
                                   &llvm::errs()))
    return 2;

  DialectRegistry registry;
  qat::registerAllDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  LineDiagnosticHandler handler(&context, llvm::errs());
  return failed(translate(flags, context));
}

int main(int argc, char **argv) { return qat::runTool(argc, argv, run); }
