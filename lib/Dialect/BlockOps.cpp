#include "qat/Dialect/BlockOps.h"

#include "Inference.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_OP_CLASSES
#include "qat/Dialect/BlockOps.cpp.inc"

static bool isCentred(Type type) {
  if (auto uniform = dyn_cast<quant::UniformQuantizedType>(type))
    return uniform.getZeroPoint() == 0;
  auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(type);
  return perAxis && llvm::all_of(perAxis.getZeroPoints(),
                                 [](int64_t zero) { return zero == 0; });
}

bool qat::isLevelMatrix(RankedTensorType type) {
  std::optional<ScalarType> stored = getScalarType(type.getElementType());
  return type.hasStaticShape() && type.getRank() >= 2 &&
         type.getNumElements() > 0 &&
         llvm::product_of(type.getShape().drop_back(2)) == 1 &&
         isCentred(type.getElementType()) &&
         (stored == ScalarType::I8 || stored == ScalarType::I16);
}

/// Gives `K` and `N`.
template <typename Adaptor>
static FailureOr<std::pair<int64_t, int64_t>>
verifyMatrix(std::optional<Location> loc, Adaptor adaptor) {
  // Rule 1.
  RankedTensorType levels = getRankedType(adaptor.getLevels());
  if (!isLevelMatrix(levels))
    return emitOptionalError(loc, levels,
                             " is not a matrix of signed levels around zero");
  // Rule 2.
  int64_t depth = levels.getShape().end()[-2];
  int64_t columns = levels.getShape().back();
  auto size = int64_t(adaptor.getBlockSize());
  if (size < 1 || size > depth)
    return emitOptionalError(loc, "the block size must be from 1 to ", depth);
  SmallVector<int64_t> expected = {llvm::divideCeilSigned(depth, size),
                                   columns};
  if (getShape(adaptor.getScales()) != ArrayRef(expected))
    return emitOptionalError(loc, "expected scales of shape [", expected, "]");
  return std::pair(depth, columns);
}

/// All axes of the result but the last are the leading ones of operand 0.
static AxisLinks getLeadingLinks(RankedTensorType result) {
  AxisLinks links;
  for (int64_t axis : llvm::seq(result.getRank() - 1))
    links.push_back({0, axis, axis});
  return links;
}

bool BlockMatMulOp::sumsFit(Type input, Type levels, int64_t blockSize) {
  auto data = dyn_cast<quant::UniformQuantizedType>(input);
  if (!data)
    return true;
  auto getMagnitude = [](quant::QuantizedType type, int64_t zero) {
    return double(std::max(type.getStorageTypeMax() - zero,
                           zero - type.getStorageTypeMin()));
  };
  return getMagnitude(data, data.getZeroPoint()) *
             getMagnitude(cast<quant::QuantizedType>(levels), 0) *
             double(blockSize) <
         0x1p31;
}

LogicalResult BlockMatMulOp::inferReturnTypes(MLIRContext *context,
                                              std::optional<Location> loc,
                                              Adaptor adaptor,
                                              SmallVectorImpl<Type> &types) {
  auto sizes = verifyMatrix(loc, adaptor);
  if (failed(sizes))
    return failure();
  // Rule 3.
  RankedTensorType input = getRankedType(adaptor.getInput());
  if (input.getRank() == 0 || input.getShape().back() != sizes->first ||
      !isa<Float32Type, quant::UniformQuantizedType>(input.getElementType()))
    return emitOptionalError(loc, "cannot multiply ", input, " by ",
                             sizes->first, " rows of weights");
  // Rule 4.
  if (!sumsFit(input.getElementType(),
               getElementTypeOrSelf(adaptor.getLevels()),
               int64_t(adaptor.getBlockSize())))
    return emitOptionalError(loc, "the sum of a block may not fit 32 bits");
  SmallVector<int64_t> shape(input.getShape());
  shape.back() = sizes->second;
  return inferTensor(types, shape, Float32Type::get(context));
}

AxisLinks BlockMatMulOp::getAxisLinks(unsigned) {
  return getLeadingLinks(getType());
}

LogicalResult LookupOp::inferReturnTypes(MLIRContext *context,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  auto sizes = verifyMatrix(loc, adaptor);
  if (failed(sizes))
    return failure();
  SmallVector<int64_t> shape(getShape(adaptor.getIndices()));
  shape.push_back(sizes->first);
  return inferTensor(types, shape, Float32Type::get(context));
}

AxisLinks LookupOp::getAxisLinks(unsigned) {
  return getLeadingLinks(getType());
}
