// Uses qat from another program: embed MODEL.pb TRAINING.pb

#include "qat/Formats/Model.h"
#include "qat/InitAll.h"
#include "qat/Pipelines/Inference.h"
#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"
#include "qat/Transforms/Rewrite.h"

/// Bytes in and bytes out, with no MLIR in sight.
static llvm::Error rewriteForTraining(const char *from, const char *to) {
  auto file = qat::readFile(from);
  if (!file)
    return file.takeError();
  llvm::Expected<std::string> rewritten = qat::quantizeTrainingOnGraphDef(
      (*file)->getBuffer(), /*numBits=*/4, "FakeQuantWithMinMaxVars");
  return rewritten ? qat::writeFile(to, *rewritten) : rewritten.takeError();
}

/// A pipeline is a function over an options struct.
static llvm::LogicalResult printAsFunction(const char *path,
                                           mlir::MLIRContext &context) {
  llvm::FailureOr<qat::Model> model = qat::loadModel(path, &context);
  if (failed(model))
    return llvm::failure();
  qat::InferenceOptions options;
  options.arithmetic = qat::Arithmetic::Float;
  auto function = qat::prepareFunction(*model->module, options);
  if (succeeded(function))
    llvm::outs() << function->getFunctionType() << '\n';
  return function;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    llvm::errs() << "usage: embed MODEL.pb TRAINING.pb\n";
    return 2;
  }
  mlir::DialectRegistry registry;
  qat::registerAllDialects(registry);
  mlir::MLIRContext context(registry);
  qat::LineDiagnosticHandler handler(&context, llvm::errs());
  return failed(printAsFunction(argv[1], context)) ||
         failed(
             qat::reportError(&context, rewriteForTraining(argv[1], argv[2])));
}
