// Functions from one byte tensor to another, as tables.

#ifndef QAT_LIB_CODEGEN_EMIT_TABLE_H
#define QAT_LIB_CODEGEN_EMIT_TABLE_H

#include "Emit/Emitter.h"

namespace mlir::qat {

struct Table {
  /// The table for `tensor`, if pointwise ops compute it from the 8-bit levels
  /// of a single other tensor, and a lookup is the faster way on `target`.
  /// `isLeaf` tells which tensors are read rather than computed.
  static std::optional<Table> match(Value tensor, const TargetInfo &target,
                                    function_ref<bool(Value)> isLeaf);

  /// Looks up the stored levels of `source`.
  Value emitLookup(Emitter &e, Value levels) const;

  Value source;
  /// What the interpreter gives for each byte.
  Tensor entries;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_TABLE_H
