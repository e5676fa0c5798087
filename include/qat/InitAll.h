// Registration, for tools and for compilers that embed the passes.

#ifndef QAT_INITALL_H
#define QAT_INITALL_H

namespace mlir {
class DialectRegistry;

namespace qat {

/// Adds the qat dialect and the upstream dialects that its passes produce.
void registerAllDialects(DialectRegistry &registry);

/// Makes the passes and pipelines known to textual pipelines and opt tools.
void registerAllPasses();

} // namespace qat
} // namespace mlir

namespace qat = mlir::qat;

#endif // QAT_INITALL_H
