// The transforms of TensorFlow's graph transform tool, under their old names.

#ifndef QAT_TRANSFORMS_GRAPHTRANSFORMS_H
#define QAT_TRANSFORMS_GRAPHTRANSFORMS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mlir::qat {

struct TransformCall {
  /// Every value given for `key`, in order.
  SmallVector<StringRef> getAll(StringRef key) const;
  /// The last of them.
  StringRef get(StringRef key, StringRef fallback = "") const;

  std::string name;
  std::vector<std::pair<std::string, std::string>> arguments;
};

/// Reads `name name(key=value, key="a, b") ...`. An unknown name or key is an
/// error that lists the known ones.
llvm::Expected<std::vector<TransformCall>> parseTransforms(StringRef text);

/// Applies each in turn to the module's graph, whose `inputs` and `outputs`
/// keep their names. One with `ignore_errors=true` that fails only warns, and
/// changes nothing.
LogicalResult applyTransforms(ModuleOp module, ArrayRef<TransformCall> calls);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_GRAPHTRANSFORMS_H
