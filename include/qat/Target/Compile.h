// From a function of typed ops to native code behind the generated C API.

#ifndef QAT_TARGET_COMPILE_H
#define QAT_TARGET_COMPILE_H

#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace mlir::qat {

enum class ArtifactKind { Object, SharedLibrary, Assembly };

struct Artifact {
  std::string code;
  std::string header;
  EntryPoint entryPoint;
};

/// Compiles the only public function of `module`, which is consumed. Integer
/// conversion, if wanted, has already been done. A module in a later phase goes
/// on from there.
FailureOr<Artifact> compileFunction(ModuleOp module,
                                    const CodegenOptions &options,
                                    ArtifactKind kind);

/// Whether `text` is a header that some version of qat wrote.
bool isGeneratedHeader(StringRef text);

} // namespace mlir::qat

#endif // QAT_TARGET_COMPILE_H
