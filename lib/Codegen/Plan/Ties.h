// Tensors that share their memory, one after the other.
//
// A scatter takes over the memory of its input, and a loop that of its initial
// values. A body computes what it yields into the memory of the argument or the
// result that this becomes, and a function its new state into that of the old.

#ifndef QAT_LIB_CODEGEN_PLAN_TIES_H
#define QAT_LIB_CODEGEN_PLAN_TIES_H

#include "qat/Dialect/ControlOps.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::qat {

/// Puts a kernel that copies wherever such sharing would overwrite a tensor
/// that is still to be read, or that is not the function's own.
void insertCopies(func::FuncOp function);

/// Reports the first place that needs such a copy.
LogicalResult verifyTies(func::FuncOp function);

/// The tensors of a function without such a place, views too, by their memory.
llvm::EquivalenceClasses<Value> findSharers(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_TIES_H
