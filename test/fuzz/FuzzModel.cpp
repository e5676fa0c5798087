// Imports, exports, freezes and converts a GraphDef, binary or text.

#include "qat/Dialect/Graph.h"
#include "qat/Formats/GraphDef.h"
#include "qat/InitAll.h"
#include "qat/Pipelines/Inference.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace mlir::qat;

static void require(bool condition, const char *message) {
  if (!condition)
    llvm::report_fatal_error(message);
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  DialectRegistry registry;
  qat::registerAllDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  bool hasError = false;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    hasError |= diagnostic.getSeverity() == DiagnosticSeverity::Error;
  });

  OwningOpRef<ModuleOp> module = importGraphDef({data, size}, &context);
  require(bool(module) != hasError, "import and its diagnostics disagree");
  if (!module)
    return 0;
  require(succeeded(verify(*module)), "the imported graph is invalid");
  require(
      succeeded(exportGraphDef(getOnlyGraph(*module).value(), llvm::nulls())),
      "the imported graph cannot be exported");
  if (failed(freezeModel(*module, {})) || failed(convertModel(*module, {})))
    require(hasError, "a failure went unreported");
  else
    require(succeeded(verify(*module)), "the function is invalid");
  return 0;
}
