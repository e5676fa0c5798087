// The entry points of `mlir-opt --load-dialect-plugin` and
// `--load-pass-plugin`.

#include "qat/InitAll.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "Qat", QAT_VERSION,
      [](DialectRegistry *registry) { qat::registerAllDialects(*registry); }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Qat", QAT_VERSION, qat::registerAllPasses};
}
