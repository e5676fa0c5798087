// An opt tool with the qat dialect and passes beside upstream's. It reads and
// writes files as the other tools do.

#include "../InitTool.h"

#include "qat/Formats/MlirText.h"
#include "qat/InitAll.h"
#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"
#include "qat/Support/Text.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;
using namespace mlir::qat;

static LogicalResult report(llvm::Error error) {
  if (!error)
    return success();
  llvm::errs() << "error: " << escapeForDisplay(toString(std::move(error)))
               << '\n';
  return failure();
}

static LogicalResult optimize(StringRef input, StringRef output,
                              DialectRegistry &registry,
                              const MlirOptMainConfig &config) {
  InputGuard inputs;
  std::unique_ptr<llvm::MemoryBuffer> source;
  if (failed(report(readText(input).moveInto(source))) ||
      failed(report(checkMlirNesting(*source))))
    return failure();
  InputGuard::note(input, FileKind::Model);
  OutputFiles files(OutputFiles::Streams::AtOnce);
  llvm::Expected<raw_ostream &> os = files.open(output, FileKind::Model);
  if (!os)
    return report(os.takeError());
  if (failed(MlirOptMain(*os, std::move(source), registry, config)))
    return failure();
  return report(files.commit());
}

static int run(int argc, char **argv) {
  DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllPasses();
  qat::registerAllDialects(registry);
  qat::registerAllPasses();
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "qat optimizer driver\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return failed(MlirOptMain(llvm::outs(), nullptr, registry, config));
  return failed(optimize(input, output, registry, config));
}

int main(int argc, char **argv) { return qat::runTool(argc, argv, run); }
