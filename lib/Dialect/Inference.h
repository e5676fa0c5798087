// What the type inference of the tensor ops shares.

#ifndef QAT_LIB_DIALECT_INFERENCE_H
#define QAT_LIB_DIALECT_INFERENCE_H

#include "qat/Dialect/SizeResolver.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::qat {

inline LogicalResult inferTensor(SmallVectorImpl<Type> &types,
                                 ArrayRef<int64_t> shape, Type elementType) {
  types.push_back(RankedTensorType::get(shape, elementType));
  return success();
}

/// Whether two sizes can be equal at run time.
inline bool mayBeEqual(int64_t lhs, int64_t rhs) {
  return lhs == rhs || ShapedType::isDynamic(lhs) || ShapedType::isDynamic(rhs);
}

} // namespace mlir::qat

#endif // QAT_LIB_DIALECT_INFERENCE_H
