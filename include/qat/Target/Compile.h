// From a function of typed ops to native code behind the generated C API.

#ifndef QAT_TARGET_COMPILE_H
#define QAT_TARGET_COMPILE_H

#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace mlir::qat {

enum class ArtifactKind { Object, SharedLibrary, Assembly, WebAssemblyModule };

/// What an object takes of a microcontroller's flash, before it is linked.
struct FlashUse {
  int64_t codeBytes = 0;
  int64_t constantBytes = 0;
};

struct Artifact {
  std::string code;
  std::string header;
  EntryPoint entryPoint;
  /// The most that a call takes, with the system's libraries.
  int64_t stackBytes = 0;
  /// Only of an object for a target with little memory.
  std::optional<FlashUse> flash;
};

/// Compiles the only public function of `module`, which is consumed. Integer
/// conversion, if wanted, has already been done. A module in a later phase goes
/// on from there. `onStep` hears the name of each step that starts.
FailureOr<Artifact> compileFunction(
    ModuleOp module, const CodegenOptions &options, ArtifactKind kind,
    function_ref<void(StringRef)> onStep = [](StringRef) {});

/// The JavaScript module that loads the WebAssembly module in `fileName`.
std::string emitLoader(StringRef fileName, StringRef prefix);

/// Whether `text` is a header or a loader that some version of qat wrote.
bool isGeneratedHeader(StringRef text);

} // namespace mlir::qat

#endif // QAT_TARGET_COMPILE_H
