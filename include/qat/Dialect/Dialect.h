// The qat dialect with its types, attributes and interfaces. Each family of ops
// has a header of its own.

#ifndef QAT_DIALECT_DIALECT_H
#define QAT_DIALECT_DIALECT_H

#include "qat/Dialect/Axes.h"
#include "qat/Support/Tensor.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::qat {
class SizeResolver;
} // namespace mlir::qat

#include "qat/Dialect/Dialect.h.inc"
#include "qat/Dialect/Enums.h.inc"
#include "qat/Dialect/Interfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "qat/Dialect/Types.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qat/Dialect/Attributes.h.inc"

namespace mlir::qat {

template <typename ConcreteType>
class Pointwise : public OpTrait::TraitBase<ConcreteType, Pointwise> {
public:
  AxisLinks getAxisLinks(unsigned) {
    return getBroadcastLinks(this->getOperation());
  }
};

template <typename ConcreteType>
class Movement : public OpTrait::TraitBase<ConcreteType, Movement> {};

template <typename ConcreteType>
class StatedSizes : public OpTrait::TraitBase<ConcreteType, StatedSizes> {};

/// The type of the values behind a dtype: `!qat.ref<!qat.qint8>` gives `i8`.
Type getValueType(Type dtype);

} // namespace mlir::qat

#endif // QAT_DIALECT_DIALECT_H
