// What a kernel may hold, and what may stand between kernels. Fusing keeps
// these rules, and the verifier of the phase holds IR from elsewhere to them.

#ifndef QAT_LIB_CODEGEN_PLAN_FUSION_H
#define QAT_LIB_CODEGEN_PLAN_FUSION_H

#include "qat/Dialect/KernelOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qat {

/// Bounds the size of a loop body, and the depth of the emitter's recursion.
/// Dequantizing does not count.
constexpr unsigned kMostFusedOps = 96;

/// A transpose, slice or broadcast, which strides can express.
bool isStridedView(Operation *op);
/// Whether `op` rearranges its first operand, and stands outside every kernel.
bool isView(Operation *op);
/// The tensor that `tensor` is a reshape of, or else itself.
Value skipReshapes(Value tensor);
/// Whether pointwise ops can be applied to the op's accumulators.
bool takesEpilogue(Operation *op);
/// Whether the op reads its operands through the element-wise emitter.
bool readsByElement(Operation *op);
/// Whether the op is an integer matrix product whose right-hand side is no
/// constant.
bool multipliesActivations(Operation *op);
/// Whether the op is a matrix product whose depth or columns are open, or
/// whose right-hand side is a cache, which is too large to pack for each call.
bool isOpenProduct(Operation *op);

/// Whether `op` takes `tensor` at any strides, though not by element.
bool packsOperand(Operation *op, Value tensor);
/// Whether the op gives a size, and stands outside every kernel.
bool isSizeArithmetic(Operation *op);

/// Whether the op needs the elements of its operands, and not only their sizes.
bool readsElements(Operation *op);

/// Whether a matrix of `result`, with its last axis as columns, can read `leaf`
/// with one stride for rows and one for columns.
bool spansRowsOrColumns(ArrayRef<int64_t> leaf, ArrayRef<int64_t> result);

/// Whether the op is a loop, a branch or the test of one.
bool steers(Operation *op);

bool isFused(func::FuncOp function);

/// Reports an op outside the kernels that computes, or a kernel that cannot be
/// emitted.
LogicalResult verifyFusion(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_FUSION_H
